"""Rigid transforms as 4 x 4 matrices. `a_from_b` maps points in frame b to frame a, and is b's pose in a.

SciPy's `Rotation` is not used: it is slower on single rotations, slow to import, and absent from the light install.
"""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array

# A body frame has x forward and z up. An optical frame has z forward and y down (REP 103).
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def from_euler_angles(yaw: ArrayLike, pitch: ArrayLike = 0.0, roll: ArrayLike = 0.0) -> Array:
    """Return the ... x 3 x 3 rotations Rz(`yaw`) Ry(`pitch`) Rx(`roll`). The angles are in radians, and broadcast."""
    return np.asarray(_make_axis_rotation(2, yaw) @ _make_axis_rotation(1, pitch) @ _make_axis_rotation(0, roll))


def _make_axis_rotation(axis: int, angle: ArrayLike) -> Array:
    matrix = np.zeros((*np.shape(angle), 3, 3))
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    matrix[..., axis, axis] = 1
    matrix[..., first, first] = matrix[..., second, second] = np.cos(angle)
    matrix[..., second, first] = np.sin(angle)
    matrix[..., first, second] = -np.sin(angle)
    return matrix


def to_roll_pitch_yaw(rotation: Array) -> tuple[float, float, float]:
    """Return the Euler angles of a 3 x 3 `rotation` in radians, in the convention of `from_euler_angles`."""
    (xx, _, _), (yx, _, _), (zx, zy, zz) = rotation.tolist()
    return math.atan2(zy, zz), math.atan2(-zx, math.hypot(zy, zz)), math.atan2(yx, xx)


def compute_rotation_angle(rotation: Array) -> float:
    """Return the angle of a 3 x 3 `rotation` in radians, from 0 to pi."""
    return math.acos(min(max((np.trace(rotation) - 1) / 2, -1), 1))


def solve_procrustes(cross_covariance: Array) -> Array:
    """Return the rotations R that minimise the sum of |a - R b|^2 (the Kabsch algorithm).

    `cross_covariance` is ... x 3 x 3: the sum of the outer products a b^T.
    """
    left, _, right = np.linalg.svd(cross_covariance)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return np.asarray(left @ right)


def make_transform(rotation: Array, translation: ArrayLike) -> Array:
    """Return the 4 x 4 transform that applies a 3 x 3 `rotation`, then a 3-vector `translation`."""
    matrix = np.eye(4)
    matrix[:3, :3] = rotation
    matrix[:3, 3] = translation
    return matrix


def from_mount(mount: tuple[float, ...]) -> Array:
    """Return the 4 x 4 parent-from-sensor transform of `mount`: x, y, z in metres and roll, pitch, yaw in radians."""
    x, y, z, roll, pitch, yaw = mount
    return make_transform(from_euler_angles(yaw, pitch, roll), (x, y, z))


def from_quaternion(xyzw: Array) -> Array:
    """Return the 3 x 3 rotation of the unit quaternion `xyzw`."""
    x, y, z, w = xyzw.tolist()
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.asarray(np.eye(3) + 2 * w * skew + 2 * skew @ skew)


def to_quaternion(rotation: Array) -> Array:
    """Return the unit quaternion (x, y, z, w) of a 3 x 3 `rotation`."""
    rotation_vector = cv2.Rodrigues(rotation)[0].ravel()
    angle = np.linalg.norm(rotation_vector)
    return np.asarray(np.r_[rotation_vector / 2 * np.sinc(angle / (2 * np.pi)), np.cos(angle / 2)])


def interpolate_pose(start: Array, end: Array, fraction: float) -> Array:
    """Interpolate 4 x 4 poses: slerp in rotation and linear in translation. A `fraction` above 1 extrapolates."""
    rotation_vector = cv2.Rodrigues(start[:3, :3].T @ end[:3, :3])[0]
    rotation = start[:3, :3] @ cv2.Rodrigues(fraction * rotation_vector)[0]
    return make_transform(rotation, start[:3, 3] + fraction * (end[:3, 3] - start[:3, 3]))


def transform_points(transform: Array, points: Array) -> Array:
    """Apply a 4 x 4 `transform` to N x 3 `points`."""
    return np.asarray(cv2.transform(points[None], transform[:3])[0] if len(points) else points)


def accumulate_body_motion(poses: Array) -> Array:
    """Integrate the body-frame increments between N x 4 x 4 world-from-body `poses`.

    Return N x 6 cumulative sums: rotation vectors in radians, then translations in the unit of `poses`.
    For two sensors on one vehicle, the results differ by a fixed rotation, whatever their world frames are.
    """
    previous = poses[:-1, :3, :3]
    current = poses[1:, :3, :3]
    relative = previous.swapaxes(1, 2) @ current
    axis_sine = (relative - relative.swapaxes(1, 2))[:, (2, 0, 1), (1, 2, 0)] / 2
    angle = np.arctan2(np.linalg.norm(axis_sine, axis=1), (np.trace(relative, axis1=1, axis2=2) - 1) / 2)
    rotation_vectors = axis_sine / np.sinc(angle / np.pi).clip(1e-6)[:, None]
    translations = np.einsum("nij,ni->nj", previous + current, np.diff(poses[:, :3, 3], axis=0)) / 2
    return np.cumsum(np.concatenate([np.zeros((1, 6)), np.hstack([rotation_vectors, translations])]), axis=0)


def compute_level_axes(down: Array) -> Array:
    """3 x 3 columns of forward, right and down in a camera's frame, from the unit vector `down` there.

    Forward is the camera's heading or, if it looks vertically, the top of its image.
    """
    forward = np.array([0, 0, 1.0]) if abs(down[2]) < 0.99 else np.array([0, -down[2], 0])
    right = np.cross(down, forward) / np.linalg.norm(np.cross(down, forward))
    return np.column_stack([np.cross(right, down), right, down])
