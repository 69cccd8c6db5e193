"""The interval between consecutive frames."""

import math

from .errors import InputError

NOMINAL_FRAME_INTERVAL_S = 1 / 30
MAX_REORDER_S = 0.1  # A stamp that goes back by less is out of order. By more, a bag has looped.
REORDERED_INTERVAL_S = 1e-3


class FrameClock:
    def __init__(self) -> None:
        self._previous_stamp: float | None = None

    def advance(self, stamp: float | None) -> float | None:
        """Return the seconds from the previous stamp to `stamp`, or None at the start of a sequence.

        A sequence starts at a still (`stamp` is None), after one, and when time goes back by over MAX_REORDER_S.
        A repeated stamp, as from a driver that always writes 0, counts as NOMINAL_FRAME_INTERVAL_S.
        """
        if stamp is not None and not math.isfinite(stamp):
            raise InputError(f"stamp must be a finite number of seconds, not {stamp}")
        previous_stamp = self._previous_stamp
        self._previous_stamp = stamp
        if stamp is None or previous_stamp is None or stamp < previous_stamp - MAX_REORDER_S:
            return None
        if stamp < previous_stamp:
            self._previous_stamp = previous_stamp
            return REORDERED_INTERVAL_S
        return stamp - previous_stamp or NOMINAL_FRAME_INTERVAL_S
