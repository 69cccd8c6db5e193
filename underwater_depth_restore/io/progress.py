"""A command's progress bar and stop request."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from ..common.signals import defer_stop_signals

Item = TypeVar("Item")


class Progress:
    """A frame counter and stop flag. By default, the bar is disabled and `is_stopping` is always false."""

    def __init__(self, stop_signals: list[int] | None = None, is_shown: bool = False) -> None:
        self._stop_signals = [] if stop_signals is None else stop_signals
        self.bar = tqdm(unit="frame", disable=None if is_shown else True, delay=0.5, leave=False)

    @property
    def is_stopping(self) -> bool:
        return bool(self._stop_signals)

    def add_to_total(self, frame_count: int) -> None:
        """Add `frame_count` to the expected number of frames."""
        self.bar.total = (self.bar.total or 0) + frame_count

    def iterate(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, counting each as one frame. Raise KeyboardInterrupt after a stop request."""
        for item in items:
            self.raise_if_stopping()
            yield item
            self.bar.update()

    def start_stage(self, description: str, total: int, unit: str) -> None:
        """Restart the bar for a stage of `total` steps. Raise KeyboardInterrupt after a stop request."""
        self.raise_if_stopping()
        self.bar.set_description(description, refresh=False)
        self.bar.unit = unit
        self.bar.reset(total)

    def iterate_stage(self, description: str, items: Collection[Item], unit: str) -> Iterator[Item]:
        """Call `iterate`, with `items` as the steps of a new stage."""
        self.start_stage(description, len(items), unit)
        return self.iterate(items)

    def raise_if_stopping(self) -> None:
        if self.is_stopping:
            raise KeyboardInterrupt


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Show a bar if stderr is a terminal. In this context, SIGINT and SIGTERM only set `is_stopping`."""
    with defer_stop_signals() as signals, (progress := Progress(signals, True)).bar:
        yield progress
