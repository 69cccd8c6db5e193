"""Validation of `Pipeline.process` arguments. Each function returns a canonical form, or raises InputError."""

from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array, Size, get_image_size
from ..common.errors import InputError
from ..common.image_utils import check_image_size, resize_nearest
from ..geometry.calibration import Calibration, check_centred
from ..geometry.calibration_file import read_calibration
from ..geometry.camera import Camera, rescale_pixels
from ..geometry.stereo_camera import StereoCamera, split_views
from ..settings import ASSUMED_FIELD_OF_VIEW, SharedSettings
from .mask import SceneMask
from .units import MAX_VISIBLE_RANGE_M, check_depth_units, check_prior_grid, exceeds_visible_range

MAX_PRIOR_COUNT = 5_000_000
MIN_PRIOR_DEPTH_M = 1e-3
MAX_PRIOR_RELATIVE_SIGMA = 10  # A prior with a larger sigma / z is uninformative.
MAX_ROTATION_ERROR = 0.01  # The maximum absolute element of R R^T - I, for a pose's rotation R.

PathName: TypeAlias = str | PathLike[str]
# A `Camera`, a 3 x 3 K, a calibration's path, or the two paths of a stereo pair's calibration.
CameraLike: TypeAlias = Camera | ArrayLike | PathName | tuple[PathName, PathName]


class RightView(NamedTuple):
    """The other image of a stereo pair."""

    rgb: Array  # As `CameraFrame.rgb`, of any resolution.
    stereo: StereoCamera  # At the left image's size.


@dataclass(frozen=True)
class CameraFrame:
    """A validated image with its intrinsics and mask: the input of depth estimation and restoration."""

    rgb: Array  # H x W x 3, uint8 or uint16.
    camera: Camera  # At the image's size.
    scene_mask: SceneMask
    stamp: float | None  # Seconds. None for a still.
    is_calibrated: bool = True
    right: RightView | None = None

    @classmethod
    def from_image(
        cls,
        rgb: Array,
        camera: CameraLike | None,
        stamp: float | None,
        settings: SharedSettings,
        mask: Array | None = None,
        right: Array | None = None,
    ) -> "CameraFrame":
        """`rgb` and `right` are from `validate_image`. See `validate_camera` for `camera`, and `SceneMask` for `mask`.

        With a stereo `camera` and no `right`, `rgb` may have both views. The frame is then its left view.
        """
        if right is None and isinstance(camera, StereoCamera):
            rgb, right = split_views(rgb, camera.size)
        elif right is None and (calibration := _load_calibration(camera)):
            rgb, right = calibration.split_views(rgb)
        intrinsics = validate_camera(camera, get_image_size(rgb), settings.field_of_view)
        right_view = None if right is None else validate_right_view(right, intrinsics)
        intrinsics = intrinsics.left if isinstance(intrinsics, StereoCamera) else intrinsics
        scene_mask = SceneMask(rgb, settings.linear_input, settings.mask, mask)
        return cls(rgb, intrinsics, scene_mask, stamp, camera is not None, right_view)

    @property
    def size(self) -> Size:
        return self.camera.size


def validate_right_view(right: Array, camera: Camera | None) -> RightView:
    """Raise InputError unless `camera` is a stereo pair whose right camera fits the image `right`."""
    if not isinstance(camera, StereoCamera):
        raise InputError(
            "a right image needs a stereo calibration, with both cameras and their relative pose: "
            "OpenCV's M1, D1, M2, D2, R and T, a Kalibr camera chain, or ROS's left and right files or topics"
        )
    camera.check_extrinsics()
    camera.right.fit_to_image(get_image_size(right), "the right camera's calibration")
    return RightView(right, camera)


def validate_image(rgb: ArrayLike, name: str = "rgb") -> Array:
    """Return `rgb` as a contiguous H x W x 3 array. A monochrome H x W image is replicated to three channels."""
    image = np.asarray(rgb)
    if image.dtype not in (np.uint8, np.uint16) or image.ndim < 2 or image.shape[2:] not in ((), (3,)):
        raise InputError(f"{name} must be H x W x 3 uint8 or uint16, not {image.shape} {image.dtype}")
    check_image_size(*get_image_size(image))
    return np.dstack([image] * 3) if image.ndim == 2 else np.ascontiguousarray(image)


def validate_camera(camera: CameraLike | None, size: Size, field_of_view: float = ASSUMED_FIELD_OF_VIEW) -> Camera:
    """Return intrinsics for `size` from `camera`, or else from `field_of_view` in degrees."""
    if camera is None:
        return Camera.from_field_of_view(field_of_view, size)
    if isinstance(camera, Camera):
        return camera.fit_to_image(size)
    if calibration := _load_calibration(camera):
        return calibration.get_camera(size)
    intrinsics = Camera.from_matrix(np.asarray(camera), size)
    check_centred(intrinsics, "the camera matrix", "pass a Camera, which states its own size")
    return intrinsics


def _load_calibration(camera: object) -> Calibration | None:
    """Return the calibration if `camera` is one or two paths. It is parsed again only if a file has changed."""
    names: Any = camera if isinstance(camera, tuple | list) and len(camera) == 2 else [camera]
    if not all(isinstance(name, str | PathLike) for name in names):
        return None
    paths = tuple(Path(name).expanduser().absolute() for name in names)
    return _read_cached_calibration(paths, tuple(map(_get_file_version, paths)))


def _get_file_version(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise InputError(f"camera: cannot read the calibration file {path}: {error}") from error
    return status.st_mtime_ns, status.st_size


@lru_cache(maxsize=8)
def _read_cached_calibration(paths: tuple[Path, ...], file_versions: object) -> Calibration:
    """`file_versions` is only part of the cache key."""
    return read_calibration(*paths)


def validate_priors(priors: ArrayLike | None, size: Size, priors_size: Size | None = None) -> Array:
    """Return N x 4 rows: u and v in pixels of `size`, z in metres, and sigma in metres or NaN.

    `priors` is N x 3 or N x 4. `priors_size` is the size of the image that its u and v refer to; if it is None,
    they are checked against `size`. Rows with an invalid z or sigma, outside the image or out of range are dropped.
    """
    table = np.asarray([] if priors is None else priors, float)
    if not table.size:
        return np.empty((0, 4))
    if table.ndim != 2 or table.shape[1] not in (3, 4) or len(table) > MAX_PRIOR_COUNT:
        raise InputError(
            f"priors must be at most {MAX_PRIOR_COUNT} rows of u, v, z and optionally sigma, not {table.shape}"
        )
    if table.shape[1] == 3:
        table = np.column_stack([table, np.full(len(table), np.nan)])
    table = table[np.isfinite(table[:, :3]).all(axis=1) & (table[:, 2] > MIN_PRIOR_DEPTH_M)]
    z = table[:, 2]
    sigma = table[:, 3]
    if exceeds_visible_range(z):
        raise InputError(
            f"priors: median z is {np.median(z):g}, and the maximum is {MAX_VISIBLE_RANGE_M:g} m; "
            "expected metres, not millimetres"
        )
    if priors_size is None:
        check_prior_grid(table[:, :2], size, "the priors", "priors_size")
    elif np.shape(priors_size) != (2,) or not min(priors_size) >= 1:
        raise InputError(f"priors_size must be a width and a height in pixels, not {priors_size}")
    elif tuple(priors_size) != size:
        table[:, :2] = rescale_pixels(table[:, :2], priors_size, size)
    # Allow half a pixel more, for callers whose origin is a pixel's corner.
    is_inside = ((table[:, :2] >= -1) & (table[:, :2] <= size)).all(axis=1)
    return np.asarray(
        table[is_inside & (z <= MAX_VISIBLE_RANGE_M) & ~(sigma < 0) & ~(sigma > MAX_PRIOR_RELATIVE_SIGMA * z)]
    )


def validate_pose(pose: ArrayLike) -> Array:
    """Return `pose` as a 4 x 4 float rigid transform."""
    matrix = np.asarray(pose, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        non_finite_count = np.count_nonzero(~np.isfinite(matrix))
        raise InputError(f"pose must be 4 x 4 and finite, not {matrix.shape} with {non_finite_count} non-finite values")
    orthonormality_error = np.abs(matrix[:3, :3] @ matrix[:3, :3].T - np.eye(3)).max()
    if orthonormality_error > MAX_ROTATION_ERROR or np.abs(matrix[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise InputError(
            f"pose must have an orthonormal rotation and a last row of 0, 0, 0, 1, not {matrix.round(3).tolist()}"
        )
    return matrix


def validate_orientation(orientation: ArrayLike) -> Array:
    """Return `orientation` as a 3 x 3 float rotation matrix."""
    matrix = np.asarray(orientation, float)
    if matrix.shape != (3, 3):
        raise InputError(f"orientation must be a 3 x 3 rotation matrix, not an array of shape {matrix.shape}")
    if not (np.abs(matrix @ matrix.T - np.eye(3)).max() <= MAX_ROTATION_ERROR and np.linalg.det(matrix) > 0):
        raise InputError(f"orientation must be orthonormal with determinant 1, not {matrix.round(3).tolist()}")
    return matrix


def validate_length(name: str, value: float, min_value: float = -np.inf) -> float:
    """Return `value`, the argument `name` in metres, as a finite float of at least `min_value`."""
    if np.ndim(value) or not min_value <= value < np.inf or value == -np.inf:
        raise InputError(f"{name} must be one finite number of metres{', 0 or more' * (min_value == 0)}, not {value}")
    return float(value)


def validate_gravity(gravity: ArrayLike | None) -> Array | None:
    """Return `gravity`, a 3-vector in the optical frame, normalised to unit length."""
    if gravity is None:
        return None
    down = np.asarray(gravity, float)
    if down.shape != (3,) or not 0 < np.linalg.norm(down) < np.inf:
        raise InputError(f"gravity must be 3 finite numbers, the direction of down in the camera's frame, not {down}")
    return np.asarray(down / np.linalg.norm(down))


def validate_depth(depth: ArrayLike, size: Size) -> Array:
    """Return `depth`, a map of z in metres of any size, as float32 resized to `size`."""
    depth_map = validate_float_map("depth", depth)
    check_depth_units(depth_map, "the depth")
    return resize_nearest(depth_map, size)


def validate_float_map(name: str, values: ArrayLike) -> Array:
    """Return `values`, the H x W argument `name` in metres, as contiguous float32."""
    array = np.asarray(values)
    if array.ndim != 2 or array.dtype.kind != "f" or not array.size:
        raise InputError(f"{name} must be H x W floats in metres, not {array.shape} {array.dtype}")
    return np.ascontiguousarray(array, np.float32)
