"""Temporal smoothing of the correction, which is bypassed at a scene cut."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..common.arrays import Array
from ..water.model import Water
from .apply import CorrectionTables

ESTIMATE_INTERVAL_S = 0.29
# Time constants: normally, and just after a sudden change.
SLOW_TIME_CONSTANT_S = 0.35
FAST_TIME_CONSTANT_S = 0.08
SCENE_CHANGE_THRESHOLD = 0.2  # In the log of a channel's mean: lights have come on, or the scene has cut.
DARK_LEVEL = 0.04  # Added to that mean, so that noise in a dark channel is no change.
FAST_DURATION_S = 0.7
DEPTH_TIME_CONSTANT_S = 0.25  # The time constant of the depth's overall scale, whose steps would show as flicker.


class FrameStatistics(NamedTuple):
    """Of one frame."""

    colour: Array  # The mean R, G, B, from 0 to 1.
    log_depth: float | None  # The mean, or None if no depth is finite.


class Estimate(NamedTuple):
    tables: CorrectionTables
    water: Water
    relative_depth_sigma: float  # The typical sigma / depth of the depth map that it was fitted to.


class SmoothedEstimate:
    """An `Estimate` that is computed a few times a second. Its tables pass two exponential averages in series."""

    def __init__(self, first: Estimate, statistics: FrameStatistics) -> None:
        self._estimate = first
        self.tables = self._first_stage = first.tables
        self.water = first.water  # It is only reported, so it is averaged once per estimate.
        self._mean_depth_sigma = first.relative_depth_sigma  # That of the estimates in `water`.
        self._mean_log_colour = np.log(statistics.colour + DARK_LEVEL)
        self._log_depth = statistics.log_depth
        self._depth_lag = 0.0
        self._estimate_age_s = self._fast_remaining_s = 0.0

    def advance_depth(self, statistics: FrameStatistics, elapsed: float) -> None:
        """Advance only `depth_factor` by `elapsed` seconds."""
        if statistics.log_depth is not None and self._log_depth is not None:
            self._depth_lag += self._log_depth - statistics.log_depth
        self._log_depth = statistics.log_depth
        self._depth_lag = self._depth_lag * math.exp(-elapsed / DEPTH_TIME_CONSTANT_S)

    def advance(self, estimate: Callable[[], Estimate], statistics: FrameStatistics, elapsed: float) -> None:
        """Advance by `elapsed` seconds. `estimate` is called only when a new one is due."""
        self.advance_depth(statistics, elapsed)
        log_colour = np.log(statistics.colour + DARK_LEVEL)
        if np.abs(log_colour - self._mean_log_colour).max() > SCENE_CHANGE_THRESHOLD:
            elapsed = math.inf
            self._fast_remaining_s = FAST_DURATION_S
            self._depth_lag = 0.0
        else:
            self._fast_remaining_s -= elapsed
        self._mean_log_colour = _average(self._mean_log_colour, log_colour, elapsed / SLOW_TIME_CONSTANT_S)
        time_constant = FAST_TIME_CONSTANT_S if self._fast_remaining_s > 0 else SLOW_TIME_CONSTANT_S
        self._estimate_age_s += elapsed
        if self._estimate_age_s + elapsed / 2 >= ESTIMATE_INTERVAL_S:  # The frame nearest to the due time.
            self._estimate = estimate()
            decay = self._estimate_age_s / (2 * time_constant)
            self.water = _average(self.water, self._estimate.water, decay)
            self._mean_depth_sigma = _average(self._mean_depth_sigma, self._estimate.relative_depth_sigma, decay)
            self._estimate_age_s = 0.0
        self._first_stage = _average(self._first_stage, self._estimate.tables, elapsed / time_constant)
        self.tables = _average(self.tables, self._first_stage, elapsed / time_constant)

    @property
    def depth_factor(self) -> float:
        """The factor on this frame's depth that smooths the latest steps in its scale."""
        return math.exp(self._depth_lag)

    @property
    def relative_depth_sigma(self) -> float:
        """The relative depth sigma of `water`. It rises at once with the latest estimate's, and falls slowly."""
        return max(self._estimate.relative_depth_sigma, self._mean_depth_sigma)


def _average(old: Any, new: Any, decay: float) -> Any:
    """Move a number, an array or a record of them from `old` towards `new`, for `decay` time constants."""
    if isinstance(old, tuple):
        return type(new)(*[_average(*pair, decay) for pair in zip(old, new, strict=True)])
    if isinstance(old, Water):
        return Water(*[_average(value, vars(new)[name], decay) for name, value in vars(old).items()])
    return new if isinstance(old, bool) else new + math.exp(-decay) * (old - new)
