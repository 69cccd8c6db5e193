"""Detection of black image borders: straight bars, the curved margins left by rectification, and dome vignetting.

Each is identified by its shape, so that shadows and dark water, which are equally black, remain part of the scene.
The input is a thumbnail's brightness in 8-bit sRGB levels, and lengths are in thumbnail pixels.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size

MAX_BLACK_LEVEL = 22  # Allows for a video's black level and for flare.
BLACK_NOISE_RANGE = 8  # The variation in level within a black region.
MIN_BLACK_FRACTION = 0.9  # Of a bar's row or a dome's ring. The rest may be noise or overlaid text.
MIN_MARGIN_LENGTH = 60
MAX_MARGIN_THICKNESS = 16
MIN_DOME_SIDE = 48
MIN_DOME_RADIUS = 0.42  # As a fraction of the half diagonal.
MAX_DOME_BRIGHTNESS_RATIO = 0.3  # Of a dome's corners, lit by stray light, to the frame's mean.
MAX_SHARP_RIM_WIDTH = 4
MAX_RIM_WIDTH = 18
MIN_RIM_SLOPE = 2.5  # Levels per pixel. A lamp's illumination falls off more slowly.
RIM_END_FRACTION = 0.8  # A blurred rim ends at this fraction of the brightness further inside.


def find_borders(brightness: Array, aspect_ratio: float) -> Array | None:
    """Return booleans that are true on the borders of H x W uint8 `brightness`, or None if it has none.

    `aspect_ratio` is width / height of the full frame.
    """
    perimeter = _get_perimeter(brightness)
    if perimeter.min() > _compute_max_border_level(brightness):  # The common case.
        return None
    bars, margins = np.zeros((2, *brightness.shape), bool)
    if (perimeter <= MAX_BLACK_LEVEL).any():
        dark_mask = brightness <= np.median(perimeter[perimeter <= MAX_BLACK_LEVEL]) + BLACK_NOISE_RANGE
        bars = _find_bars(brightness, dark_mask)
        margins = _find_margins(brightness, dark_mask)
    borders = bars | margins
    left, top, width, height = cv2.boundingRect((~bars).view(np.uint8))
    if min(width, height) >= MIN_DOME_SIDE:  # A dome is centred in the region between the bars.
        region = np.s_[top : top + height, left : left + width]
        region_aspect_ratio = aspect_ratio * (width / height) * len(bars) / bars.shape[1]
        borders[region] |= _find_dome_corners(brightness[region], region_aspect_ratio)
    return borders if borders.any() else None


def _compute_max_border_level(brightness: Array) -> float:
    return max(MAX_BLACK_LEVEL, MAX_DOME_BRIGHTNESS_RATIO * cv2.mean(brightness)[0])


def _find_bars(brightness: Array, dark_mask: Array) -> Array:
    """Mask the black rows at each side that end in a straight step edge, and the partly black row after them."""
    bars = np.zeros_like(dark_mask)
    for rotation_count in range(4):  # Rotate each side to the top. The results are views.
        rows, is_dark, bars_view = (np.rot90(array, rotation_count) for array in (brightness, dark_mask, bars))
        if np.count_nonzero(is_dark[0]) < MIN_BLACK_FRACTION * is_dark.shape[1]:
            continue
        thickness = int(np.argmin(is_dark.mean(axis=1) >= MIN_BLACK_FRACTION))
        if 0 < thickness < len(rows) / 2:
            step = rows[thickness + 1].astype(int) - rows[thickness - 1]
            bars_view[: thickness + 1] |= np.mean(step > BLACK_NOISE_RANGE) > 0.25
    return bars


def _find_margins(brightness: Array, dark_mask: Array) -> Array:
    """Mask the thin black regions along the frame's perimeter that have a sharp inner edge."""
    margins = np.zeros_like(dark_mask)
    if np.count_nonzero(_get_perimeter(dark_mask)) < MIN_MARGIN_LENGTH:
        return margins
    _, labels = cv2.connectedComponents(dark_mask.view(np.uint8), connectivity=4)
    interior = labels[MAX_MARGIN_THICKNESS:-MAX_MARGIN_THICKNESS, MAX_MARGIN_THICKNESS:-MAX_MARGIN_THICKNESS]
    for label in 1 + np.flatnonzero(np.bincount(_get_perimeter(labels))[1:] >= MIN_MARGIN_LENGTH):
        if (interior == label).any():
            continue
        region = (labels == label).view(np.uint8)
        dilated, dilated_twice = (cv2.dilate(region, np.ones((side, side), np.uint8)) > 0 for side in (3, 5))
        if np.median(brightness[dilated_twice & ~dilated]) > np.median(brightness[region > 0]) + 4 * BLACK_NOISE_RANGE:
            margins |= dilated
    return margins


def _find_dome_corners(brightness: Array, aspect_ratio: float) -> Array:
    """Mask the corners that are dark outside a circle, including its blurred rim."""
    corners = np.zeros(brightness.shape, bool)
    max_level = _compute_max_border_level(brightness)
    if np.count_nonzero(brightness[[0, 0, -1, -1], [0, -1, 0, -1]] <= max_level) < 2:
        return corners
    height, width = (side // 2 for side in brightness.shape)
    ring_indices = _get_ring_indices(get_image_size(brightness), aspect_ratio)[:height, :width]
    rim_widths = []
    for flip_axes in ((), (0,), (1,), (0, 1)):  # Flip each corner to the top left. The results are views.
        levels, corner_view = (np.flip(array, flip_axes)[:height, :width] for array in (brightness, corners))
        if rim := _find_dome_rim(ring_indices.ravel(), levels.ravel(), max_level):
            corner_view |= ring_indices <= rim.start + rim.width
            rim_widths.append(rim.width)
    # An off-centre dome may darken only two corners. So may a lamp's falloff, but never with a sharp edge.
    return corners & (len(rim_widths) >= 3 or (len(rim_widths) == 2 and max(rim_widths) <= MAX_SHARP_RIM_WIDTH))


class _Rim(NamedTuple):
    start: int  # The index of the first ring that is not dark.
    width: int  # The number of rings from there to the scene's brightness.


def _find_dome_rim(ring_indices: Array, levels: Array, max_level: float) -> _Rim | None:
    """Locate the rim in one quadrant's radial profile, from its pixels' flat `ring_indices` and `levels`."""
    pixel_counts = np.maximum(np.bincount(ring_indices), 1)
    profile = np.bincount(ring_indices, levels) / pixel_counts
    corner_level = np.average(profile[:3], weights=pixel_counts[:3])
    dark_fraction = np.bincount(ring_indices, levels <= corner_level + 1.5 * BLACK_NOISE_RANGE) / pixel_counts
    start = 2 + int(np.argmin(dark_fraction[2:] >= MIN_BLACK_FRACTION))
    if corner_level > max_level or start > (1 - MIN_DOME_RADIUS) * len(pixel_counts):
        return None
    rise = profile[start : start + 2 * MAX_RIM_WIDTH] - corner_level
    for width in range(min(MAX_RIM_WIDTH, len(rise))):
        # The rim ends where the profile levels off. The scene inside it may keep brightening, but slowly.
        is_plateau = rise[width] >= RIM_END_FRACTION * rise[width : width + MAX_RIM_WIDTH // 2].max()
        if is_plateau and rise[width] > 2 * BLACK_NOISE_RANGE:
            is_steep = rise[width] - 1.5 * BLACK_NOISE_RANGE > MIN_RIM_SLOPE * width
            # The outline of a lit object in dark water is not circular.
            is_circular = dark_fraction[min(start + width + 1, len(pixel_counts) - 1)] < 0.25
            return _Rim(start, width) if is_steep and is_circular else None
    return None


@lru_cache(maxsize=8)
def _get_ring_indices(size: Size, aspect_ratio: float) -> Array:
    """Return each pixel's concentric ring: 0 at the corners, increasing inwards by about one per pixel."""
    x, y = (np.linspace(-1, 1, side) for side in size)
    radius = np.hypot(aspect_ratio * x, y[:, None]) / np.hypot(aspect_ratio, 1)
    return np.asarray((1 - radius) * np.hypot(*size) / 2).clip(0).astype(int)


def _get_perimeter(array: Array) -> Array:
    return np.concatenate([array[0], array[-1], array[1:-1, 0], array[1:-1, -1]])
