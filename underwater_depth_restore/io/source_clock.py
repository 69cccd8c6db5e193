"""Conversion of a sender's timestamps to the receiver's clock."""

import math
from collections import deque

# Short enough to follow clock drift. Longer than a stream's read timeout, after which FFmpeg outputs its last frame.
WINDOW_S = 10.0


class SourceClock:
    """Adds the minimum of (arrival time - source time) over the last WINDOW_S to each source time.

    The result has the sender's intervals, without network jitter. It includes the minimum transport delay.
    """

    def __init__(self) -> None:
        self._minima: deque[tuple[float, float]] = deque()  # (arrival_s, offset_s), both increasing.
        self._source_s = -math.inf

    def convert_stamp(self, source_s: float, arrival_s: float) -> float:
        """Return `source_s` on the clock of `arrival_s`. A decreasing `source_s` means that the sender restarted."""
        if source_s < self._source_s:
            self._minima.clear()
        self._source_s = source_s
        offset_s = arrival_s - source_s
        while self._minima and self._minima[-1][1] >= offset_s:
            self._minima.pop()
        self._minima.append((arrival_s, offset_s))
        while self._minima[0][0] < arrival_s - WINDOW_S:
            self._minima.popleft()
        return source_s + self._minima[0][1]
