"""A cache of recent range returns in the world frame, for use as priors when they come into view."""

import math
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.clock import MAX_REORDER_S
from ..common.stamped_buffer import StampedBuffer

MAX_AGE_S = 20.0
MAX_ENTRY_COUNT = 200
MIN_SPACING_M = 0.15  # Between consecutive cached returns of one sensor.


class RangeReturns(NamedTuple):
    sensor: str
    stamp: float
    points: Array  # N x 3, metres, world frame.


class RangeReturnCache:
    def __init__(self) -> None:
        # Several sensors' stamps interleave out of order, so a time jump is detected in `get_points` instead.
        self._entries: StampedBuffer[RangeReturns] = StampedBuffer(MAX_ENTRY_COUNT, max_backward_step=math.inf)

    def store_returns(self, returns: RangeReturns) -> None:
        last = next((previous for previous in reversed(self._entries) if previous.sensor == returns.sensor), None)
        if last is None or np.linalg.norm(last.points[0] - returns.points[0]) > MIN_SPACING_M:
            self._entries.append(returns.stamp, returns)

    def get_points(self, stamp: float, min_age_s: float) -> tuple[Array, Array]:
        """Return the N x 3 world points older than `min_age_s` at `stamp`, and their ages. Evicts expired entries."""
        self._entries.retain_by_age(stamp, -MAX_REORDER_S, MAX_AGE_S)  # Later stamps predate a bag loop.
        selected = [returns for returns in self._entries if stamp - returns.stamp > min_age_s]
        points = np.concatenate([np.empty((0, 3)), *(returns.points for returns in selected)])
        return points, np.array([stamp - returns.stamp for returns in selected for _ in returns.points])
