import random
import string
from pathlib import Path

import pytest

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common.errors import InputError
from underwater_depth_restore.common.urls import contains_url, redact_url, redact_urls


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("udp://0.0.0.0:5600", "udp://0.0.0.0:5600"),
        ("rtsp://pilot:secret@camera:554/video", "rtsp://camera:554/video"),
        ("RTSP://pilot:se@cret@[::1]:554", "RTSP://[::1]:554"),
        ("rtsp://camera/user=admin&password=secret&channel=1", "rtsp://camera/***"),
        ("rtsp://camera/user=admin_password=secret_stream=0.sdp", "rtsp://camera/***"),
        ("rtsps://camera:7441/token", "rtsps://camera:7441/***"),
        ("http://camera?pwd=secret", "http://camera/***"),
        ("rtsp://pilot:123/456@camera/video", "rtsp://***"),
        ("rtsp://pilot:secret", "rtsp://***"),
        ("pilot:secret@camera/video", "camera/video"),
        ("--mask=http://pilot:secret@camera", "--mask=http://camera"),
    ],
)
def test_redact_url_keeps_only_scheme_host_port_and_generic_path(url, expected):
    assert contains_url(url)
    assert redact_url(url) == expected
    assert redact_url(expected) == expected


@pytest.mark.parametrize("path", ["dive/a.jpg", "/mnt/12:30@reef/a.jpg", "C:/dive", "cuda:0", "me@reef.png"])
def test_paths_are_not_redacted(path):
    assert not contains_url(path)
    assert redact_url(path) == redact_urls(path) == path


@pytest.mark.parametrize(
    "template", ["rtsp://pilot:{}@camera/video", "http://camera/u=a&password={}", "srt://a:1?p={}"]
)
def test_no_part_of_a_random_password_survives(template):
    generator = random.Random(0)
    for _ in range(500):
        separators = generator.choices(string.punctuation + " ", k=2)
        url = template.format("XX{}YY{}ZZ".format(*separators))
        redacted = redact_url(url)
        if " " not in url:
            redacted += redact_urls(f"cannot read {url}: timeout") + redact_urls(f"no file {str(Path(url))!r}")
        assert not set("XYZ") & set(redacted), url


def test_redact_urls_keeps_the_surrounding_text():
    text = "cannot read rtsp://a:secret@camera/key: timeout, nor 'http:/a:secret@host'"
    assert redact_urls(text) == "cannot read rtsp://camera/***: timeout, nor 'http:/host'"


def test_errors_of_the_python_api_are_redacted():
    with pytest.raises(InputError) as raised:
        Pipeline(mask="http://pilot:secret@127.0.0.1/mask.png")
    assert "127.0.0.1" in str(raised.value) and "secret" not in str(raised.value)
