"""The distance and angle to the hull, net or wall ahead, filtered over time.

The filter is a sliding window, not a recursion. So a frame's result does not depend on which earlier results were
requested, and no plane is fitted until one is.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..common.arrays import Array, subsample_rows
from ..common.image_utils import resize_nearest
from ..geometry.camera import ASSUMED_FOCAL_SIGMA, get_ray_grid
from ..geometry.transforms import make_transform
from .plane_fitting import Plane, covers_view_centre, fit_plane_ahead, is_plane_ahead

if TYPE_CHECKING:
    from ..depth.estimator import DepthEstimate


@dataclass(frozen=True)
class StandoffConfig:
    grid_size: tuple[int, int] = (16, 12)  # At which the depth map is sampled.
    min_measured_count: int = 40  # Of triangulated and sensed points. With fewer, the depth map is used.
    max_measured_count: int = 300  # Of each of the two.
    measured_sigma_range: tuple[float, float] = (0.02, 0.06)  # Of an inlier's log depth. NaN takes the maximum.
    min_depth_map_sigma: float = 0.005
    independent_measured_count: int = 20  # As in `fit_plane_ahead`.
    independent_depth_map_count: int = 3
    min_angle_sigma: float = math.radians(1.5)  # From errors of calibration and of the map's shape.
    window_s: float = 0.75
    min_interval_s: float = 0.09  # Between the earlier frames in the window.
    # The growth of an earlier plane's relative error in 1/s, with and without the camera's pose to propagate it.
    tracked_drift_rate: float = 0.03
    untracked_drift_rate: float = 0.3
    max_squared_distance: float = 16.0  # Mahalanobis, between two fits of one surface.
    max_difference: float = 0.35  # Between their coefficients, relative to the norm.


CONFIG = StandoffConfig()
LEVEL_DOWN = np.array([0, 1.0, 0])
MIN_VARIANCE = 1e-6  # A plane has three degrees of freedom, so its pose's covariance needs this to be invertible.


class Standoff(NamedTuple):
    """The plane of the surface ahead, in the camera's optical frame."""

    point: Array  # The plane's nearest point, in metres. It may be outside the field of view.
    covariance: Array  # 6 x 6, of `pose`: the position and then the rotation about the camera's axes, as in ROS.

    @classmethod
    def from_plane(cls, plane: Plane, scale_error: float) -> "Standoff":
        """`scale_error` is the standard deviation of the log scale, which `plane`'s covariance excludes."""
        distance = 1 / np.linalg.norm(plane.coefficients)
        direction = plane.coefficients * distance
        position_jacobian = distance**2 * (np.eye(3) - 2 * np.outer(direction, direction))
        jacobian = np.vstack([position_jacobian, distance * np.cross(direction, np.eye(3)).T])
        covariance = plane.covariance + scale_error**2 * np.outer(plane.coefficients, plane.coefficients)
        return cls(direction * distance, jacobian @ covariance @ jacobian.T + MIN_VARIANCE * np.eye(6))

    @property
    def distance(self) -> float:
        """In metres, perpendicular to the plane."""
        return float(np.linalg.norm(self.point))

    @property
    def distance_sigma(self) -> float:
        """In metres. It includes the error of scale."""
        return math.sqrt(self.normal @ self.covariance[:3, :3] @ self.normal)

    @property
    def normal(self) -> Array:
        """The surface's unit normal, which points towards the camera."""
        return -self.point / self.distance

    @property
    def yaw(self) -> float:
        """The rotation to the right, in radians, that makes the camera face the surface."""
        return math.atan2(self.point[0], self.point[2])

    @property
    def pitch(self) -> float:
        """The rotation upwards that follows `yaw`, in radians."""
        return math.asin(self.normal[1])

    @property
    def angle_sigma(self) -> float:
        """The standard deviation of the normal in radians, in its least certain direction."""
        return math.sqrt(np.linalg.eigvalsh(self.covariance[3:, 3:])[-1])

    @property
    def pose(self) -> Array:
        """4 x 4 camera-from-surface at `point`, with x along `normal` and z towards the top of the image."""
        left = np.cross(self.normal, LEVEL_DOWN)
        left /= np.linalg.norm(left)
        return make_transform(np.column_stack([self.normal, left, np.cross(self.normal, left)]), self.point)


class PlaneObservation:
    """The inputs of one frame's plane fit. It retains no full-size image."""

    def __init__(self, depth: "DepthEstimate", stamp: float, down: Array | None, is_calibrated: bool) -> None:
        self.stamp = stamp
        self.down = LEVEL_DOWN if down is None else down
        self.pose = None if depth.pose is None else depth.pose.world_from_camera
        self.scale_error = max(depth.scale_error, depth.evidence.scale_error)
        self.is_calibrated = is_calibrated
        self.depth_samples = resize_nearest(depth.depth_map, CONFIG.grid_size).ravel()
        self._sigma_samples = resize_nearest(depth.sigma, CONFIG.grid_size).ravel()
        self._camera = depth.camera
        self._measured_groups = [
            subsample_rows(rows, CONFIG.max_measured_count) for rows in (depth.evidence.tracked, depth.evidence.sensed)
        ]

    @cached_property
    def plane(self) -> Plane | None:
        """Measured points are preferred, since the network sees through a net and misjudges a wall's slope."""
        view_rays = get_ray_grid(self._camera.resize(CONFIG.grid_size)).reshape(-1, 3).astype(float)
        measured = np.concatenate(self._measured_groups)
        points = self._camera.rays(measured[:, :2]) * measured[:, 2:3]
        if len(points) >= CONFIG.min_measured_count and covers_view_centre(points, view_rays):
            min_sigma, max_sigma = CONFIG.measured_sigma_range
            sigmas = np.fmin(measured[:, 3] / measured[:, 2], max_sigma).clip(min_sigma)
            return fit_plane_ahead(points, sigmas, self.down, view_rays, CONFIG.independent_measured_count)
        is_valid = np.isfinite(self.depth_samples) & (self.depth_samples > 0) & ~np.isinf(self._sigma_samples)
        z = self.depth_samples[is_valid].astype(float)
        shape_variances = (self._sigma_samples[is_valid] / z) ** 2 - self.scale_error**2
        sigmas = np.sqrt(np.fmax(shape_variances, CONFIG.min_depth_map_sigma**2))
        points = view_rays[is_valid] * z[:, None]
        return fit_plane_ahead(points, sigmas, self.down, view_rays, CONFIG.independent_depth_map_count)

    def propagate_plane(self, target: "PlaneObservation") -> Plane | None:
        """Return `plane` in the camera frame of the later `target`, or None if it is not ahead there."""
        if (plane := self.plane) is None:
            return None
        drift_rate = CONFIG.untracked_drift_rate
        if self.pose is not None and target.pose is not None:
            old_from_new = np.linalg.inv(self.pose) @ target.pose
            if plane.coefficients @ old_from_new[:3, 3] >= 1:
                return None
            plane = plane.transform(old_from_new)
            drift_rate = CONFIG.tracked_drift_rate
        drift = drift_rate * (target.stamp - self.stamp) * np.linalg.norm(plane.coefficients)
        is_ahead = is_plane_ahead(plane.coefficients, target.down)
        return Plane(plane.coefficients, plane.covariance + drift**2 * np.eye(3)) if is_ahead else None


@dataclass(frozen=True)
class StandoffWindow:
    observations: tuple[PlaneObservation, ...]  # Oldest first. The last is the frame's own.

    @cached_property
    def standoff(self) -> Standoff | None:
        """The fusion of the planes that agree, if those are from most of the window's frames."""
        newest = self.observations[-1]
        if np.isnan(newest.depth_samples).all():
            return None
        planes = [plane for one in reversed(self.observations) if (plane := one.propagate_plane(newest))]
        consensus = _select_consensus(planes) if planes else []
        if 2 * len(consensus) <= len(self.observations):
            return None
        # Covariance intersection: successive fits share their landmarks, so their errors are not independent.
        coefficients = np.array([plane.coefficients for plane in consensus])
        informations = np.linalg.inv([plane.covariance for plane in consensus])
        covariance = np.linalg.inv(informations.mean(axis=0))
        mean = covariance @ np.einsum("nij,nj->i", informations, coefficients) / len(consensus)
        covariance += (coefficients - mean).T @ (coefficients - mean) / len(consensus)
        covariance += CONFIG.min_angle_sigma**2 * (mean @ mean * np.eye(3) - np.outer(mean, mean))
        if not newest.is_calibrated:  # The lateral coefficients are proportional to the focal length.
            focal_error = ASSUMED_FOCAL_SIGMA * mean * (1, 1, 0)
            covariance += np.outer(focal_error, focal_error)
        return Standoff.from_plane(Plane(mean, covariance), newest.scale_error)


class StandoffTracker:
    """Retains the recent frames of one camera."""

    def __init__(self) -> None:
        self._history: list[PlaneObservation] = []

    def add_frame(
        self, depth: "DepthEstimate", stamp: float | None, down: Array | None, is_calibrated: bool
    ) -> StandoffWindow:
        """Return the window that ends at this frame. A still has no `stamp`, and is alone in its window.

        `down` is gravity's unit vector in the optical frame. If it is None, the camera is assumed to be level.
        """
        observation = PlaneObservation(depth, stamp or 0.0, down, is_calibrated)
        if stamp is None:
            self._history = []
            return StandoffWindow((observation,))
        self._history = [one for one in self._history if 0 < stamp - one.stamp <= CONFIG.window_s]
        window = StandoffWindow((*self._history, observation))
        if not self._history or stamp - self._history[-1].stamp >= CONFIG.min_interval_s:
            self._history.append(observation)
        return window


def _select_consensus(planes: list[Plane]) -> list[Plane]:
    """Return the largest set of `planes` that agree with one of them. A tie goes to the earliest in the list."""
    coefficients = np.array([plane.coefficients for plane in planes])
    covariances = np.array([plane.covariance for plane in planes])
    differences = coefficients[:, None] - coefficients
    informations = np.linalg.inv(covariances[:, None] + covariances)
    agrees = np.einsum("abi,abij,abj->ab", differences, informations, differences) < CONFIG.max_squared_distance
    agrees &= np.linalg.norm(differences, axis=2) < CONFIG.max_difference * np.linalg.norm(coefficients, axis=1)
    return [planes[index] for index in np.flatnonzero(agrees[agrees.sum(axis=1).argmax()])]
