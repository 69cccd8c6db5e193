"""A queue that delivers each sensor reading once, to the first frame at or after its stamp."""

from typing import Generic, TypeVar

from ..common.errors import InputError
from ..common.stamped_buffer import StampedBuffer
from .base import STAMP_TOLERANCE_S

SUBSAMPLING_INTERVAL_S = 1 / 32  # Only the first reading per interval is queued: a higher rate adds nothing.
MAX_STAMP_OFFSET_S = 1.5  # A larger offset from the image stamp means a stopped sensor or a different clock.
MAX_AGE_S = 5.0
MAX_QUEUE_LENGTH = 500
Value = TypeVar("Value")


class ReadingQueue(Generic[Value]):
    def __init__(self) -> None:
        self._queue: StampedBuffer[Value] = StampedBuffer(MAX_QUEUE_LENGTH)
        self._newest_stamp: float | None = None
        self._last_popped_stamp: float | None = None

    def add_reading(self, stamp: float, value: Value) -> None:
        newest = self._newest_stamp
        if (
            newest is not None
            and stamp > newest - MAX_STAMP_OFFSET_S
            and stamp // SUBSAMPLING_INTERVAL_S <= newest // SUBSAMPLING_INTERVAL_S
        ):
            return
        self._queue.append(stamp, value)
        self._newest_stamp = stamp

    def pop_readings(self, stamp: float) -> list[tuple[float, Value]]:
        """Remove and return the (stamp, value) readings up to `stamp` (seconds), omitting those past MAX_AGE_S.

        Raises InputError if there have been readings, but none within MAX_STAMP_OFFSET_S of `stamp`.
        """
        popped = self._queue.pop_until(stamp + STAMP_TOLERANCE_S)
        if popped:
            self._last_popped_stamp = popped[-1][0]
        neighbour_stamps = [self._last_popped_stamp, self._queue.stamps[0] if self._queue else None]
        if self._newest_stamp is not None and all(
            other is None or abs(other - stamp) > MAX_STAMP_OFFSET_S for other in neighbour_stamps
        ):
            raise InputError(
                f"the newest stamp is {self._newest_stamp - stamp:+.1f} s from the image stamp; "
                f"expected a reading within {MAX_STAMP_OFFSET_S:g} s"
            )
        return [reading for reading in popped if stamp - reading[0] < MAX_AGE_S]

    def __bool__(self) -> bool:
        """Whether any reading has ever been added."""
        return self._newest_stamp is not None
