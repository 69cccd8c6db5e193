"""A measurement of the map's scale from the depths of one sensor's priors."""

import math
from dataclasses import dataclass

import numpy as np

from ..common.arrays import SIGMA_PER_MAD, Array, Size, subsample_rows
from ..geometry.camera import rescale_pixels
from ..networks import network_io
from ..scale.measurements import PriorSet
from ..scale.types import Scale, ScaleMeasurement
from ..tracking.visual_odometry import VisibleLandmarks
from . import fusion, regression


@dataclass(frozen=True)
class PriorScaleConfig:
    max_points: int = 48  # Of priors, and of landmarks. More would cost time and barely improve one scalar.
    default_prior_sigma: float = 0.03  # In log depth, for a prior that has no sigma.
    untriangulated_sigma: float = 0.1  # In log depth, for a feature without parallax.
    min_sigma: float = 0.015
    max_sigma: float = 0.27
    max_independent_priors: int = 16  # Without parallax, the network's shape errors average out over at most this many.
    max_sparse_priors: int = 2
    min_triangulated: int = 20


CONFIG = PriorScaleConfig()
OFFSET_VARIANCE = 4.0  # The uninformative prior variance of a log offset.


def measure_prior_scale(
    priors: PriorSet, prediction: Array, network_offset: float, landmarks: VisibleLandmarks, size: Size
) -> ScaleMeasurement:
    """Return the log of the factor from the map's depths to those of `priors`.

    The priors and `landmarks`, both in an image of `size`, are fitted as one Gaussian process with a free offset
    between the two. `prediction` is the network's C x h x w output, and `network_offset` is the log of the factor from
    its depths to the map's.
    """
    prior_rows = subsample_rows(priors.rows, CONFIG.max_points)
    is_triangulated = len(landmarks.triangulated) >= CONFIG.min_triangulated
    if is_triangulated and (scale := _compare_on_surface(priors, landmarks.triangulated)):
        return ScaleMeasurement(priors.source, scale, priors.stamp, is_dense=True)
    anchors = _select_anchors(
        landmarks.triangulated if is_triangulated else landmarks.features * (1, 1, 1, np.nan), prior_rows
    )
    rows = np.concatenate([prior_rows, anchors])
    is_prior = np.arange(len(prior_rows) + len(anchors)) < len(prior_rows)
    points = fusion.sample_maps(
        prediction, rescale_pixels(rows[:, :2], size, network_io.get_prediction_size(prediction))
    )
    residuals = np.log(rows[:, 2]) - points[network_io.LOG_DEPTH] - network_offset
    median_residual = np.median(residuals[is_prior])
    noise = np.where(
        np.isnan(rows[:, 3]),
        np.where(is_prior, CONFIG.default_prior_sigma, CONFIG.untriangulated_sigma),
        rows[:, 3] / rows[:, 2],
    )
    covariance = regression.compute_covariance(points, OFFSET_VARIANCE * bool(len(anchors)))
    covariance[: len(prior_rows), : len(prior_rows)] += OFFSET_VARIANCE
    inverse = regression.invert_covariance(
        covariance, noise**2 + points[network_io.INDEPENDENT_SIGMA] ** 2 + network_io.JITTER
    )
    weights, _ = regression.discount_outliers(
        inverse, residuals - median_residual * is_prior, fusion.CONFIG.outlier_sigmas
    )
    variance = OFFSET_VARIANCE - OFFSET_VARIANCE**2 * inverse[: len(prior_rows), : len(prior_rows)].sum()
    if not is_triangulated:  # Untriangulated features only repeat the network's prediction.
        variance = max(
            variance,
            network_io.compute_shape_variance(points[:, is_prior]).mean()
            / min(len(prior_rows), CONFIG.max_independent_priors),
        )
    fit_sigma = fusion.CONFIG.real_water_factor * math.sqrt(max(variance, 0))
    sigma = min(math.hypot(fit_sigma, CONFIG.min_sigma, priors.shared_sigma), CONFIG.max_sigma)
    scale = Scale(float(median_residual + OFFSET_VARIANCE * weights[is_prior].sum()), sigma)
    return ScaleMeasurement(priors.source, scale, priors.stamp, is_dense=len(prior_rows) > CONFIG.max_sparse_priors)


def _compute_pixel_distances(landmarks: Array, priors: Array) -> Array:
    """Return the N x M distances between the pixels of N x 4 `landmarks` and M x 4 `priors`."""
    return np.asarray(np.linalg.norm(landmarks[:, None, :2] - priors[:, :2], axis=2))


def _select_anchors(landmarks: Array, priors: Array) -> Array:
    """Return at most `max_points` of N x 4 `landmarks`. A few `priors` are related to the map by the nearest ones."""
    if len(priors) > CONFIG.max_independent_priors:
        return np.asarray(subsample_rows(landmarks, CONFIG.max_points))
    return np.asarray(
        landmarks[np.argsort(_compute_pixel_distances(landmarks, priors).min(axis=1))[: CONFIG.max_points]]
    )


def _compare_on_surface(priors: PriorSet, landmarks: Array) -> Scale | None:
    """Return the scale from the N x 4 `landmarks` on the priors' own surface, which needs no network. None if none."""
    if not priors.surface_radius:
        return None
    distances = _compute_pixel_distances(landmarks, priors.rows) * priors.rows[:, 2]
    is_on_surface = distances.min(axis=1) < priors.surface_radius
    if not is_on_surface.any():
        return None
    landmarks = landmarks[is_on_surface]
    differences = np.log(priors.rows[distances[is_on_surface].argmin(axis=1), 2] / landmarks[:, 2])
    log_scale = float(np.median(differences))
    spread = SIGMA_PER_MAD * np.median(np.abs(differences - log_scale))
    sigma = math.hypot(spread, np.median(landmarks[:, 3] / landmarks[:, 2]), CONFIG.min_sigma, priors.shared_sigma)
    return Scale(log_scale, min(sigma, CONFIG.max_sigma))
