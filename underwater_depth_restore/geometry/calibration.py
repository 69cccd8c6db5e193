"""ROS-style calibrations, from files or CameraInfo, and their conversion to a `Camera` for an image size."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array, Size
from ..common.errors import InputError
from .camera import Camera
from .stereo_camera import RectifiedPose, StereoCamera, split_views

MODEL_NAMES = {
    "": "plumb_bob",
    "none": "plumb_bob",
    "radial": "plumb_bob",
    "radtan": "plumb_bob",
    "radial-tangential": "plumb_bob",
    "equi": "equidistant",
    "fisheye": "equidistant",
}
# Limits on the principal point's offset from the image centre, as a fraction of the side: on either axis, and on both.
# A matrix for twice or half the size has an offset of 0.5 or 0.25. One for an image rotated by 90 degrees has 0.125.
MAX_OFF_CENTRE = 0.22
MAX_OFF_CENTRE_ON_BOTH = 0.12


@dataclass(frozen=True)
class Calibration:
    source: str  # Its name in error messages.
    raw: Camera
    rectified: Camera | None = None  # From P, if that is known.
    has_size: bool = True  # False if the file has no image size, so the cameras' sizes are placeholders.
    pose: RectifiedPose = field(default=RectifiedPose(), compare=False)
    right: "Calibration | None" = None  # The other camera, if this is the left one of a stereo pair.

    def get_camera(self, size: Size, rectified: bool = False) -> Camera:
        """Return the intrinsics of raw or `rectified` images of `size`. Raise InputError if they do not match.

        For a stereo pair, the result is a `StereoCamera`.
        """
        camera = self._get_intrinsics(size, rectified)
        if self.right is None:
            return camera
        right = self.right._get_intrinsics(self.right.raw.size if self.right.has_size else size, rectified)
        extrinsics = self.pose.compute_extrinsics(self.right.pose, rectified and self.rectified is not None)
        return StereoCamera.from_cameras(camera, right, *extrinsics)

    def split_views(self, image: Array) -> tuple[Array, Array | None]:
        """As `stereo_camera.split_views`. Only a stereo pair's `image` can have two views."""
        return split_views(image, self.raw.size) if self.right else (image, None)

    def _get_intrinsics(self, size: Size, rectified: bool) -> Camera:
        camera = self.rectified if rectified else self.raw
        if camera is None and self.raw.is_pinhole:
            camera = self.raw
        if camera is None:
            raise InputError(f"{self.source} has no projection matrix P, which rectified images need")
        if not self.has_size:
            camera = replace(camera, width=size[0], height=size[1])
            check_centred(camera, self.source, "add its width and height")
        return camera.fit_to_image(size, self.source)


def make_camera(k: ArrayLike, size: Size, distortion: ArrayLike = (), model: str = "") -> Camera:
    """Call `Camera.from_matrix`, accepting `model` aliases and zero-padded `distortion` from calibration tools."""
    name = model.strip().lower()
    name = MODEL_NAMES.get(name, name)
    coefficients = np.ravel(distortion).astype(float)
    if name == "equidistant" and not coefficients[4:].any():
        coefficients = coefficients[:4]
    elif name in ("plumb_bob", "rational_polynomial"):
        name = "rational_polynomial" if len(coefficients) >= 8 and coefficients.any() else "plumb_bob"
        coefficients = coefficients if coefficients.any() else coefficients[:0]
    return Camera.from_matrix(k, size, coefficients, name)


def make_rectified_camera(p: ArrayLike, size: Size) -> Camera | None:
    """Return the pinhole camera of the 3 x 4 projection matrix `p`, or None if `p` is empty or zero."""
    return Camera.from_matrix(np.reshape(p, (3, -1))[:, :3], size) if np.any(p) else None


def is_centred(camera: Camera) -> bool:
    offset = np.abs((np.array([camera.cx, camera.cy]) + 0.5) / camera.size - 0.5)
    return bool(offset.max() <= MAX_OFF_CENTRE and offset.min() <= MAX_OFF_CENTRE_ON_BOTH)


def check_centred(camera: Camera, source: str, advice: str) -> None:
    """Raise InputError, with `source` and `advice`, if the principal point implies a different image size."""
    if not is_centred(camera):
        raise InputError(
            f"{source} does not fit the image: its principal point ({camera.cx:.0f}, {camera.cy:.0f}) is far from the "
            f"centre of {camera.width}x{camera.height}, as when the calibration is for another size; {advice}"
        )


def apply_binning(camera: Camera, binning_x: int, binning_y: int) -> Camera:
    """Return the intrinsics after each block of `binning_x` x `binning_y` pixels is combined into one."""
    size = max(camera.width // binning_x, 1), max(camera.height // binning_y, 1)
    return replace(camera, width=size[0] * binning_x, height=size[1] * binning_y).resize(size)
