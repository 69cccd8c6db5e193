"""Camera intrinsics. The optical frame has x right, y down and z forward. Pixel centres have integer coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array, Size, has_same_aspect_ratio
from ..common.errors import InputError

COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
MIRROR_NEGATED_INDICES = (3, 8, 9, 13)  # Of p2, s1, s2 and tau_y, which a horizontal flip negates.
RELATIVE_FOCAL_RANGE = (0.01, 1e4)  # Focal length divided by the image side.
ASSUMED_FOCAL_SIGMA = 0.25  # Of the log focal length without a calibration: fields of view of 57 to 84 degrees.
MAX_SKEW = 0.01  # As a fraction of the focal length. A smaller skew is ignored.
MAX_SLOPE = 20.0  # The maximum |x / z| and |y / z| of a ray: 87 degrees from the optical axis.
MAX_FLAT_PORT_ANGLE = math.radians(64)  # In air. Beyond it, the distorted angle exceeds OpenCV's limit of pi / 2.


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, for images of `width` x `height`. `model` and `distortion` follow ROS's CameraInfo."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    model: str = "plumb_bob"

    def __post_init__(self) -> None:
        object.__setattr__(self, "distortion", tuple(map(float, self.distortion)))
        numbers = (self.fx, self.fy, self.cx, self.cy, *self.distortion)
        if not all(map(math.isfinite, numbers)) or min(self.fx, self.fy, self.width, self.height) <= 0:
            raise InputError(f"camera parameters must be finite, with positive width, height, fx and fy: {self}")
        for focal, centre, side in ((self.fx, self.cx, self.width), (self.fy, self.cy, self.height)):
            is_focal_plausible = RELATIVE_FOCAL_RANGE[0] < focal / side < RELATIVE_FOCAL_RANGE[1]
            if not is_focal_plausible or abs(centre + 0.5 - side / 2) > MAX_SLOPE * focal:
                raise InputError(
                    f"implausible focal length or principal point; expected fx, fy, cx, cy in pixels: {self}"
                )
        if self.model not in COEFFICIENT_COUNTS:
            raise InputError(f"unknown distortion model {self.model!r}: expected {', '.join(COEFFICIENT_COUNTS)}")
        if self.distortion and len(self.distortion) not in COEFFICIENT_COUNTS[self.model]:
            expected = " or ".join(map(str, COEFFICIENT_COUNTS[self.model]))
            raise InputError(
                f"{self.model} distortion cannot have {len(self.distortion)} coefficients: expected {expected}"
            )

    @classmethod
    def from_matrix(cls, k: ArrayLike, size: Size, distortion: ArrayLike = (), model: str = "plumb_bob") -> Camera:
        """`k` is the 3 x 3 camera matrix in pixels, or its nine values in row-major order. `size` is the image's."""
        flat = np.asarray(k, float).ravel().tolist()
        if len(flat) != 9:
            raise InputError(f"a camera matrix is 3 x 3, not of shape {np.shape(k)}")
        fx, skew, cx, lower_left, fy, cy, *last_row = flat
        if abs(skew) > MAX_SKEW * abs(fx) or lower_left or last_row not in ([0, 0, 1], [0, 0, 0]):
            raise InputError(f"a camera matrix is [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], not {flat}")
        return cls(*size, fx, fy, cx, cy, tuple(np.ravel(distortion)), model)

    @classmethod
    def from_field_of_view(cls, degrees: float, size: Size) -> Camera:
        """Return a centred pinhole camera with a field of view of `degrees` along the longer side of `size`."""
        focal = max(size) / 2 / math.tan(math.radians(degrees) / 2)
        return cls(*size, focal, focal, (size[0] - 1) / 2, (size[1] - 1) / 2)

    def apply_flat_port(self, refractive_index: float) -> Camera:
        """Return this centred pinhole camera behind a thin flat port, in water of `refractive_index`.

        Snell's law gives image radius / focal length = tan(asin(refractive_index * sin(water_angle))). It is fitted
        with the equidistant model, whose inversion in OpenCV converges for such pincushion distortion. A fourth
        coefficient prevents that. The error is under 0.25 degrees while the corner is within MAX_FLAT_PORT_ANGLE.
        """
        air_angles = np.linspace(0, self.corner_angle, 64)
        water_angles = np.arcsin(np.sin(air_angles) / refractive_index)
        residuals = np.tan(air_angles) / refractive_index - water_angles
        coefficients = np.linalg.lstsq(water_angles[:, None] ** np.array([3, 5, 7]), residuals, rcond=None)[0]
        return replace(
            self,
            fx=refractive_index * self.fx,
            fy=refractive_index * self.fy,
            distortion=(*coefficients, 0.0),
            model="equidistant",
        )

    @property
    def corner_angle(self) -> float:
        """Radians between the optical axis and the ray through the image's top left corner."""
        return math.atan(math.hypot(*self.rays(np.array([[-0.5, -0.5]]))[0, :2]))

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def resize(self, size: Size) -> Camera:
        """Return the intrinsics of the image resampled to `size`."""
        return self if size == self.size else _resize_camera(self, *size)

    def fit_to_image(self, size: Size, source: str = "the calibration") -> Camera:
        """Resize to `size`. Raise InputError, which names `source`, if a crop or rotation changed the aspect ratio."""
        if not has_same_aspect_ratio(self.size, size):
            raise InputError(
                f"{source} does not fit the image: it is for {self.width}x{self.height}, and "
                f"{size[0]}x{size[1]} has a different aspect ratio; calibrate in the mode that the camera is used in"
            )
        return self.resize(size)

    def crop(self, left: int, top: int, size: Size) -> Camera:
        """Return the intrinsics of the region of `size` whose top left pixel is (`left`, `top`)."""
        return replace(self, width=size[0], height=size[1], cx=self.cx - left, cy=self.cy - top)

    def flip_horizontally(self) -> Camera:
        """Return the intrinsics of the image flipped left to right."""
        negated_indices = () if self.model == "equidistant" else MIRROR_NEGATED_INDICES
        distortion = tuple(-value if index in negated_indices else value for index, value in enumerate(self.distortion))
        return replace(self, cx=self.width - 1 - self.cx, distortion=distortion)

    def rotate_90(self) -> Camera:
        """Return the intrinsics of the image rotated 90 degrees anticlockwise, without thin-prism and tilt terms."""
        distortion = self.distortion[:8]
        if self.model != "equidistant" and distortion:
            distortion = (*distortion[:2], -distortion[3], distortion[2], *distortion[4:])
        return Camera(
            self.height, self.width, self.fy, self.fx, self.cy, self.width - 1 - self.cx, distortion, self.model
        )

    def rays(self, pixels: Array) -> Array:
        """Unproject N x 2 `pixels` (u, v) to N x 3 rays in the optical frame with z = 1, so ray * z is the point."""
        points = np.array(pixels, float).reshape(-1, 1, 2)
        if not len(points) or self.is_pinhole:
            normalised = (points - (self.cx, self.cy)) / (self.fx, self.fy)
        elif self.model == "equidistant":
            normalised = cv2.fisheye.undistortPoints(points, self.matrix, self._coefficients)
        else:
            normalised = cv2.undistortPoints(points, self.matrix, self._coefficients)
        # Corners can lie outside a fisheye's circle, or where a distortion polynomial has no inverse.
        normalised = np.fmax(np.fmin(normalised, MAX_SLOPE), -MAX_SLOPE)
        return np.column_stack([normalised.reshape(-1, 2), np.ones(len(points))])

    def project(self, points: Array) -> tuple[Array, Array]:
        """Project N x 3 `points` in the optical frame. Return N x 2 pixels (u, v), and N booleans: is in the image."""
        with np.errstate(all="ignore"):
            normalised = points[:, :2] / points[:, 2:]
        # Distortion polynomials map points far outside the field of view back into the image, so exclude those first.
        visible_mask = (points[:, 2] > 0) & (np.abs(normalised) <= _get_view_bounds(self)).all(axis=1)
        pixels = np.full(normalised.shape, -1.0)
        if self.is_pinhole:
            pixels[visible_mask] = normalised[visible_mask] * (self.fx, self.fy) + (self.cx, self.cy)
        elif visible_mask.any():
            project = cv2.fisheye.projectPoints if self.model == "equidistant" else cv2.projectPoints
            visible_points = points[visible_mask, None].astype(float)
            zero = np.zeros((3, 1))  # The rotation and the translation.
            projected = project(visible_points, zero, zero, self.matrix, self._coefficients)[0]
            pixels[visible_mask] = projected.reshape(-1, 2)
        return pixels, visible_mask & self.contains(pixels)

    def compute_distortion_map(self, pinhole: Camera | None = None) -> Array:
        """Return the H x W x 2 map from each undistorted pixel to its (u, v) in the distorted image.

        The undistorted image has the matrix and size of `pinhole`, or else of this camera.
        """
        target = pinhole or self
        make_map = cv2.fisheye.initUndistortRectifyMap if self.model == "equidistant" else cv2.initUndistortRectifyMap
        return np.dstack(make_map(self.matrix, self._coefficients, np.eye(3), target.matrix, target.size, cv2.CV_32FC1))

    def contains(self, pixels: Array) -> Array:
        """Whether each of N x 2 `pixels` (u, v) is in the image."""
        return np.asarray(((pixels >= -0.5) & (pixels <= np.subtract(self.size, 0.5))).all(axis=1))

    @property
    def is_pinhole(self) -> bool:
        return self.model != "equidistant" and not any(self.distortion)

    @property
    def _coefficients(self) -> Array:
        return np.array(self.distortion or (0.0,) * 4)


@lru_cache(maxsize=64)
def _resize_camera(camera: Camera, width: int, height: int) -> Camera:
    fx = camera.fx * (width / camera.width)
    fy = camera.fy * (height / camera.height)
    cx, cy = rescale_pixels(np.array([camera.cx, camera.cy]), camera.size, (width, height)).tolist()
    return replace(camera, width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)


def rescale_pixels(pixels: Array, source_size: Size, target_size: Size) -> Array:
    """Map ... x 2 `pixels` (u, v) from an image of `source_size` to that image resampled to `target_size`."""
    return np.asarray((pixels + 0.5) * np.divide(target_size, source_size) - 0.5)


def compute_nearest_indices(pixels: Array, source_size: Size, target_size: Size) -> tuple[Array, Array]:
    """Return the nearest (rows, columns) in an array of `target_size` to N x 2 `pixels` (u, v) of `source_size`."""
    u, v = np.rint(rescale_pixels(pixels, source_size, target_size)).clip(0, np.subtract(target_size, 1)).astype(int).T
    return v, u


def make_pixel_grid(size: Size) -> Array:
    """Return the (H * W) x 2 coordinates (u, v) of all pixels of an image of `size`, in row-major order."""
    return np.indices(size[::-1])[::-1].reshape(2, -1).T


@lru_cache(maxsize=16)
def get_ray_grid(camera: Camera) -> Array:
    """Return each pixel's ray in the optical frame, with z = 1: H x W x 3 float32, cached and read-only."""
    rays = np.ascontiguousarray(camera.rays(make_pixel_grid(camera.size)), np.float32)
    rays = rays.reshape(camera.height, camera.width, 3)
    rays.setflags(write=False)
    return rays


@lru_cache(maxsize=8)
def get_ray_lengths(camera: Camera) -> Array:
    """Return each pixel's ratio of range to z: H x W float32. The array is cached, so do not modify it."""
    coarse = camera.resize((min(camera.width, 320), min(camera.height, 240)))
    return cv2.resize(np.linalg.norm(get_ray_grid(coarse), axis=2), camera.size)


def undistort_image(image: Array, camera: Camera, is_depth: bool = False) -> Array:
    """Remove `camera`'s distortion from `image`, which has its size. Unmapped pixels are 0, or NaN if `is_depth`."""
    if camera.is_pinhole:
        return image
    interpolation = cv2.INTER_NEAREST if is_depth else cv2.INTER_LINEAR
    border_value = math.nan if is_depth else 0
    return np.asarray(cv2.remap(image, _get_distortion_map(camera), None, interpolation, borderValue=border_value))


_get_distortion_map = lru_cache(maxsize=2)(Camera.compute_distortion_map)


@lru_cache(maxsize=8)
def _get_view_bounds(camera: Camera) -> Array:
    """Return the maximum |x / z| and |y / z| in `camera`'s field of view, plus a 10 % margin."""
    return np.asarray(1.1 * np.abs(get_ray_grid(camera.resize((32, 32)))[..., :2]).max(axis=(0, 1)))
