"""The camera's recent poses, against which motion sensors are compared to measure the scale.

In poor images a sideways translation and a rotation look alike. The motion of the landmarks' centroid relative to the
camera is well observed even then, so it is stored too.
"""

import math
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, interpolate_rows

HISTORY_S = 16.0
MAX_POSES = 1000


class TrajectorySegment(NamedTuple):
    """The trajectory at N stamps."""

    poses: Array  # N x 4 x 4 world-from-camera.
    centroids: Array  # N x 3 of the landmarks, in the camera's frame.
    drift_variances: Array  # Of the log scale, from each stamp to the window's start. Later drift is adjusted.

    @property
    def positions(self) -> Array:
        return self.poses[:, :3, 3]

    @property
    def drift_sigma(self) -> float:
        """Of the mean log scale along it, against the current one."""
        return math.sqrt(self.drift_variances.mean())


class Trajectory:
    """The frames since tracking last started."""

    def __init__(self) -> None:
        self.stamps = np.empty(0)
        self.poses = np.empty((0, 4, 4))
        self.window_start = 0.0  # The oldest keyframe's stamp. Later poses are still being adjusted.
        self.length_sigma = 1.0  # Of the log of those poses' extent, relative to the scene's depth.
        self._centroids = np.empty((0, 3))
        self._drift_variances = np.empty(0)

    def append(self, stamp: float, pose: Array, centroid: Array, drift_variance: float) -> None:
        """`drift_variance` is that of the log scale since the previous frame."""
        first = find_history_start(self.stamps, stamp)
        self.stamps = np.append(self.stamps[first:], stamp)
        self.poses = np.concatenate([self.poses[first:], pose[None]])
        self._centroids = np.concatenate([self._centroids[first:], centroid[None]])
        self._drift_variances = np.append(self._drift_variances[first:] + drift_variance, 0)

    def correct(self, stamps: Array, old_poses: Array, new_poses: Array) -> None:
        """Apply an adjustment of the K keyframes at `stamps`, interpolated between them."""
        corrections = (new_poses @ np.linalg.inv(old_poses)).reshape(-1, 16)
        self.poses = interpolate_rows(self.stamps, stamps, corrections).reshape(-1, 4, 4) @ self.poses
        self.window_start = float(stamps[0])

    def rescale(self, factor: float, origin: Array) -> None:
        """Multiply all distances from `origin` by `factor`."""
        self.poses[:, :3, 3] = scale_about(self.poses[:, :3, 3], factor, origin)
        self._centroids *= factor

    def interpolate(self, stamps: Array) -> TrajectorySegment:
        """Frames are close enough together for their matrices to be interpolated linearly."""
        table = np.column_stack([self.poses.reshape(-1, 16), self._centroids, self._drift_variances])
        rows = interpolate_rows(stamps, self.stamps, table)
        drift_variances = (rows[:, 19] - np.interp(self.window_start, self.stamps, self._drift_variances)).clip(0)
        return TrajectorySegment(rows[:, :16].reshape(-1, 4, 4), rows[:, 16:19], drift_variances)


def compute_length(positions: Array) -> float:
    """Of a straight trajectory at constant speed with the same spread as these N x 3 `positions`."""
    return math.sqrt(12 * positions.var(axis=0).sum())


def find_history_start(stamps: Array, new_stamp: float) -> int:
    """The index of the first of the increasing `stamps` to keep when `new_stamp` is appended."""
    return max(int(np.searchsorted(stamps, new_stamp - HISTORY_S)), len(stamps) + 1 - MAX_POSES)


def scale_about(points: Array, factor: Array | float, origin: Array) -> Array:
    """N x 3 `points`, with their distances from `origin` multiplied by `factor`."""
    return np.asarray(origin + factor * (points - origin))
