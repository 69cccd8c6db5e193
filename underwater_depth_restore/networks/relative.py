"""Metric depth from a relative network, whose output is inverse depth with an unknown scale and offset."""

import numpy as np

from ..common.arrays import Array

MIN_PRIOR_COUNT = 3
MIN_DEPTH_RATIO = 1.15  # Scale and offset are not separable from priors at a single depth.
MAX_DEPTH_M = 100.0


def convert_relative_to_metric(relative_map: Array, relative_at_priors: Array, prior_depths: Array) -> Array | None:
    """Return z in metres for `relative_map`, or None if the priors do not determine the scale and offset.

    A robust line is fitted from the N values `relative_at_priors` to the inverses of the N `prior_depths` in metres.
    """
    if len(prior_depths) < MIN_PRIOR_COUNT:
        return None
    x = relative_at_priors.astype(float)
    y = 1 / prior_depths
    is_usable_pair = (y[:, None] > MIN_DEPTH_RATIO * y) & (x[:, None] != x)
    if not is_usable_pair.any():
        return None
    slope = np.median((y[:, None] - y)[is_usable_pair] / (x[:, None] - x)[is_usable_pair])  # The Theil-Sen estimator.
    if slope <= 0:
        return None
    return np.asarray(1 / np.maximum(slope * relative_map + np.median(y - slope * x), 1 / MAX_DEPTH_M))
