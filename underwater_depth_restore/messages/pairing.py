"""Matching of images with depth and sigma messages by stamp, for the restoration node and the bag reader."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ..common.clock import MAX_REORDER_S
from ..common.stamped_buffer import StampedBuffer
from .backlog import FRAME_QUEUE_DEPTH, select_next_frame
from .header import Message, get_stamp_ns, get_stamp_s

MAX_BUFFER_BYTES = 120_000_000  # Per stream. MIN_BUFFER_LENGTH takes precedence.
MIN_BUFFER_LENGTH = 3
MAX_IMAGE_BUFFER_LENGTH = 120
BUFFER_MARGIN_S = 0.1  # A buffer spans twice the latest depth delay plus this margin.


class MatchedMessages(NamedTuple):
    image: Message
    depth: Message
    sigma: Message | None


class StampMatcher:
    """Buffers messages by stream name. An image and another message match if they are mutually nearest in time."""

    def __init__(self) -> None:
        self.buffers: dict[str, StampedBuffer[Message]] = defaultdict(self._create_buffer)

    def add_message(self, stream_name: str, message: Message) -> None:
        self.buffers[stream_name].append(get_stamp_ns(message), message)

    def _create_buffer(self) -> StampedBuffer[Message]:
        """Never reset: the bag reader removes each message explicitly, in arrival order."""
        return StampedBuffer(max_backward_step=math.inf)

    def find_match(self, stream_name: str, image: Message, tolerance_s: float) -> Message | None:
        """Return the message of `stream_name` that matches the buffered `image` within `tolerance_s`, or None."""
        other = _find_nearest(self.buffers[stream_name], image, tolerance_s)
        return other if other is not None and _find_nearest(self.buffers["image"], other) is image else None

    def match_depth(self, image: Message, tolerance_s: float) -> MatchedMessages | None:
        """Return the buffered `image` with its depth and any sigma with exactly the depth's stamp, or None."""
        depth = self.find_match("depth", image, tolerance_s)
        return None if depth is None else MatchedMessages(image, depth, _find_nearest(self.buffers["sigma"], depth, 0))

    def drop_through(self, stream_name: str, message: Message | None) -> None:
        """Remove `message` and all earlier messages from the buffer of `stream_name`. None removes nothing."""
        while message is not None and self.buffers[stream_name].popleft() is not message:
            pass

    def drop_match(self, match: MatchedMessages) -> None:
        for stream_name, message in match._asdict().items():
            self.drop_through(stream_name, message)

    def describe_mismatch(self, tolerance_s: float) -> str:
        """Return a warning if the newest depth is more than `tolerance_s` from every image, else ""."""
        if not self.buffers["image"] or not self.buffers["depth"]:
            return ""
        depth = self.buffers["depth"][-1]
        offset_s = (get_stamp_ns(depth) - get_stamp_ns(_find_nearest(self.buffers["image"], depth))) / 1e9
        if abs(offset_s) <= tolerance_s:
            return ""
        return (
            f"stamps never match: the newest depth is {offset_s:+.3f} s from "
            f"the nearest image, and stamp_tolerance is {tolerance_s} s"
        )


class LiveStampMatcher(StampMatcher):
    """A `StampMatcher` with bounded buffers, for a node that may skip frames."""

    def __init__(self) -> None:
        super().__init__()
        self._depth_delay_s = 0.0
        self._image_period_s = 0.0
        self._newest_image_s = math.nan

    def add_message(self, stream_name: str, message: Message) -> None:
        super().add_message(stream_name, message)
        buffer = self.buffers[stream_name]
        if stream_name == "image":
            self._image_period_s = get_stamp_s(message) - self._newest_image_s
            self._newest_image_s = get_stamp_s(message)
        elif stream_name == "depth" and self.buffers["image"]:
            self._depth_delay_s = max(self._newest_image_s - get_stamp_s(message), 0)
        while len(buffer) > MIN_BUFFER_LENGTH and self._exceeds_limits(
            buffer, MAX_IMAGE_BUFFER_LENGTH if stream_name == "image" else FRAME_QUEUE_DEPTH
        ):
            buffer.popleft()

    def _create_buffer(self) -> StampedBuffer[Message]:
        return StampedBuffer(max_backward_step=round(MAX_REORDER_S * 1e9), reset_on_repeat=True)

    def _exceeds_limits(self, buffer: StampedBuffer[Message], max_count: int) -> bool:
        return (
            len(buffer) > max_count
            or sum(len(message.data) for message in buffer) > MAX_BUFFER_BYTES
            or get_stamp_s(buffer[-1]) - get_stamp_s(buffer[0]) > 2 * self._depth_delay_s + BUFFER_MARGIN_S
        )

    def pop_next_match(self, tolerance_s: float, with_sigma: bool) -> MatchedMessages | None:
        """Remove and return `select_next_frame`'s match, and drop older messages. `with_sigma` requires a sigma."""
        matches = []
        for depth in self.buffers["depth"]:
            if 0 < self._image_period_s < 2 * (get_stamp_s(depth) - self._newest_image_s):
                continue  # The next image, not yet received, will be nearer to this depth.
            image = _find_nearest(self.buffers["image"], depth, tolerance_s)
            match = None if image is None else self.match_depth(image, tolerance_s)
            if match and match.depth is depth and (match.sigma is not None or not with_sigma):
                matches.append(match)
        if not matches:
            return None
        match = matches[select_next_frame([get_stamp_s(match.depth) for match in matches])]
        self.drop_match(match)
        return match

    def describe_missing_match(self, tolerance_s: float) -> str:
        """Return the reason that the newest depth has no match, or "" if there is no image or no depth."""
        if not self.buffers["image"] or not self.buffers["depth"]:
            return ""
        return (
            self.describe_mismatch(tolerance_s) or "depth/sigma has a publisher, but no message with the depth's stamp"
        )


def _find_nearest(messages: Iterable[Message], other: Message, tolerance_s: float = math.inf) -> Message | None:
    """Return the message nearest in time to `other`. Ties go to the first, so that equal stamps match in order."""
    stamp_ns = get_stamp_ns(other)
    nearest = min(messages, key=lambda message: abs(get_stamp_ns(message) - stamp_ns), default=None)
    return nearest if nearest is not None and abs(get_stamp_ns(nearest) - stamp_ns) <= tolerance_s * 1e9 else None
