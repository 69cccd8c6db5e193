"""Per-frame masks of non-scene pixels (black borders, dome vignetting, the user's mask), and exposure checks."""

from functools import cached_property, lru_cache, reduce
from pathlib import Path

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size, has_same_aspect_ratio
from ..common.errors import InputError
from ..common.image_utils import decode_image_bytes, fill_from_nearest, resize_nearest, to_srgb_uint8
from ..geometry.camera import compute_nearest_indices
from .borders import BLACK_NOISE_RANGE, MAX_BLACK_LEVEL, find_borders

THUMBNAIL_SIZE = (160, 120)  # Frames are analysed at this size, in 8-bit sRGB.
SATURATION_LEVEL = 250
INVALID_EXPOSURE_FRACTION = 0.97  # A frame with more black or saturated pixels has an invalid exposure.
GLARE_FRACTION = 0.02  # A frame with more saturated pixels has glare.
MAX_REPEAT_DIFFERENCE = 0.005  # Fraction of samples that may differ in a repeated image, as an overlay's do.


class SceneMask:
    """The occluded pixels and the exposure status of one frame."""

    def __init__(self, rgb: Array, linear: bool, mask_file: str = "", mask: Array | None = None) -> None:
        """`rgb` is H x W x 3 uint8 or uint16, in linear light if `linear` and otherwise sRGB.

        Occluded pixels are black in the image file `mask_file`, or zero in the H x W array `mask`.
        """
        self.size = get_image_size(rgb)
        self._linear = linear
        self.thumbnail = thumbnail = to_srgb_uint8(_sample_thumbnail(rgb), linear)
        red, green, blue = cv2.split(thumbnail)
        brightness = cv2.max(cv2.max(red, green), blue)
        self._user_mask = read_mask(mask_file, self.size) if mask_file else None
        if mask is not None:
            if np.shape(mask) != rgb.shape[:2]:
                raise InputError(f"mask has shape {np.shape(mask)}; expected the image's {rgb.shape[:2]}")
            is_masked = np.ascontiguousarray(mask) == 0
            self._user_mask = is_masked if self._user_mask is None else is_masked | self._user_mask
        self._border_mask = find_borders(brightness, self.size[0] / self.size[1])
        is_saturated = find_saturated_pixels(thumbnail)
        self.has_glare = np.count_nonzero(is_saturated) > GLARE_FRACTION * is_saturated.size
        if (is_occluded := self.get_occlusion_mask(THUMBNAIL_SIZE)) is not None:
            brightness = brightness[~is_occluded]
            is_saturated = is_saturated[~is_occluded]
        self.invalid_exposure = _classify_exposure(brightness, is_saturated)  # "black", "blown out" or "".

    def get_occlusion_mask(self, size: Size) -> Array | None:
        """Return H x W booleans at `size`, true at occluded pixels, or None if there are none."""
        parts = [resize_nearest(part, size) for part in (self._user_mask, self._border_mask) if part is not None]
        return reduce(np.logical_or, parts) if parts else None

    @cached_property
    def occlusion_mask(self) -> Array | None:
        """`get_occlusion_mask` at the frame's size."""
        return self.get_occlusion_mask(self.size)

    def inpaint_occluded(self, rgb: Array) -> Array:
        """Return the frame `rgb` with occluded pixels filled from their nearest scene pixels, as network input."""
        if self.occlusion_mask is None:
            return rgb
        fill = cv2.blur(fill_from_nearest(_sample_thumbnail(rgb), _sample_thumbnail(self.occlusion_mask))[0], (3, 3))
        return np.asarray(cv2.copyTo(cv2.resize(fill, self.size), self.occlusion_mask.view(np.uint8), rgb.copy()))

    def compute_passthrough_mask(self, rgb: Array) -> Array | None:
        """Return H x W uint8, nonzero where restoration must leave the frame `rgb` unchanged, or None.

        That is under the user's mask and at black border pixels. A border's lit edge is restored as usual.
        """
        if self._border_mask is None:
            return None if self._user_mask is None else self._user_mask.view(np.uint8)
        black = cv2.inRange(to_srgb_uint8(rgb, self._linear), (0, 0, 0), (MAX_BLACK_LEVEL + BLACK_NOISE_RANGE,) * 3)
        black &= resize_nearest(self._border_mask, self.size)
        return np.asarray(black if self._user_mask is None else black | self._user_mask)

    def invalidate_occluded(self, values: Array) -> Array:
        """Return `values`, an H x W float map at the frame's size, with NaN at occluded pixels."""
        return values if self.occlusion_mask is None else np.where(self.occlusion_mask, np.float32(np.nan), values)


def find_unoccluded(occlusion_mask: Array | None, pixels: Array) -> Array:
    """Return N booleans, true where the H x W `occlusion_mask` is None or zero at the N x 2 `pixels` (u, v)."""
    if occlusion_mask is None:
        return np.ones(len(pixels), bool)
    size = get_image_size(occlusion_mask)
    return np.asarray(occlusion_mask[compute_nearest_indices(pixels, size, size)] == 0)


def is_repeated(thumbnail: Array, previous: Array) -> bool:
    """Whether `thumbnail` and `previous`, both from `SceneMask.thumbnail`, are copies of one exposure."""
    return bool(np.count_nonzero(thumbnail != previous) <= MAX_REPEAT_DIFFERENCE * thumbnail.size)


def find_saturated_pixels(rgb: Array) -> Array:
    """Return H x W booleans, true where uint8 `rgb` is saturated. That includes cyan, as water attenuates red."""
    red, green, blue = cv2.split(rgb)
    return np.asarray(cv2.min(green, cv2.max(red, blue)) >= SATURATION_LEVEL)


def _sample_thumbnail(image: Array) -> Array:
    """Point-sample `image` on a regular grid. It includes the outermost rows and columns, to catch thin borders."""
    return image.reshape(-1, *image.shape[2:]).take(_get_thumbnail_indices(get_image_size(image)), axis=0)


@lru_cache(maxsize=8)
def _get_thumbnail_indices(size: Size) -> Array:
    columns, rows = (np.rint(np.linspace(0, side - 1, count)) for side, count in zip(size, THUMBNAIL_SIZE, strict=True))
    return np.add.outer(rows * size[0], columns).astype(int)


def _classify_exposure(brightness: Array, is_saturated: Array) -> str:
    if brightness.size < (1 - INVALID_EXPOSURE_FRACTION) * THUMBNAIL_SIZE[0] * THUMBNAIL_SIZE[1]:
        return "black"
    if np.count_nonzero(is_saturated) > INVALID_EXPOSURE_FRACTION * is_saturated.size:
        return "blown out"
    if (
        np.count_nonzero(brightness <= MAX_BLACK_LEVEL + BLACK_NOISE_RANGE)
        > INVALID_EXPOSURE_FRACTION * brightness.size
    ):
        # A dim frame is valid if it varies by more than noise, which the mean of each 16 pixels suppresses.
        block_means = brightness.ravel()[: brightness.size // 16 * 16].reshape(-1, 16).mean(axis=1)
        low, high = np.quantile(block_means, [1 - INVALID_EXPOSURE_FRACTION, INVALID_EXPOSURE_FRACTION])
        return "black" if high - low <= BLACK_NOISE_RANGE / 2 else ""
    return ""


def check_mask(mask_file: str) -> None:
    """Raise InputError for an invalid `mask_file` when it is configured, rather than at the first frame."""
    if mask_file:
        read_mask(mask_file)


def read_mask(mask_file: str, size: Size | None = None) -> Array:
    """Return H x W booleans, true at the black pixels of `mask_file`, resized to `size` if that is given."""
    path = Path(mask_file).expanduser()
    try:
        return _load_mask(path, path.stat().st_mtime_ns, size)
    except OSError as error:
        raise InputError(f"cannot read the mask {path}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"the mask {path} cannot be used: {error}") from error


@lru_cache(maxsize=4)
def _load_mask(path: Path, _mtime_ns: int, size: Size | None) -> Array:
    """`_mtime_ns` is only part of the cache key."""
    brightness = decode_image_bytes(path.read_bytes()).max(axis=2)
    if not brightness.any():
        raise InputError("every pixel is black, which would mask the entire image")
    if size and not has_same_aspect_ratio(get_image_size(brightness), size):
        raise InputError(
            "it is {}x{}; expected the aspect ratio of the {}x{} image".format(*get_image_size(brightness), *size)
        )
    is_occluded = brightness <= brightness.max() // 16  # Not only 0: JPEG compression adds noise to black.
    return resize_nearest(is_occluded, size) if size else is_occluded
