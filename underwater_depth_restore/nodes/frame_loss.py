"""Detection of images lost in transport, by comparing their stamps with those of the small camera_info messages."""

from collections import deque

from ..common.clock import MAX_REORDER_S
from ..common.stamped_buffer import StampedBuffer

WINDOW_FRAME_COUNT = 45  # Frames per loss estimate.
IN_FLIGHT_FRAME_COUNT = 3  # The newest frames are excluded, because their images may still arrive.
MAX_LOST_FRACTION = 0.15


class FrameLossMonitor:
    def __init__(self) -> None:
        # A repeated stamp resets it, because such stamps do not identify frames.
        self._info_stamps: StampedBuffer[int] = StampedBuffer(
            max_backward_step=round(MAX_REORDER_S * 1e9), reset_on_repeat=True
        )
        self._image_stamps: deque[int] = deque(maxlen=4 * WINDOW_FRAME_COUNT)

    def add_image(self, stamp_ns: int) -> None:
        self._image_stamps.append(stamp_ns)

    def add_camera_info(self, stamp_ns: int) -> float:
        """Record `stamp_ns`. At the end of a window, return the lost fraction if above MAX_LOST_FRACTION; else 0."""
        self._info_stamps.append(stamp_ns, stamp_ns)
        if len(self._info_stamps) < WINDOW_FRAME_COUNT + IN_FLIGHT_FRAME_COUNT:
            return 0.0
        window = [self._info_stamps.popleft() for _ in range(WINDOW_FRAME_COUNT)]
        if self._image_stamps and not set(self._image_stamps) & set(window) and self._image_stamps[-1] > window[0]:
            return 0.0  # Images arrive with other stamps, so camera_info is published on a timer.
        lost_fraction = len(set(window) - set(self._image_stamps)) / WINDOW_FRAME_COUNT
        return lost_fraction if lost_fraction > MAX_LOST_FRACTION else 0.0
