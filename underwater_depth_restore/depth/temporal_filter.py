"""Temporal smoothing of the network's prediction. It is averaged along the optical flow, so it does not lag."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..settings import DepthSettings
from ..tracking.flow import Flow


@dataclass(frozen=True)
class WarpConfig:
    # In periods of `network_rate`. Stamps jitter, so a slightly early frame counts as a whole period.
    min_age: float = 0.9
    min_age_when_behind: float = 2.9  # While a live node has a newer frame waiting.
    max_age: float = 4.9  # A timeout, for what the flow cannot show, such as a faint object.
    max_displacement: float = 0.01  # As in `Flow`. In forward motion, depth changes by about 2.5 times this.
    max_changed_fraction: float = 0.002  # As in `Flow`. A square of 4 % of the image's width exceeds it.


CONFIG = WarpConfig()


def measure_change(flow: Flow) -> float:
    """Return how much the camera's motion or an object has changed the view. At 1, depth is recomputed."""
    return max(flow.mean_displacement / CONFIG.max_displacement, flow.changed_fraction / CONFIG.max_changed_fraction)


def can_warp(
    flow: Flow, age_s: float, settings: DepthSettings, other_change: float = 0.0, is_behind: bool = False
) -> bool:
    """Whether a result that is `age_s` seconds old may be warped along `flow` instead of being recomputed.

    It is recomputed when the view has changed: at up to `settings.network_rate`, or at once if `flow` is not smooth.
    `other_change` is any that `flow` does not show, in the unit of `measure_change`. `is_behind` lowers the rate.
    """
    age = age_s * settings.network_rate
    is_unchanged = other_change + measure_change(flow) < 1
    min_age = CONFIG.min_age_when_behind if is_behind else CONFIG.min_age
    return age < CONFIG.max_age if is_unchanged else age < min_age and flow.is_smooth


class TemporalFilter:
    """An exponential moving average of the prediction. It runs the network only when `can_warp` is false."""

    def __init__(self) -> None:
        self._prediction: Array | None = None
        self._age_s = 0.0
        self._change = 0.0  # Of the view, since the network last ran.

    def predict(
        self, run_network: Callable[[], Array | None], flow: Flow | None, elapsed_s: float, settings: DepthSettings
    ) -> Array | None:
        """Return this frame's C x h x w prediction, or None if `run_network` returns None.

        Between network runs, the previous prediction is warped along `flow`. `elapsed_s` is the time since the
        last call.
        """
        previous = self._prediction
        self._age_s = self._age_s + elapsed_s
        if previous is not None and flow and can_warp(flow, self._age_s, settings, self._change):
            self._change += measure_change(flow)
            self._prediction = flow.warp_channels(previous)
            return self._prediction
        prediction = run_network()
        if prediction is not None and not np.isfinite(prediction).all():  # It would corrupt the average.
            raise InputError(
                "the network's prediction contains NaN or inf; expected finite depth: check the calibration"
            )
        if prediction is not None and previous is not None and flow and settings.steadiness:
            previous_weight = math.exp(-self._age_s / settings.steadiness) * flow.confidence
            prediction = prediction + previous_weight * (flow.warp_channels(previous) - prediction)
        self._prediction = prediction
        self._age_s = 0.0
        self._change = 0.0
        return prediction
