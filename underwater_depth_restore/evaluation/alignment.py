"""Alignment of a prediction to the ground truth.

Maps are H x W. `is_scored` is H x W booleans, and `truth` holds the N true depths in metres where it is true.
"""

import numpy as np

from ..common.arrays import Array
from .metrics import to_finite_depth

MAX_CORRELATION_SAMPLES = 5000


def align_median(depth: Array, is_scored: Array, truth: Array) -> Array:
    """Return `depth` in metres, scaled so that its median over `is_scored` equals that of `truth`."""
    return np.asarray(depth * (np.median(truth) / max(float(np.median(to_finite_depth(depth[is_scored]))), 1e-6)))


def align_disparity(disparity: Array, is_scored: Array, truth: Array, max_depth_m: float) -> Array:
    """Depth in metres from scale * `disparity` + shift, fitted to 1 / `truth` by least squares (Ranftl et al. 2020).

    Depth is limited to `max_depth_m`, as in that protocol. Non-finite disparity gives NaN.
    The scale is at least 0, because a negative one would turn an inverted prediction into a correct one.
    """
    disparity = np.where(np.isfinite(disparity), disparity, np.nan).astype(float)
    is_valid = np.isfinite(disparity[is_scored])
    if not is_valid.any():
        return np.full(disparity.shape, np.nan)
    samples = disparity[is_scored][is_valid]
    target = 1 / truth[is_valid]
    centred = samples - samples.mean()
    scale = max(float(centred @ target / (centred @ centred)), 0.0) if np.ptp(samples) else 0.0
    return np.asarray(1 / np.maximum(scale * (disparity - samples.mean()) + target.mean(), 1 / max_depth_m))


def invert_depth(depth: Array) -> Array:
    """Return 1 / `depth` in 1/m: 0 for open water, and NaN where `depth` is unknown."""
    return np.asarray(1 / np.where(depth > 0, depth, np.nan))


def compute_rank_correlation(first: Array, second: Array) -> float:
    """Return Spearman's correlation of N-vectors `first` and `second`, ignoring NaN pairs. 0 if either is constant."""
    pairs = np.stack([first, second])[:, :: len(first) // MAX_CORRELATION_SAMPLES + 1]
    pairs = pairs[:, ~np.isnan(pairs).any(axis=0)]
    ranks = [
        np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")  # Ties get equal ranks.
        for ordered, values in zip(np.sort(pairs), pairs, strict=True)
    ]
    return float(np.corrcoef(ranks)[0, 1]) if pairs.size and np.ptp(ranks, axis=1).all() else 0.0
