"""False-colour previews of depth maps."""

from functools import lru_cache

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.drawing import AMBER, choose_font_size, draw_panel, render_text, stack_rows
from ..common.image_utils import resize_nearest, to_uint8
from ..water.samples import SAMPLE_SIZE

PREVIEW_RANGE_M = (0.4, 15.0)
LEGEND_TICKS_M = (0.5, 1, 2, 4, 10)
LEGEND_WIDTH = 9  # In multiples of the font size.
GUESS_NOTICE = "SCALE IS A GUESS"
MIN_GUESS_RELATIVE_SIGMA = 0.3  # Depth whose `scale_source` is guess has a larger sigma / depth at every pixel.


def colourise_depth(depth_map: Array) -> Array:
    """Map H x W `depth_map` (metres) to 8-bit RGB on a fixed log scale: red is near, blue far, and black invalid.

    Open water and unknown depth are both invalid.
    """
    near, far = PREVIEW_RANGE_M
    is_valid = np.isfinite(depth_map) & (depth_map > 0)
    level = np.log(far / np.where(is_valid, depth_map, far).clip(near, far)) * (255 / np.log(far / near))
    colours = cv2.cvtColor(cv2.applyColorMap(level.astype(np.uint8), cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    return cv2.bitwise_and(colours, colours, mask=is_valid.view(np.uint8))


def is_scale_guessed(depth_map: Array, sigma: Array) -> bool:
    """Whether there is finite depth, and none of it is metric. Both maps are in metres, at any size.

    The restoration node receives sigma with each frame, from any source of depth, but no `scale_source`.
    """
    z = resize_nearest(depth_map, SAMPLE_SIZE)
    z_sigma = resize_nearest(sigma, SAMPLE_SIZE)
    is_valid = np.isfinite(z) & (z > 0) & ~np.isnan(z_sigma)
    return bool(
        is_valid.any() and np.percentile(z_sigma[is_valid] / z[is_valid], 5, method="lower") > MIN_GUESS_RELATIVE_SIGMA
    )


@lru_cache(maxsize=8)
def render_legend(font_size: int) -> Array:
    """Return the colour bar of `colourise_depth` above its labels, as 8-bit RGB. It is cached, so do not modify it."""
    depths = np.geomspace(*PREVIEW_RANGE_M, LEGEND_WIDTH * font_size)
    bar = colourise_depth(np.tile(depths, (font_size // 2, 1)))
    labels = np.zeros((len(render_text("", font_size)), len(depths), 3), np.uint8)
    for tick_m in LEGEND_TICKS_M:
        column = int(np.searchsorted(depths, tick_m))
        bar[len(bar) // 2 :, column : column + max(font_size // 12, 1)] = 0
        label = render_text(f"{tick_m:g}{' m' * (tick_m == LEGEND_TICKS_M[-1])}", font_size)
        left = min(max(column - label.shape[1] // 2, 0), len(depths) - label.shape[1])
        labels[:, left : left + label.shape[1]] |= label
    return stack_rows([bar, labels])


def make_preview(depth_map: Array, sigma: Array) -> Array:
    """Return `colourise_depth(depth_map)` with its legend, and a notice if `sigma` shows that scale is a guess."""
    preview = colourise_depth(depth_map)
    font_size = choose_font_size(get_image_size(preview))
    draw_panel(preview, render_legend(font_size), (1, 1), brightness=0)
    if is_scale_guessed(depth_map, sigma):
        draw_panel(preview, render_text(GUESS_NOTICE, font_size, AMBER), (0, 0), brightness=0)
    return preview


def make_side_by_side(raw: Array, preview: Array, restored: Array) -> Array:
    """Concatenate three H x W x 3 images horizontally, as 8-bit RGB."""
    return np.hstack([to_uint8(raw), preview, to_uint8(restored)])
