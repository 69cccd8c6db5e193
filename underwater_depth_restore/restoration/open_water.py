"""Suppressing noise and halos in open water, up to the edges of the objects in front of it.

A depth map's edges are never exact, so colour decides: a pixel near open water is water if it
matches the water around it. It then gets that water's restored colour, and its own fine detail with no gain.
That leaves no halo where depth spills past an object, and no amplified grain.
"""

from functools import partial

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.compiled import compiled
from ..common.image_utils import downsample, resize_nearest
from ..common.threads import run_in_row_bands
from ..inputs.mask import THUMBNAIL_SIZE
from ..inputs.validation import CameraFrame
from ..settings import RestorationSettings
from ..water.model import OPEN_WATER_RANGE_M
from .apply import CorrectionTables, to_output_encoding
from .tone_mapping import f32

MAP_SIZE = (40, 30)  # Each cell has 4 x 4 pixels of the frame's thumbnail.
# A cell's roughness in levels, outside open water: (textureless, textured).
ROUGHNESS_RANGE = (0.8, 1.6)
OPEN_WATER_ROUGHNESS_RANGE = (3.0, 6.0)  # The same in open water, where roughness is likelier to be noise.
HALO_RADIUS_CELLS = 3  # How many cells past open water a halo may lie.
COLOUR_DISTANCE_SCALE = 7.0  # A pixel this many levels from the water's colour is half water.
# A smooth cell's distance in levels from open water's mean colour: (water, not water).
COLOUR_DISTANCE_RANGE = (6.0, 14.0)
MIN_BLEND_WEIGHT = 0.02  # Cells with less are skipped.
DETAIL_GAIN = 0.7  # The gain of fine detail in water.
_MAP_SETTINGS = RestorationSettings(threads=1)


def compute_blend_maps(tables: CorrectionTables, frame: CameraFrame, depth_map: Array) -> Array | None:
    """Return the `maps` of `smooth_open_water`, or None if `frame` shows no water. `depth_map` is its H x W z."""
    thumbnail = frame.scene_mask.thumbnail.astype(f32)
    if (occlusion_mask := frame.scene_mask.get_occlusion_mask(THUMBNAIL_SIZE)) is not None:
        thumbnail[occlusion_mask] = 0
    z = resize_nearest(depth_map, MAP_SIZE)
    colour, blend_weight, open_water_weight = _estimate_water_maps(thumbnail, z >= OPEN_WATER_RANGE_M)
    if blend_weight.max() < MIN_BLEND_WEIGHT:
        return None
    colours = (257 * colour).astype(np.uint16)
    unit_rays = np.ones_like(z)
    restored = tables.apply(colours, z, unit_rays, _MAP_SETTINGS).astype(f32)
    if open_water_weight.any():
        at_infinity = tables.apply(colours, OPEN_WATER_RANGE_M * unit_rays, unit_rays, _MAP_SETTINGS).astype(f32)
        restored = cv2.blendLinear(restored, at_infinity, 1 - open_water_weight, open_water_weight)
    offset = cv2.blur(restored, (3, 3)) - DETAIL_GAIN * colour
    return np.asarray(cv2.copyMakeBorder(cv2.merge([colour, offset, blend_weight]), 1, 1, 1, 1, cv2.BORDER_REPLICATE))


def smooth_open_water(restored: Array, maps: Array, frame: CameraFrame, settings: RestorationSettings) -> None:
    """Change the 8-bit `restored` image of `frame` in place."""
    blend = partial(_blend_cells, to_output_encoding(frame.rgb, settings), maps, restored, settings.threads)
    run_in_row_bands(blend, settings.threads, settings.threads)


def _estimate_water_maps(thumbnail: Array, is_open_water: Array) -> tuple[Array, Array, Array]:
    """Maps of the water's colour, of how far pixels of that colour are water, and of how far that is open water."""
    colour = downsample(thumbnail, MAP_SIZE)
    kernel = np.ones((3, 3), np.uint8)
    detail = cv2.absdiff(cv2.extractChannel(thumbnail, 1), cv2.resize(cv2.extractChannel(colour, 1), THUMBNAIL_SIZE))
    roughness = downsample(detail, MAP_SIZE)
    smooth = cv2.blur(_ramp_down(cv2.dilate(roughness, kernel), ROUGHNESS_RANGE), (3, 3))
    water = is_open_water * _ramp_down(roughness, OPEN_WATER_ROUGHNESS_RANGE)
    if not water.any():
        return colour, smooth, is_open_water.astype(f32)
    # Water that the depth has missed is smooth, and of the same colour as the rest.
    squared_distance = np.square(colour - f32(cv2.mean(colour, (water > 0).view(np.uint8))[:3])) @ np.ones(3, f32)
    water = np.maximum(
        water, _ramp_down(roughness, ROUGHNESS_RANGE) * _ramp_down(np.sqrt(squared_distance / 3), COLOUR_DISTANCE_RANGE)
    )
    # Each cell takes the colour of the nearest water: its own, that around it, or failing those that further off.
    colour = cv2.merge([colour, np.ones_like(water)])
    weighted = colour * cv2.merge([water] * 4)
    spread = cv2.blur(weighted, (2 * HALO_RADIUS_CELLS + 1,) * 2)
    near = np.minimum(8 * spread[..., 3], 1)
    weighted += 0.1 * cv2.blur(weighted, (3, 3)) + 0.02 * spread + 1e-6 * colour
    *channels, weight = cv2.split(weighted)
    return (
        cv2.merge([channel / weight for channel in channels]),
        np.maximum(near, smooth),
        np.minimum(2 * near + is_open_water, 1),
    )


def _ramp_down(values: Array, ends: tuple[float, float]) -> Array:
    """1 up to the first end, and 0 from the second."""
    return np.asarray(((ends[1] - values) / (ends[1] - ends[0])).clip(0, 1))


@compiled(fastmath=True)
def _blend_cells(rgb: Array, maps: Array, restored: Array, step: int, start_row: int, _: int) -> None:
    """For every `step`th row of cells, as water is usually all at the top.

    `maps` has a border of one cell, and holds the water's R, G, B, what to add to each, and how far that may be done.
    """
    height, width = rgb.shape[:2]
    rows, columns = len(maps) - 2, maps.shape[1] - 2
    ends = np.empty((2, 7, width), f32)
    for row in range(start_row, rows + 1, step):
        active_columns = np.flatnonzero(np.maximum(maps[row, :, 6], maps[row + 1, :, 6]) >= MIN_BLEND_WEIGHT)
        if not len(active_columns):
            continue
        left = _get_first_pixel(active_columns[0] - 1, columns, width)
        right = _get_first_pixel(active_columns[-1] + 1, columns, width)
        for x in range(left, right):
            position = (x + 0.5) * columns / width + 0.5
            column = int(position)
            x_fraction = f32(position - int(position))
            for end in range(2):
                for plane in range(7):
                    start = maps[row + end, column, plane]
                    ends[end, plane, x - left] = start + x_fraction * (maps[row + end, column + 1, plane] - start)
        for y in range(_get_first_pixel(row, rows, height), _get_first_pixel(row + 1, rows, height)):
            observed = rgb[y, left:right].reshape(-1)
            output = restored[y, left:right].reshape(-1)
            _blend_row(observed, ends[0], ends[1], f32((y + 0.5) * rows / height + 0.5 - row), output)


@compiled(inline="always")
def _get_first_pixel(cell: int, cell_count: int, pixel_count: int) -> int:
    """The first pixel at or past the centre of a cell, counted with the border."""
    return min(max(int(np.ceil((cell - 0.5) * pixel_count / cell_count - 0.5)), 0), pixel_count)


@compiled(fastmath=True)
def _blend_row(observed: Array, above: Array, below: Array, y_fraction: float, output: Array) -> None:
    for x in range(len(observed) // 3):
        squared_distance = f32(0)
        for c in range(3):
            squared_distance += (f32(observed[3 * x + c]) - above[c, x] - y_fraction * (below[c, x] - above[c, x])) ** 2
        blend_weight = above[6, x] + y_fraction * (below[6, x] - above[6, x])
        blend_weight /= f32(1) + (squared_distance * f32(1 / (3 * COLOUR_DISTANCE_SCALE**2))) ** 2
        for c in range(3):
            smoothed = (
                f32(DETAIL_GAIN) * f32(observed[3 * x + c])
                + above[3 + c, x]
                + y_fraction * (below[3 + c, x] - above[3 + c, x])
            )
            value = f32(output[3 * x + c])
            output[3 * x + c] = np.int32(
                value + blend_weight * (min(max(smoothed, f32(0)), f32(255)) - value) + f32(0.5)
            )
