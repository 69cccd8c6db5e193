"""Fusion of the network's prediction with priors, by Gaussian-process regression.

A prior's residual is log(prior depth / predicted depth). The prediction includes the covariance of the network's
errors between any two cells, which is the kernel. So a prior corrects its own surface, and not the one behind it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.threads import run_concurrently
from ..networks import network_io
from ..scale.types import Scale
from . import regression
from .coarse import upsample_2x


@dataclass(frozen=True)
class FusionConfig:
    edge_fraction: float = 0.18  # Of the image, where the regression is repeated at twice the prediction's resolution.
    independent_variance_weight: float = 0.5  # Simulation's hard edges inflate the predicted independent variance.
    real_water_factor: float = 1.15  # Errors on real images, over the sigma that the network learned in simulation.
    scale_only_sigma: float = 0.05  # Of the scale, with `fusion: scale`.
    min_variance: float = 1e-4
    min_pooling_ratio: float = 0.3
    outlier_sigmas: float = 2.5
    rejection_fraction: float = 0.75  # Added noise over the leave-one-out variance, at which a prior is rejected.
    max_nis: float = 9  # Cap on one prior's normalised squared leave-one-out residual (NIS), where it inflates sigma.
    nis_pseudo_count: int = 8  # The weight of `real_water_factor` in the mean NIS, as a number of priors.
    # The noise of priors that have no sigma, in log depth.
    min_priors_for_noise: int = 12  # With fewer priors, `assumed_noise` is used.
    assumed_noise: float = 0.01
    initial_noise: float = 0.025
    noise_range: tuple[float, float] = (0.004, 0.2)
    noise_step_range: tuple[float, float] = (0.35, 2)
    noise_iterations: int = 4  # For a single image. A sequence runs one iteration per frame.


CONFIG = FusionConfig()


class FusionResult(NamedTuple):
    correction: Array  # h x w, to add to the predicted log depth.
    detail: Array  # 2h x 2w, to add after upsampling that sum.
    sigma: Array  # h x w, in log depth.
    accepted: Array  # A boolean for each prior.
    noise: float | None  # The estimated noise of the priors that have no sigma, or None if they are too few.


def fuse_priors(
    prediction: Array, cells: Array, priors: Array, scale: Scale, noise: float | None = None, parallel: bool = False
) -> FusionResult:
    """Return the correction that `priors` make to the predicted log depth, and the posterior sigma.

    prediction: the network's CHANNEL_COUNT x h x w output.
    cells: N x 2 coordinates (u, v) of the priors in `prediction`.
    priors: N x 4 of u, v, z in metres, and sigma in metres or NaN.
    scale: the network's log scale and its sigma, before these priors.
    noise: `FusionResult.noise` of the previous frame, if any.
    parallel: whether to use a second thread.
    """
    points = sample_maps(prediction, cells)
    covariance = regression.compute_covariance(points, scale.sigma**2)
    fit = _fit_residuals(points, covariance, priors, scale.log_scale, noise)
    variances = covariance.diagonal() + fit.independent_variance + fit.outlier_variance
    accepted = fit.outlier_variance * fit.precision < CONFIG.rejection_fraction
    predict = partial(regression.predict_posterior, points, fit.weights, variances, scale.sigma**2)
    posterior, edges = run_concurrently(
        [partial(predict, prediction.reshape(len(prediction), -1)), partial(_predict_at_edges, prediction, predict)],
        parallel,
    )
    correction, explained = (plane.reshape(prediction.shape[1:]) for plane in posterior)
    # The exact variance at every cell would cost more than the network. So each cell takes its posterior variance
    # given the best single prior, times the pooling ratio.
    independent_variance = prediction[network_io.INDEPENDENT_SIGMA] ** 2
    correlated_variance = np.maximum(
        network_io.compute_shape_variance(prediction) - independent_variance + scale.sigma**2 - explained, 0
    )
    variance = independent_variance + correlated_variance * _compute_pooling_ratio(fit, covariance, variances)
    sigma = np.sqrt(variance * max(_compute_mean_nis(fit, accepted), 1) + CONFIG.min_variance)
    detail = np.zeros(2 * np.array(correction.shape), np.float32)
    detail[edges.indices] = edges.correction - sample_maps(correction[None], edges.cells)[0]
    return FusionResult(correction + scale.log_scale, detail, sigma, accepted, fit.noise)


def fuse_scale_only(prediction: Array, cells: Array, priors: Array) -> FusionResult:
    """Return a uniform correction: the median of the priors' residuals. The arguments are as for `fuse_priors`."""
    log_depth = prediction[network_io.LOG_DEPTH]
    log_scale = np.median(np.log(priors[:, 2]) - sample_maps(log_depth[None], cells))
    sigma = compute_unfused_sigma(prediction, CONFIG.scale_only_sigma)
    return FusionResult(
        np.full_like(log_depth, log_scale), np.zeros(1, np.float32), sigma, np.ones(len(priors), bool), None
    )


def compute_unfused_sigma(prediction: Array, scale_sigma: float) -> Array:
    """Return the h x w sigma of the log depth in `prediction`, given `scale_sigma`, that of its log scale."""
    return np.asarray(
        CONFIG.real_water_factor * np.sqrt(network_io.compute_shape_variance(prediction) + scale_sigma**2)
    )


def sample_maps(maps: Array, cells: Array) -> Array:
    """Interpolate C x h x w `maps` bilinearly at N x 2 `cells` (u, v). Returns C x N."""
    coordinates = cells.astype(np.float32)[None]
    return np.concatenate(
        [cv2.remap(plane, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) for plane in maps]
    )


class _ResidualFit(NamedTuple):
    """Each array has a value for each of N priors."""

    independent_variance: Array  # Each prior's noise, plus the network's uncorrelated error.
    outlier_variance: Array  # Added to each prior that the others contradict.
    weights: Array  # The inverse of the total covariance, times the residuals.
    precision: Array  # That inverse's diagonal: the reciprocal of each prior's leave-one-out variance.
    noise: float | None


def _fit_residuals(
    points: Array, covariance: Array, priors: Array, log_scale: float, noise: float | None
) -> _ResidualFit:
    """Down-weight outliers, and estimate the noise of the priors that have no sigma by maximum likelihood."""
    residuals = np.log(priors[:, 2]) - points[network_io.LOG_DEPTH] - log_scale
    relative_sigma = priors[:, 3] / priors[:, 2]
    lacks_sigma = np.isnan(relative_sigma)
    estimates_noise = lacks_sigma.sum() >= CONFIG.min_priors_for_noise
    iteration_count = CONFIG.noise_iterations if estimates_noise and noise is None else 1
    noise = noise or (CONFIG.initial_noise if estimates_noise else CONFIG.assumed_noise)
    for _ in range(iteration_count):
        independent_variance = (
            np.where(lacks_sigma, noise, relative_sigma) ** 2
            + CONFIG.independent_variance_weight * points[network_io.INDEPENDENT_SIGMA] ** 2
            + network_io.JITTER
        )
        inverse = regression.invert_covariance(covariance, independent_variance)
        weights, outlier_variance = regression.discount_outliers(inverse, residuals, CONFIG.outlier_sigmas)
        precision = inverse.diagonal()
        if estimates_noise:  # This ratio is 1 at the maximum-likelihood noise.
            noise_ratio = np.square(weights[lacks_sigma]).sum() / precision[lacks_sigma].sum()
            noise = float(np.clip(noise * np.clip(noise_ratio, *CONFIG.noise_step_range), *CONFIG.noise_range))
    return _ResidualFit(independent_variance, outlier_variance, weights, precision, noise if estimates_noise else None)


def _compute_pooling_ratio(fit: _ResidualFit, covariance: Array, variances: Array) -> float:
    """Return the median over the priors of: the variance given all other priors / that given only the best one.

    `covariance` is N x N, of the network's errors at the priors, and `variances` are those of their residuals.
    """
    if len(fit.weights) < 3:
        return 1.0
    variance_given_all = 1 / fit.precision - fit.independent_variance - fit.outlier_variance
    explained = covariance**2 / variances.astype(np.float32)
    np.fill_diagonal(explained, 0)
    variance_given_best = np.maximum(covariance.diagonal() - explained.max(axis=1), 1e-6)
    return float(np.clip(np.median(variance_given_all / variance_given_best), CONFIG.min_pooling_ratio, 1))


def _compute_mean_nis(fit: _ResidualFit, accepted: Array) -> float:
    """Return the mean squared leave-one-out residual over its variance. Above 1, the network is overconfident."""
    nis = np.minimum(fit.weights**2 / fit.precision + CONFIG.max_nis * ~accepted, CONFIG.max_nis)
    return float(
        (nis.sum() + CONFIG.nis_pseudo_count * CONFIG.real_water_factor**2) / (len(nis) + CONFIG.nis_pseudo_count)
    )


class _EdgeCorrection(NamedTuple):
    indices: tuple[Array, Array]  # N rows and N columns, at twice the prediction's resolution.
    cells: Array  # The same as N x 2 (u, v) in the prediction.
    correction: Array


def _predict_at_edges(prediction: Array, predict: Callable[[Array], tuple[Array, Array]]) -> _EdgeCorrection:
    """Return the exact correction where the independent sigma is largest, since interpolation would blur it there."""
    independent_sigma = upsample_2x(prediction[network_io.INDEPENDENT_SIGMA] * (prediction[network_io.OPEN_WATER] < 0))
    count = math.ceil(CONFIG.edge_fraction * independent_sigma.size)
    v, u = np.divmod(np.argpartition(-independent_sigma.ravel(), count)[:count], independent_sigma.shape[1])
    cells = (np.column_stack([u, v]) - 0.5) / 2
    return _EdgeCorrection((v, u), cells, predict(sample_maps(prediction, cells))[0])
