"""A cache of views on the training device. Views that exceed its capacity are read again on each use."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ..common.arrays import Size
from ..common.errors import InputError
from .frames import Frame
from .views import Views, read_view

# The frames to read, the rows to store them in, and the rows that make up the batch.
ReadRequest = tuple[list[int], list[int], list[int]]


class _ViewReader(Dataset[Any]):
    def __init__(self, frames: list[Frame], size: Size) -> None:
        self._frames = frames
        self._size = size

    def read(self, index: int) -> Views:
        return read_view(self._frames[index], self._size, np.random.default_rng(index))

    def __getitem__(self, request: ReadRequest) -> Any:
        missing, destination_rows, batch_rows = request
        try:
            parts = [torch.stack(part) for part in zip(*map(self.read, missing), strict=True)]
        except InputError as error:  # Returned, as the loader would replace its message with a worker's traceback.
            return error
        return parts, torch.tensor(destination_rows), torch.tensor(batch_rows)


class ViewCache:
    def __init__(
        self, frames: list[Frame], size: Size, batch_size: int, max_bytes: float, device: torch.device
    ) -> None:
        self._reader = _ViewReader(frames, size)
        self._device = device
        example = self._reader.read(0)
        self._capacity = min(len(frames), int(max_bytes // sum(part.nbytes for part in example)))
        row_count = self._capacity + batch_size  # The last rows are scratch space for uncached views.
        self._views = Views(*(torch.empty(row_count, *part.shape, dtype=part.dtype, device=device) for part in example))
        self._rows: dict[int, int] = {}  # By frame index.

    def iterate_views(self, batches: Iterable[list[int]], worker_count: int) -> Iterator[Views]:
        """Yield the stored views for each of `batches`, a list of at most `batch_size` frame indices.

        `worker_count` processes prefetch them.
        """
        planned_rows = dict(self._rows)
        requests = (self._plan_request(indices, planned_rows) for indices in batches)
        is_cuda = self._device.type == "cuda"
        for loaded in DataLoader(self._reader, None, sampler=requests, num_workers=worker_count, pin_memory=is_cuda):
            if isinstance(loaded, InputError):
                raise loaded
            parts, destination_rows, batch_rows = loaded
            for stored, part in zip(self._views, parts, strict=False):
                stored[destination_rows.to(self._device, non_blocking=True)] = part.to(self._device, non_blocking=True)
            yield self._views.select(batch_rows.to(self._device, non_blocking=True))
        self._rows = planned_rows

    def _plan_request(self, indices: list[int], rows: dict[int, int]) -> ReadRequest:
        """Assign a row to each of `indices` that has none. Those that stay cached are added to `rows`."""
        missing = [index for index in dict.fromkeys(indices) if index not in rows]
        scratch_rows: dict[int, int] = {}
        for index in missing:
            if len(rows) < self._capacity:
                rows[index] = len(rows)
            else:
                scratch_rows[index] = self._capacity + len(scratch_rows)
        batch_rows = {index: rows[index] if index in rows else scratch_rows[index] for index in indices}
        return missing, [batch_rows[index] for index in missing], [batch_rows[index] for index in indices]
