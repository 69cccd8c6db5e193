"""Scale from odometry, by Sim(3) alignment of its positions with the camera's. Its axes and mount do not matter."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..geometry.transforms import solve_procrustes
from ..tracking.motion_prior import OdometryStep
from ..tracking.trajectory import Trajectory, TrajectorySegment, compute_length
from .extrinsics import has_rotations
from .pose_history import PoseHistory
from .types import Scale, ScaleMeasurement


@dataclass(frozen=True)
class OdometryScaleConfig:
    min_window_s: float = 2.0
    min_sigma: float = 0.015  # Even good odometry has this scale error.
    few_samples_sigma: float = 0.6  # Over the square of their count: a few samples fit any trajectory.
    residual_factor: float = 3.0  # The scale's error over the RMS residual's fraction of the length: errors correlate.
    # Of the camera's offset from the point that the odometry follows: without a mount, and with one.
    lever_arm_sigmas_m: tuple[float, float] = (0.15, 0.03)
    unknown_lever_arm_sigma_m: float = 0.4  # With positions only, no mount can have been applied.
    declared_fraction: float = 0.05  # Of a declared position error, that may arise within one window.
    max_consistent_sigma: float = 0.12
    min_inconsistent_sigma: float = 0.25  # From the residuals alone.
    # As a fraction of the scene's depth, to judge inconsistency. A metre by odometry also does.
    min_length: float = 0.1
    max_map_log_scale: float = 0.6  # Of its scale against the map's, for it to predict the camera's motion.
    max_lag_s: float = 0.4  # The same, for its newest sample's age.


CONFIG = OdometryScaleConfig()
SOURCE = "odometry"
MAX_DECLARED_SIGMA_M = 5.0


class _Alignment(NamedTuple):
    scale: Scale
    residual_sigma: float  # The part of its sigma that comes from the two trajectories' different shapes.
    has_moved: bool  # Enough to judge inconsistency.
    stamp: float  # Of the newest sample.


class OdometryScaleEstimator:
    def __init__(self) -> None:
        self.history = PoseHistory()
        self.is_consistent: bool | None = None  # With the camera's motion. None until the camera has moved enough.
        self._is_at_map_scale = False  # It is not if the scale filter rejects it.

    def get_warning(self, is_calibrated: bool) -> str:
        """Wrong intrinsics look like a wrong mount, so a mount is questioned only if `is_calibrated`."""
        sample = self.history.newest
        if sample is None:
            return ""
        if sample.variance >= MAX_DECLARED_SIGMA_M**2:
            return f"odometry declares a position error of {math.sqrt(sample.variance):.0f} m, so it gives no scale"
        if self.is_consistent is False:
            return "odometry does not move as the camera does, so it gives no scale"
        extrinsics = self.history.extrinsics
        is_checked = self.is_consistent and sample.is_mounted and is_calibrated and has_rotations(self.history.poses)
        return extrinsics.get_warning(sample.body_from_camera) if extrinsics and is_checked else ""

    def get_motion(self, start: float, end: float) -> OdometryStep | None:
        """From stamp `start` to `end`. None unless the odometry is consistent, recent and at the map's scale."""
        stamps = self.history.camera_stamps
        lag_s = max(end - stamps[-1], 0) if self.is_consistent and self._is_at_map_scale else math.inf
        if lag_s > CONFIG.max_lag_s or start - lag_s < stamps[0]:
            return None
        before, after = self.history.get_camera_poses(np.array([start, end]) - lag_s)
        return OdometryStep(np.linalg.inv(before) @ after, lag_s < (end - start) / 2)

    def measure_scale(self, trajectory: Trajectory, network_log_scale: float) -> ScaleMeasurement | None:
        """Over the keyframe window. It also updates the extrinsics and `is_consistent`.

        network_log_scale: of the factor from the map's depths to the network's.
        """
        first, last = trajectory.stamps[[0, -1]]
        starts = min(trajectory.window_start, last - CONFIG.min_window_s), last - CONFIG.min_window_s / 2
        # The short window follows a fast drift of the map's scale, and recovers from a glitch in either trajectory.
        alignments = [self._align_window(trajectory, max(start, first)) for start in starts]
        best = min(filter(None, alignments), key=lambda alignment: alignment.scale.sigma, default=None)
        if best is None:
            return None
        self.history.update_extrinsics(trajectory, (best.scale.log_scale, network_log_scale))
        scale = best.scale
        if self.history.extrinsics and not self.is_consistent:
            # That fit trusts the sensor's rotations fully, and the alignment only as far as the adjustment has
            # converged to them. Until the two have agreed, the measurement is half way, and its sigma covers both.
            change, sigma = self.history.extrinsics.scale_change
            scale = Scale(scale.log_scale + change / 2, math.hypot(scale.sigma, sigma, change / 2))
        if scale.sigma < CONFIG.max_consistent_sigma:
            self.is_consistent = True
        elif best.residual_sigma > CONFIG.min_inconsistent_sigma and best.has_moved:
            self.is_consistent = False
        self._is_at_map_scale = abs(scale.log_scale) < CONFIG.max_map_log_scale
        return ScaleMeasurement(SOURCE, scale, best.stamp)

    def _align_window(self, trajectory: Trajectory, start: float) -> _Alignment | None:
        """From stamp `start` to the trajectory's end. None without two samples and some motion."""
        history = self.history
        indices = history.select_samples(start, trajectory.stamps[-1])
        if history.newest is None or len(indices) < 2:
            return None
        segment = trajectory.interpolate(history.camera_stamps[indices])
        poses = history.poses[indices]
        fit = fit_odometry_scale(
            poses, history.variances[indices], history.newest.is_mounted, segment, trajectory.length_sigma
        )
        if fit is None:
            return None
        has_moved = (
            compute_length(segment.positions) > CONFIG.min_length * segment.centroids[-1, 2]
            or compute_length(poses[:, :3, 3]) > 1
        )
        return _Alignment(*fit, has_moved, float(history.stamps[indices[-1]]))


def fit_odometry_scale(
    poses: Array, variances: Array, is_mounted: bool, segment: TrajectorySegment, length_sigma: float
) -> tuple[Scale, float] | None:
    """Return the factor from `segment` to metres, and the part of its sigma from residuals. None without motion.

    poses, variances, is_mounted: those of N `OdometrySample`s, at the stamps of `segment`.
    length_sigma: of the log of `segment`'s extent, relative to the scene's depth.
    """
    length = compute_length(poses[:, :3, 3])
    if min(length, compute_length(segment.positions)) < 1e-6:
        return None
    lever_sigma_m = CONFIG.lever_arm_sigmas_m[is_mounted] if has_rotations(poses) else CONFIG.unknown_lever_arm_sigma_m
    scale, residual_sigma = _align_positions(poses[:, :3, 3], segment, lever_sigma_m)
    declared_variance = np.ptp(variances) + CONFIG.declared_fraction**2 * variances.max()
    sigma = math.hypot(
        scale.sigma,
        length_sigma,
        math.sqrt(declared_variance) / length,
        CONFIG.few_samples_sigma / len(poses) ** 2,
        CONFIG.min_sigma,
    )
    return scale._replace(sigma=sigma), residual_sigma


def _align_positions(positions: Array, segment: TrajectorySegment, lever_sigma_m: float) -> tuple[Scale, float]:
    """The factor from the camera's positions to the odometry's N x 3 `positions`, with a lever arm between the two.

    Returns it, and the sigma of its log by the residuals alone.
    """
    count = len(positions)
    length = compute_length(positions)
    camera_length = compute_length(segment.positions)
    measured = positions - positions.mean(axis=0)
    estimated = (segment.positions - segment.positions.mean(axis=0)) * length / camera_length
    measured = measured @ solve_procrustes(measured.T @ estimated)
    lever_terms = lever_sigma_m * (segment.poses[:, :3, :3] - segment.poses[:, :3, :3].mean(axis=0))
    rotation_terms = np.cross(np.eye(3), estimated[:, None]).swapaxes(1, 2)
    terms = np.dstack([estimated[..., None], rotation_terms, lever_terms]).reshape(-1, 7)
    initial_residuals = residuals = (measured - estimated).ravel()
    for _ in range(2):
        residual_sigma = math.hypot(
            CONFIG.residual_factor * np.linalg.norm(residuals) / math.sqrt(count) / length, 3e-3
        )
        weighted = terms.T * 12 / (count * (residual_sigma * length) ** 2)
        covariance = np.linalg.inv(weighted @ terms + np.diag([1e-6, 1, 1, 1, 1, 1, 1]))
        step = covariance @ weighted @ initial_residuals
        residuals = initial_residuals - terms[:, 1:] @ step[1:]
    # Noise in the camera's positions flattens a least-squares slope, so the ratio of the two lengths is taken.
    log_scale = math.log(compute_length(measured - lever_terms @ step[4:]) / camera_length + 1e-12)
    return Scale(log_scale, math.sqrt(covariance[0, 0])), residual_sigma
