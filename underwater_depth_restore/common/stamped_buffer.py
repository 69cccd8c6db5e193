"""A buffer of timestamped values that resets when time jumps backwards, as when a bag loops."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import Generic, TypeVar

Value = TypeVar("Value")


class StampedBuffer(Generic[Value]):
    """Values with stamps in any one unit. Indexing and iteration give the values.

    Adding a stamp more than `max_backward_step` before the last one clears the buffer first. With `reset_on_repeat`,
    so does a repeat of the last stamp. Beyond `max_length`, the first entries are dropped.

    `stamps` is sorted unless `append` is used with a positive `max_backward_step`. `insert`, `drop_before` and
    `pop_until` require sorted stamps.
    """

    def __init__(
        self, max_length: int | None = None, max_backward_step: float = 0, reset_on_repeat: bool = False
    ) -> None:
        self.stamps: list[float] = []
        self._values: list[Value] = []
        self._max_length = max_length
        self._max_backward_step = max_backward_step
        self._reset_on_repeat = reset_on_repeat

    def append(self, stamp: float, value: Value) -> None:
        """Add `value` as the last entry."""
        self._reset_on_time_jump(stamp)
        self._replace_entries(len(self), len(self), stamp, value)

    def insert(self, stamp: float, value: Value) -> None:
        """Add `value` in stamp order, replacing any entry with the same `stamp`."""
        self._reset_on_time_jump(stamp)
        self._replace_entries(bisect_left(self.stamps, stamp), bisect_right(self.stamps, stamp), stamp, value)

    def popleft(self) -> Value:
        """Remove and return the first value."""
        del self.stamps[0]
        return self._values.pop(0)

    def pop_until(self, max_stamp: float) -> list[tuple[float, Value]]:
        """Remove and return the (stamp, value) entries with stamps up to and including `max_stamp`."""
        count = bisect_right(self.stamps, max_stamp)
        entries = list(zip(self.stamps[:count], self._values[:count], strict=True))
        self._drop_first(count)
        return entries

    def drop_before(self, min_stamp: float) -> None:
        self._drop_first(bisect_left(self.stamps, min_stamp))

    def retain_by_age(self, now: float, min_age: float, max_age: float) -> None:
        """Keep only entries with `min_age` < `now` - stamp < `max_age`. After a backward jump, ages are negative."""
        indices = [index for index, stamp in enumerate(self.stamps) if min_age < now - stamp < max_age]
        self.stamps = [self.stamps[index] for index in indices]
        self._values = [self._values[index] for index in indices]

    def clear(self) -> None:
        self._drop_first(len(self))

    def _reset_on_time_jump(self, stamp: float) -> None:
        if self.stamps:
            last_stamp = self.stamps[-1]
            if stamp < last_stamp - self._max_backward_step or (self._reset_on_repeat and stamp == last_stamp):
                self.clear()

    def _replace_entries(self, start: int, stop: int, stamp: float, value: Value) -> None:
        self.stamps[start:stop] = [stamp]
        self._values[start:stop] = [value]
        if self._max_length is not None:
            self._drop_first(max(len(self) - self._max_length, 0))

    def _drop_first(self, count: int) -> None:
        del self.stamps[:count]
        del self._values[:count]

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, index: int) -> Value:
        return self._values[index]

    def __iter__(self) -> Iterator[Value]:
        return iter(self._values)

    def __reversed__(self) -> Iterator[Value]:
        return reversed(self._values)
