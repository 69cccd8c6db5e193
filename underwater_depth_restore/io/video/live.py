"""Receiving a network camera without buffering, and reconnecting to it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import av

from ...common.errors import InputError
from ..source_clock import SourceClock
from ..streams import format_source
from .opening import list_video_tracks, open_stream

MIN_RETRY_INTERVAL_S = 0.25
MAX_RETRY_INTERVAL_S = 4.0
# FFmpeg's RTP reordering delays frames after a lost packet, and discards the packets of a sender that restarts with
# a lower sequence number.
LOW_LATENCY_OPTIONS = {"reorder_queue_size": "0"}


class LiveFrame(NamedTuple):
    stamp: float  # In seconds, on the receiver's clock.
    video_frame: Any  # A PyAV VideoFrame.


def receive_frames(
    url: str, get_time_s: Callable[[], float], stop_event: threading.Event
) -> Iterator[LiveFrame | InputError]:
    """Yield the frames of `url`, stamped on the clock `get_time_s`, until `stop_event` is set.

    When a connection fails or ends, yield the reason and connect again, with exponential backoff.
    """
    retry_interval_s = MIN_RETRY_INTERVAL_S
    while not stop_event.is_set():
        try:
            for frame in _receive_connection(url, get_time_s):
                if stop_event.is_set():
                    return
                retry_interval_s = MIN_RETRY_INTERVAL_S
                yield frame
        except InputError as error:
            yield error
        stop_event.wait(retry_interval_s)
        retry_interval_s = min(2 * retry_interval_s, MAX_RETRY_INTERVAL_S)


def _receive_connection(url: str, get_time_s: Callable[[], float]) -> Iterator[LiveFrame]:
    """Yield the intact frames of one connection, then raise InputError with the reason for its end."""
    clock = SourceClock()
    reason = "the sender closed it"
    with open_stream(url, LOW_LATENCY_OPTIONS) as container:
        if not (tracks := list_video_tracks(container)):
            raise InputError(f"the stream {format_source(url)} has no video track")
        try:
            for packet in container.demux(tracks[0]):
                arrival_s = get_time_s()
                with suppress(av.FFmpegError):  # A corrupt packet, or one before the first keyframe.
                    for frame in packet.decode():
                        if not frame.is_corrupt:
                            stamp = arrival_s if frame.time is None else clock.convert_stamp(frame.time, arrival_s)
                            yield LiveFrame(stamp, frame)
        except av.ExitError:  # PyAV's read timeout.
            reason = "the sender stopped"
        except av.FFmpegError as error:
            reason = str(error.strerror)  # FFmpeg's full message would include any password.
    raise InputError(f"lost the stream {format_source(url)}: {reason}")
