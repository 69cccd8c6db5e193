"""A robust fit of the plane ahead of the camera to one frame's depths.

A plane at distance d with unit normal n, pointing away from the camera, has the coefficients n / d. Then
1 / z = ray . coefficients, so the fit is linear, and its residuals are relative errors of depth.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array


@dataclass(frozen=True)
class PlaneFitConfig:
    hypothesis_count: int = 192
    refinement_count: int = 4
    inlier_tolerance: float = 0.08  # Of the relative error of depth. The biweight is zero beyond it.
    min_inlier_count: int = 20
    min_inlier_fraction: float = 0.5  # Of the points that are not on the seabed.
    max_seabed_slope: float = math.radians(45)
    max_incidence: float = math.radians(65)  # Between the optical axis and the normal.
    # The inliers' standard deviation in the image, along their minor axis, as a fraction of the whole image's.
    min_relative_spread: float = 0.35
    max_centre_offset: float = 2.0  # The Mahalanobis distance from the inliers to the centre of the image.
    # Residuals from curvature or from attached objects tilt the plane as if they were this many independent ones.
    independent_relief_count: int = 2
    # Of the coefficients, so about 14 degrees. The network's smooth depth is planar on scenes that are not.
    max_relative_sigma: float = 0.25


CONFIG = PlaneFitConfig()
_SAMPLE_FRACTIONS = np.random.default_rng(0).random((CONFIG.hypothesis_count, 3))


class Plane(NamedTuple):
    coefficients: Array  # 3, in 1/m, in the optical frame.
    covariance: Array  # 3 x 3.

    def transform(self, old_from_new: Array) -> "Plane":
        """Return this plane in the frame of a camera at the 4 x 4 pose `old_from_new`, which must be before it."""
        rotation = old_from_new[:3, :3]
        translation = old_from_new[:3, 3]
        distance_ratio = 1 - self.coefficients @ translation
        jacobian = rotation.T @ (np.eye(3) + np.outer(self.coefficients, translation) / distance_ratio) / distance_ratio
        return Plane(rotation.T @ self.coefficients / distance_ratio, jacobian @ self.covariance @ jacobian.T)


def fit_plane_ahead(
    points: Array, sigmas: Array, down: Array, view_rays: Array, independent_count: int
) -> Plane | None:
    """Return the plane that most of the points off the seabed lie on, if it extends across the centre of the view.

    points: N x 3 in the optical frame, in metres.
    sigmas: N positive standard deviations of log depth, apart from the error of scale.
    down: gravity's unit vector in the optical frame.
    view_rays: M x 3 rays with z = 1 that sample the whole image evenly.
    independent_count: the points' errors are correlated, so they count as at most this many independent ones.
    """
    if len(points) < CONFIG.min_inlier_count:
        return None
    first, second, third = points[(_SAMPLE_FRACTIONS * len(points)).astype(int).T]
    normals = np.cross(second - first, third - first)
    offsets = np.einsum("ij,ij->i", normals, first)
    is_valid = np.abs(offsets) > 1e-12
    hypotheses = normals[is_valid] / offsets[is_valid, None]
    weights = _compute_biweights(hypotheses @ points.T - 1)
    is_candidate = np.ones(len(points), bool)
    if len(seabed_weights := weights[_is_seabed(hypotheses, down)]):
        is_candidate = seabed_weights[seabed_weights.sum(axis=1).argmax()] == 0
    is_ahead = is_plane_ahead(hypotheses, down)
    if not is_ahead.any():
        return None
    coefficients = hypotheses[is_ahead][(weights[is_ahead] @ is_candidate).argmax()]

    for _ in range(CONFIG.refinement_count):
        point_weights = _compute_biweights(points @ coefficients - 1) / sigmas**2
        is_inlier = (point_weights > 0) & is_candidate
        if is_inlier.sum() < CONFIG.min_inlier_count or not covers_view_centre(points[is_inlier], view_rays):
            return None
        information = (points.T * point_weights) @ points
        coefficients = np.linalg.solve(information, point_weights @ points)
    if is_inlier.sum() < CONFIG.min_inlier_fraction * is_candidate.sum() or not is_plane_ahead(coefficients, down):
        return None
    noise_factor = max(np.count_nonzero(point_weights) / independent_count, 1)
    relief_factor = point_weights @ (points @ coefficients - 1) ** 2 / CONFIG.independent_relief_count
    covariance = np.linalg.inv(information) * (noise_factor + relief_factor)
    is_certain = np.linalg.eigvalsh(covariance)[-1] < CONFIG.max_relative_sigma**2 * (coefficients @ coefficients)
    return Plane(coefficients, covariance) if is_certain else None


def is_plane_ahead(coefficients: Array, down: Array) -> Array:
    """For ... x 3 `coefficients`: whether the optical axis meets the plane, and the plane is not the seabed."""
    is_facing = coefficients[..., 2] > math.cos(CONFIG.max_incidence) * np.linalg.norm(coefficients, axis=-1)
    return np.asarray(is_facing & ~_is_seabed(coefficients, down))


def _is_seabed(coefficients: Array, down: Array) -> Array:
    return np.asarray(coefficients @ down > math.cos(CONFIG.max_seabed_slope) * np.linalg.norm(coefficients, axis=-1))


def _compute_biweights(residuals: Array) -> Array:
    return np.asarray(np.maximum(1 - (residuals / CONFIG.inlier_tolerance) ** 2, 0) ** 2)


def covers_view_centre(points: Array, view_rays: Array) -> bool:
    """Whether N x 3 `points` are spread in both directions of the image, and around its centre."""
    positions = (points[:, :2] / points[:, 2:] - view_rays[:, :2].mean(axis=0)) / view_rays[:, :2].std(axis=0)
    mean = positions.mean(axis=0)
    variances, axes = np.linalg.eigh((positions - mean).T @ (positions - mean) / len(positions))
    if variances[0] < CONFIG.min_relative_spread**2:
        return False
    return bool(((mean @ axes) ** 2 / variances).sum() < CONFIG.max_centre_offset**2)
