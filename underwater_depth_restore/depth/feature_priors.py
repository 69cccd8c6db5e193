"""Tracked features against the network's depth: the scale between the two, and the features as fusion priors."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, Size
from ..geometry.camera import compute_nearest_indices
from ..networks import network_io
from ..tracking.particles import find_particles


@dataclass(frozen=True)
class FeaturePriorConfig:
    min_count: int = 6  # Of features on solid surfaces, to relate the network's depth to the map.
    max_residual: float = 0.3  # A larger difference in log depth is an object that the network missed.
    network_relief_sigma: float = 0.1  # The RMS error in log depth from its overstating or understating the relief.
    max_missing_relief: float = 0.15  # RMS, in log depth. What uncalibrated features lack beyond it is suspect.
    missing_relief_factor: float = 3.0  # Its factor, as a sigma.


CONFIG = FeaturePriorConfig()


class FeaturePriors(NamedTuple):
    rows: Array  # N x 4: u, v, z and its sigma.
    shared_sigma: float  # Of their log depths: the error that they have in common, apart from scale.


def align_network(features: Array, prediction: Array, size: Size) -> tuple[float | None, Array]:
    """The log of the factor from the network's depths to those of N x 4 `features`, in an image of `size`.

    Returns it, or None with too few features, and the features that it rests on.
    """
    log_depths, is_solid = _sample_prediction(prediction, features, size)
    if is_solid.sum() < CONFIG.min_count:
        return None, features[:0]
    residuals = (np.log(features[:, 2]) - log_depths)[is_solid]
    median = np.median(residuals)
    offset = median + (residuals - median).clip(-CONFIG.max_residual, CONFIG.max_residual).mean()
    return float(offset), features[is_solid]


def make_feature_priors(
    features: Array, prediction: Array, size: Size, relief_sigma: float, is_calibrated: bool
) -> FeaturePriors:
    """N x 4 triangulated `features` in an image of `size`, less marine snow, and with their relief corrected.

    The fusion takes priors as independent, so their shared `relief_sigma` is weighed against the network's here.
    Without a calibration, a rotation or a zoom passes for a translation past a flat scene. So relief that the network
    sees and the features lack, beyond the network's usual error, adds to that sigma.
    """
    log_depths, is_solid = _sample_prediction(prediction, features, size)
    is_kept = ~find_particles(features, ~is_solid, max(size))
    features, log_depths, is_solid = features[is_kept], log_depths[is_kept], is_solid[is_kept]
    if is_solid.sum() < CONFIG.min_count:
        return FeaturePriors(features, relief_sigma)
    relief = (log_depths - log_depths[is_solid].mean()) * is_solid
    missing_fraction = float(1 - relief @ np.log(features[:, 2]) / (relief @ relief + 1e-9))
    if not is_calibrated:
        excess = max(missing_fraction * float(relief[is_solid].std()) - CONFIG.max_missing_relief, 0)
        relief_sigma = math.hypot(relief_sigma, CONFIG.missing_relief_factor * excess)
    weight = relief_sigma**2 / (relief_sigma**2 + CONFIG.network_relief_sigma**2)
    features[:, 2:] *= np.exp(weight * missing_fraction * relief)[:, None]
    return FeaturePriors(features, relief_sigma * math.sqrt(1 - weight))


def _sample_prediction(prediction: Array, points: Array, size: Size) -> tuple[Array, Array]:
    """At N x 4 `points` in an image of `size`: the network's log depth, and whether it finds a surface there."""
    cells = compute_nearest_indices(points[:, :2], size, network_io.get_prediction_size(prediction))
    return prediction[network_io.LOG_DEPTH][cells].astype(float), prediction[network_io.OPEN_WATER][cells] < 0
