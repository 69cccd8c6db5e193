import socket
from unittest.mock import Mock

import pytest
from scenes import make_underwater_image

from underwater_depth_restore.cli import main
from underwater_depth_restore.common.resources import get_version
from underwater_depth_restore.io.images import write_image

URLS = [
    "http://pilot:SECRET@{}/video",
    "rtsp://pilot:SECRET@{}/video",
    "rtsp://pilot:my SECRET@{}/video",
    "rtsp://{}/user=admin&password=SECRET&channel=1",
]


@pytest.fixture
def closed_address():
    """A loopback address whose port is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("run URL -o out", 1),
        ("run URL -o out.mp4", 1),
        ("run URL a.png -o out", 1),
        ("run a.png -o URL", 1),
        ("run a.png -o out --camera=URL", 1),
        ("run a.png -o out --image-topic URL", 1),
        ("run a.png -o out --cluster URL", 1),
        ("run a.png -o out --strength URL", 2),
        ("run a.png -o out --unknown URL", 2),
        ("fit-water URL -o water.yaml", 1),
        ("evaluate URL", 1),
        ("evaluate a.png --depth-from other=URL", 1),
        ("demo URL", 1),
        ("URL", 2),
    ],
)
def test_url_password_is_never_printed_or_stored(uwdr, tmp_path, monkeypatch, closed_address, url, command, status):
    monkeypatch.chdir(tmp_path)
    write_image(tmp_path / "a.png", make_underwater_image())
    arguments = [argument.replace("URL", url.format(closed_address)) for argument in command.split()]
    assert "SECRET" not in uwdr(*arguments, status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


def test_malformed_udp_url_error_redacts_password(uwdr, tmp_path, closed_address):
    output = uwdr("run", f"udp://pilot:SECRET/1@{closed_address}", "-o", tmp_path / "out.mp4", status=1)
    assert "needs a host and a port" in output and "SECRET" not in output


def test_version_is_read_only_for_version_option(uwdr, monkeypatch):
    get_version_spy = Mock(wraps=get_version)
    monkeypatch.setattr(main, "get_version", get_version_spy)
    assert "--version" in uwdr("--help")
    uwdr("run", "--help")
    get_version_spy.assert_not_called()
    assert uwdr("--version") == f"{get_version()}\n"
