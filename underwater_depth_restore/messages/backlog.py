"""Which waiting frame a live node processes next. It catches up after one slow frame, with a bounded delay."""

from collections.abc import Sequence

FRAME_QUEUE_DEPTH = 4  # Of a subscription. A full queue may have overflowed, so it counts as a long backlog.
MAX_BACKLOG_S = 0.07  # Two frame intervals at 30 Hz.


def select_next_frame(stamps_s: Sequence[float]) -> int:
    """Return the index in `stamps_s`, which are in arrival order: the first, or the last if the backlog is long."""
    is_short = len(stamps_s) < FRAME_QUEUE_DEPTH and 0 <= stamps_s[-1] - stamps_s[0] <= MAX_BACKLOG_S
    return 0 if is_short else len(stamps_s) - 1
