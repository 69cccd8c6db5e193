"""Decoding, converting and resizing images and depth maps."""

import io
from functools import cache

import cv2
import numpy as np
from PIL import Image

from . import srgb
from .arrays import Array, Size, get_image_size
from .errors import InputError

MAX_PIXELS = 64_000_000


def check_image_size(width: int, height: int) -> None:
    """Raise InputError if the image is empty or has more than MAX_PIXELS."""
    if min(width, height) < 1:
        raise InputError(f"the image is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise InputError(f"the image is {width}x{height}, above the limit of {MAX_PIXELS // 10**6} megapixels")


def decode_image_bytes(data: bytes, as_stored: bool = False, ignore_orientation: bool = False) -> Array:
    """Decode `data` (JPEG, PNG etc.) to H x W x 3 uint8 or uint16 RGB. `as_stored` keeps OpenCV's raw channels.

    `ignore_orientation` skips the EXIF orientation, except in a TIFF, where OpenCV always applies it.
    """
    try:
        size = Image.open(io.BytesIO(data)).size  # This reads only the header.
    except Image.DecompressionBombError as error:
        raise InputError(f"the image is above the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except (OSError, ValueError) as error:
        raise InputError("not an image in a known format") from error
    check_image_size(*size)
    flags = cv2.IMREAD_UNCHANGED if as_stored else cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
    flags |= cv2.IMREAD_IGNORE_ORIENTATION if ignore_orientation else 0
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise InputError("the image is damaged or truncated")
    return pixels if as_stored else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def to_uint8(rgb: Array) -> Array:
    """Rescale uint16 `rgb` to uint8. A uint8 array is returned without a copy."""
    return rgb if rgb.dtype == np.uint8 else cv2.convertScaleAbs(rgb, alpha=1 / 257)


def to_srgb_uint8(rgb: Array, linear: bool) -> Array:
    """Convert uint8 or uint16 `rgb` to uint8 sRGB. `linear` says that the input is linear light, not sRGB."""
    return np.take(_get_linear_to_srgb_table(np.iinfo(rgb.dtype).max), rgb) if linear else to_uint8(rgb)


@cache
def _get_linear_to_srgb_table(white_level: int) -> Array:
    return srgb.encode_uint8(np.arange(white_level + 1) / white_level)


def resize_nearest(values: Array, size: Size) -> Array:
    """Resize H x W `values` by nearest neighbour. Interpolation would create false depths at discontinuities."""
    if values.dtype == bool:  # OpenCV has no boolean type.
        return resize_nearest(values.view(np.uint8), size).view(bool)
    return values if get_image_size(values) == size else cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT)


def fill_from_nearest(values: Array, hole_mask: Array) -> tuple[Array, Array]:
    """Fill `values` from the nearest pixel outside the H x W boolean `hole_mask`.

    Return the filled array, and each pixel's distance to its source in pixels.
    """
    distance, nearest_labels = cv2.distanceTransformWithLabels(
        hole_mask.view(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return values[~hole_mask][nearest_labels - 1], distance


class ImagePyramid:
    """An image and its halvings, each computed once, for stages that need it at different sizes."""

    def __init__(self, image: Array) -> None:
        self.image = image
        self._levels = [image]

    def get_level(self, min_size: Size) -> Array:
        """Return the smallest level whose sides are both at least those of `min_size`, or else the image."""
        index = 0
        while (level := self._levels[index]).shape[1] >= 2 * min_size[0] and len(level) >= 2 * min_size[1]:
            index += 1
            if index == len(self._levels):
                self._levels.append(cv2.resize(level, (level.shape[1] // 2, len(level) // 2)))
        return level

    def downsample(self, size: Size) -> Array:
        """Return the image at `size`, without aliasing. It may be a level itself, so do not modify it."""
        level = self.get_level(size)
        return level if get_image_size(level) == size else cv2.resize(level, size)


def downsample(image: Array, size: Size) -> Array:
    """Resize `image` to `size` without aliasing. Halving first is several times faster than one area filter."""
    return cv2.resize(ImagePyramid(image).get_level(size), size)


def downsample_to_fit(image: Array, longer_side: int) -> Array:
    """Downsample `image`, preserving its aspect ratio, until no side exceeds `longer_side` pixels."""
    return downsample(image, compute_fitted_size(get_image_size(image), longer_side))


def compute_fitted_size(size: Size, longer_side: int, min_side: int = 1) -> Size:
    """Scale `size` down until no side exceeds `longer_side`, and clamp each side to at least `min_side`."""
    scale_divisor = max(max(size) / longer_side, 1)
    return max(round(size[0] / scale_divisor), min_side), max(round(size[1] / scale_divisor), min_side)
