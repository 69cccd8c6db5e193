"""A motion sensor's recent poses, with its rotation and time offset to the camera as estimated from the trajectory."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array, interpolate_rows, subsample_rows
from ..geometry.transforms import accumulate_body_motion, make_transform, solve_procrustes
from ..tracking.motion_prior import MotionPrior
from ..tracking.trajectory import Trajectory, find_history_start
from .extrinsics import Extrinsics, fit_extrinsics, has_rotations
from .measurements import OdometrySample


@dataclass(frozen=True)
class PoseHistoryConfig:
    max_extrapolation_s: float = 0.015  # A keyframe further outside the history has no prior.
    max_sample_distance_s: float = 0.25  # From a keyframe to the nearest sample. Further into a gap, it has no prior.
    min_fit_samples: int = 4
    max_fit_samples: int = 80
    fit_period_s: float = 1.0  # Between fits of the extrinsics, once the trajectory is ten times as long.
    fit_window_s: float = 8.0
    given_mount_sigma: float = 0.05  # This and the next two are in radians.
    fitted_mount_sigma: float = 0.3
    unknown_mount_sigma: float = 1.0


CONFIG = PoseHistoryConfig()


class PoseHistory:
    """An IMU's poses have no translation."""

    def __init__(self) -> None:
        self._clear()

    def _clear(self) -> None:
        self.stamps = np.empty(0)
        self.poses = np.empty((0, 4, 4))  # World-from-camera, by the given mount.
        self.variances = np.empty(0)  # Of position, as declared, in square metres.
        self.newest: OdometrySample | None = None
        self.extrinsics: Extrinsics | None = None
        self._fit_stamp = -math.inf

    def extend(self, samples: Iterable[OdometrySample]) -> None:
        for sample in samples:
            if self.newest and sample.is_mounted != self.newest.is_mounted:
                self._clear()
            if self.newest is None or sample.stamp > self.newest.stamp:
                first = find_history_start(self.stamps, sample.stamp)
                self.stamps = np.append(self.stamps[first:], sample.stamp)
                self.poses = np.concatenate([self.poses[first:], sample.pose[None]])
                self.variances = np.append(self.variances[first:], sample.variance)
                self.newest = sample

    @property
    def camera_stamps(self) -> Array:
        """`stamps` on the camera's clock."""
        return self.stamps - (self.extrinsics.time_offset_s if self.extrinsics else 0.0)

    def select_samples(self, start: float, end: float) -> Array:
        """The indices of evenly spaced samples between these stamps of the camera, with the newest."""
        stamps = self.camera_stamps
        return np.asarray(
            subsample_rows(np.flatnonzero((stamps >= start) & (stamps <= end))[::-1], CONFIG.max_fit_samples)[::-1]
        )

    def get_camera_poses(self, stamps: Array) -> Array:
        """N x 4 x 4 world-from-camera at N `stamps` of the camera, by the estimated extrinsics. The ends are held."""
        poses = interpolate_rows(stamps, self.camera_stamps, self.poses.reshape(-1, 16)).reshape(-1, 4, 4)
        poses[:, :3, :3] = solve_procrustes(poses[:, :3, :3])
        return poses @ make_transform(self.extrinsics.rotation, (0, 0, 0)) if self.extrinsics else poses

    def get_priors(self, stamps: Array) -> list[MotionPrior]:
        """On the motion between K keyframes with these `stamps`, for each part of the pose that varies."""
        if self.newest is None:
            return []
        first, last = self.camera_stamps[[0, -1]]
        is_covered = (stamps > first - CONFIG.max_extrapolation_s) & (stamps < last + CONFIG.max_extrapolation_s)
        is_covered &= np.abs(stamps[:, None] - self.camera_stamps).min(axis=1) < CONFIG.max_sample_distance_s
        if not (is_covered[1:] & is_covered[:-1]).any():
            return []
        steps = np.diff(accumulate_body_motion(self.get_camera_poses(stamps.clip(first, last))), axis=0)
        steps[~(is_covered[1:] & is_covered[:-1])] = np.nan
        if self.extrinsics and self.extrinsics.is_rotated:
            mount_sigma = CONFIG.fitted_mount_sigma
        else:
            mount_sigma = (
                CONFIG.given_mount_sigma if self.newest.is_mounted or self.extrinsics else CONFIG.unknown_mount_sigma
            )
        rotation = [MotionPrior(steps[:, :3], True, mount_sigma)] if has_rotations(self.poses) else []
        translation = [MotionPrior(steps[:, 3:], False, mount_sigma)] if self.poses[:, :3, 3].any() else []
        return rotation + translation

    def update_extrinsics(self, trajectory: Trajectory, log_scales: tuple[float, float] | None) -> None:
        """Fit them again, if that is due. `log_scales` is as for `fit_extrinsics`."""
        start, end = trajectory.stamps[[0, -1]]
        if self.newest is None or end - self._fit_stamp < min(CONFIG.fit_period_s, (end - start) / 10):
            return
        indices = self.select_samples(max(start, end - CONFIG.fit_window_s), end)
        if len(indices) >= CONFIG.min_fit_samples:
            stamps, poses = self.stamps[indices], self.poses[indices]
            self.extrinsics = fit_extrinsics(trajectory, stamps, poses, self.newest.is_mounted, log_scales)
            self._fit_stamp = end
