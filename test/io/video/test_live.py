import socket
import threading
import time
from contextlib import closing
from itertools import islice

import pytest
from recordings import find_free_udp_port, send_rtp

from underwater_depth_restore.common.errors import InputError
from underwater_depth_restore.io.streams import parse_stream_url
from underwater_depth_restore.io.video import opening
from underwater_depth_restore.io.video.live import LiveFrame, receive_frames


def test_stream_is_reopened_after_a_dropout(monkeypatch):
    monkeypatch.setattr(opening, "READ_TIMEOUT_S", 0.5)
    port = find_free_udp_port()
    with closing(receive_frames(f"udp://127.0.0.1:{port}", time.time, threading.Event())) as items:
        for grey_level in (60, 180):
            start_s = time.time()
            with send_rtp(port, grey_level):
                frame = next(item for item in islice(items, 5) if isinstance(item, LiveFrame))
            assert frame.video_frame.to_ndarray(format="rgb24").mean() == pytest.approx(grey_level, abs=3)
            assert start_s < frame.stamp <= time.time()
            assert "lost the stream" in str(next(item for item in items if isinstance(item, InputError)))


def test_refused_connection_is_retried_and_reported_without_the_password():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"rtsp://pilot:secret@127.0.0.1:{unlistening_socket.getsockname()[1]}/video"
        errors = list(map(str, islice(receive_frames(url, time.time, threading.Event()), 2)))
    assert all("refused" in error and "secret" not in error for error in errors) and len(errors) == 2


@pytest.mark.parametrize("text", ["", "dive.mp4", "udp://pilot:secret@127.0.0.1", "pilot:secret@127.0.0.1/video"])
def test_invalid_stream_url_is_rejected(text):
    with pytest.raises(InputError, match=r"expected|needs a host") as error:
        parse_stream_url(text)
    assert "secret" not in str(error.value)
