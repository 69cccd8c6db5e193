"""Thread-based parallelism. It is faster only for calls that release the GIL."""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from typing import Any, TypeVar

Item = TypeVar("Item")


def use_one_blas_thread() -> None:
    """Limit OpenBLAS to one thread. Call this before NumPy is imported.

    More threads are no faster on small matrices, and the thread count changes rounding.
    Unlike threadpoolctl, the environment variable also limits libraries that load later (OpenCV and SciPy each bundle
    an OpenBLAS) and worker processes, and the idle threads are never started.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()


def run_concurrently(jobs: Sequence[Callable[[], Any]], parallel: bool = True) -> list[Any]:
    """Return the results of `jobs` in order. The first runs on the calling thread; all do if `parallel` is false."""
    if not parallel:
        return [job() for job in jobs]
    futures = [_get_thread_pool().submit(job) for job in jobs[1:]]
    try:
        return [jobs[0](), *(future.result() for future in futures)]
    except BaseException:
        wait(futures)  # No job may mutate state after the exception reaches the caller.
        raise


def run_in_row_bands(process_rows: Callable[[int, int], Any], row_count: int, thread_count: int) -> None:
    """Split `row_count` rows into `thread_count` equal bands, and call `process_rows(start, stop)` on each."""
    boundaries = (row_count * index // thread_count for index in range(thread_count + 1))
    run_concurrently([partial(process_rows, *band) for band in pairwise(boundaries)])


def prefetch_items(items: Iterator[Item], queue_size: int, drop_oldest: bool = False) -> Generator[Item, None, None]:
    """Yield `items`, which a background thread produces up to `queue_size` in advance.

    With `drop_oldest`, a full queue discards its oldest item instead of blocking the producer.
    """
    item_queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(queue_size)
    is_closed = threading.Event()

    def produce_items() -> None:
        try:
            for item in items:
                if drop_oldest and item_queue.full():
                    with suppress(queue.Empty):
                        item_queue.get_nowait()
                item_queue.put((item, None))
                if is_closed.is_set():
                    return
            item_queue.put((None, StopIteration()))
        except BaseException as error:
            item_queue.put((None, error))

    thread = threading.Thread(target=produce_items, daemon=True)
    thread.start()
    try:
        while (entry := item_queue.get())[1] is None:
            yield entry[0]
        if not isinstance(entry[1], StopIteration):
            raise entry[1]
    finally:
        is_closed.set()
        while thread.is_alive():
            with suppress(queue.Empty):
                item_queue.get(timeout=0.005)
