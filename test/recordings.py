"""Small bags and videos for tests."""

import itertools
import socket
import threading
import time
from contextlib import closing, contextmanager

import av
import numpy as np
from scenes import make_test_header, make_underwater_image

from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.video.opening import get_codec_context
from underwater_depth_restore.messages.images import encode_image
from underwater_depth_restore.messages.outputs import IMAGE


def write_bag(path, count=6, topics=("cam/image_raw",)):
    with closing(BagWriter(path)) as bag:
        for index in range(count):
            for topic in topics:
                bag.write(
                    topic,
                    IMAGE,
                    (index + 1) * 10**8,
                    encode_image(make_test_header(5 + index / 10), make_underwater_image(seed=index)),
                )
    return path


def read_frames(path):
    return list(open_recording(path).read_frames())


def write_video(path, count=20, audio_duration_s=0, codec="mpeg4", rotation=0):
    """Write `count` frames at 10 Hz, and `audio_duration_s` of silent audio."""
    with av.open(str(path), "w") as container:
        video_track = container.add_stream(codec, 10)
        get_codec_context(video_track).width, get_codec_context(video_track).height = 160, 120
        if rotation:
            video_track.set_display_rotation(rotation)
        audio_track = container.add_stream("pcm_s16le", 8000, layout="mono") if audio_duration_s else None
        for index in range(max(count, 10 * audio_duration_s)):
            if index < count:
                container.mux(
                    video_track.encode(av.VideoFrame.from_ndarray(make_underwater_image(seed=index), "rgb24"))
                )
            if audio_track:
                audio_frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
                audio_frame.sample_rate = 8000
                audio_frame.pts = 800 * index
                container.mux(audio_track.encode(audio_frame))
        container.mux(video_track.encode())
    return path


def read_directory_contents(directory):
    """Return the bytes of every file below `directory`, by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


def find_free_udp_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


@contextmanager
def send_rtp(port, grey_level):
    """Send uniform 160x120 frames to `port` on loopback, as H.264 in RTP at 25 Hz, within this context."""
    stop_event = threading.Event()

    def send_frames():
        with av.open(f"rtp://127.0.0.1:{port}", "w", format="rtp") as container:
            track = container.add_stream("libx264", 25, {"tune": "zerolatency", "g": "3"})
            get_codec_context(track).width, get_codec_context(track).height = 160, 120
            start_s = time.monotonic()
            for index in itertools.count():
                if stop_event.wait(start_s + index / 25 - time.monotonic()):
                    return
                frame = av.VideoFrame.from_ndarray(np.full((120, 160, 3), grey_level, np.uint8), "rgb24")
                container.mux(track.encode(frame))

    sender = threading.Thread(target=send_frames)
    sender.start()
    try:
        yield
    finally:
        stop_event.set()
        sender.join()
