"""The geometry of a stereo pair."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array, Size, get_image_size
from ..common.errors import InputError
from .camera import Camera

BASELINE_RANGE_M = (0.005, 3.0)
MAX_ROTATION_ERROR = 0.01  # The maximum absolute element of R R^T - I.
MAX_FORWARD_FRACTION = 0.7  # Of the baseline, along the left camera's optical axis.


class RectifiedPose(NamedTuple):
    """A camera's pose in a pair, as in ROS's CameraInfo. Both rectified cameras have one orientation."""

    rotation: Array = np.eye(3)  # R: rectified from raw.
    offset: Array = np.zeros(3)  # Of the pair's origin in the rectified frame, in metres: K^-1 times P's last column.

    @classmethod
    def from_matrices(cls, r: ArrayLike, p: ArrayLike) -> RectifiedPose:
        """`r` has 9 values and `p` has 12. Either may be empty or zero."""
        rotation = np.reshape(r, (3, 3)) if np.any(r) else np.eye(3)
        if np.size(p) != 12 or not np.any(p):
            return cls(rotation)
        projection = np.reshape(p, (3, 4))
        return cls(rotation, np.linalg.lstsq(projection[:, :3], projection[:, 3], rcond=None)[0])

    def compute_extrinsics(self, right: RectifiedPose, rectified: bool) -> tuple[Array, Array]:
        """Return OpenCV's R and T from this left camera to `right`, for raw or `rectified` images."""
        offset = right.offset - self.offset
        return (np.eye(3), offset) if rectified else (right.rotation.T @ self.rotation, right.rotation.T @ offset)


@dataclass(frozen=True)
class StereoCamera(Camera):
    """The left camera of a pair, with the right one's intrinsics and pose. Resizing changes only the left camera."""

    right: Camera = field(kw_only=True)
    extrinsics: tuple[float, ...] = field(kw_only=True)  # The 3 x 4 [R T] of `from_cameras`, in row-major order.

    @classmethod
    def from_cameras(cls, left: Camera, right: Camera, rotation: ArrayLike, translation: ArrayLike) -> StereoCamera:
        """The 3 x 3 `rotation` and the `translation` in metres are OpenCV's R and T: x_right = R x_left + T."""
        if np.size(rotation) != 9 or np.size(translation) != 3:
            raise InputError(
                f"a stereo pair's R and T have 9 and 3 values, not {np.size(rotation)} and {np.size(translation)}"
            )
        extrinsics = np.column_stack([np.reshape(rotation, (3, 3)), np.ravel(translation)]).astype(float)
        intrinsics = [getattr(left, part.name) for part in fields(Camera)]
        return cls(*intrinsics, right=right, extrinsics=tuple(extrinsics.ravel().tolist()))

    @property
    def left(self) -> Camera:
        return Camera(*(getattr(self, part.name) for part in fields(Camera)))

    @property
    def rotation(self) -> Array:
        return np.reshape(self.extrinsics, (3, 4))[:, :3]

    @property
    def translation(self) -> Array:
        return np.reshape(self.extrinsics, (3, 4))[:, 3]

    @property
    def baseline(self) -> Array:
        """The right camera's position in the left camera's frame, in metres."""
        return np.asarray(-self.translation @ self.rotation)

    def check_extrinsics(self) -> None:
        """Raise InputError if the pose cannot be a stereo pair's. The left camera alone does not depend on it."""
        rotation = self.rotation
        if not (np.abs(rotation @ rotation.T - np.eye(3)).max() <= MAX_ROTATION_ERROR and np.linalg.det(rotation) > 0):
            raise InputError(f"the stereo calibration's R is not a rotation matrix: {rotation.round(3).tolist()}")
        length = float(np.linalg.norm(self.baseline))
        if not BASELINE_RANGE_M[0] <= length <= BASELINE_RANGE_M[1]:
            raise InputError(
                f"the stereo calibration's baseline is {length:g}; "
                f"expected metres, from {BASELINE_RANGE_M[0]:g} to {BASELINE_RANGE_M[1]:g}"
            )
        if abs(self.baseline[2]) > MAX_FORWARD_FRACTION * length:
            raise InputError(
                f"the stereo calibration puts one camera in front of the other: T is {self.translation.tolist()}"
            )


def get_view_size(image_size: Size, calibrated_size: Size) -> Size:
    """Return `image_size` or that of its left or upper half, whichever has most nearly `calibrated_size`'s shape."""
    width, height = image_size
    sizes = [image_size, *[(width // 2, height)] * (width % 2 == 0), *[(width, height // 2)] * (height % 2 == 0)]
    return min(sizes, key=lambda size: abs(math.log(size[0] * calibrated_size[1] / (size[1] * calibrated_size[0]))))


def split_views(image: Array, calibrated_size: Size) -> tuple[Array, Array | None]:
    """Return the left and right views of a side-by-side or stacked `image`, or `image` and None if it has one view."""
    width, height = get_view_size(get_image_size(image), calibrated_size)
    if (width, height) == get_image_size(image):
        return image, None
    return np.ascontiguousarray(image[:height, :width]), np.ascontiguousarray(image[-height:, -width:])
