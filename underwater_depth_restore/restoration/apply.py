"""Applying a correction to a whole image in one pass, through a table indexed by range."""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from ..common import srgb
from ..common.arrays import Array
from ..common.compiled import compiled
from ..common.image_utils import to_srgb_uint8
from ..common.threads import run_in_row_bands
from ..settings import RestorationSettings
from ..water.illumination import compute_flat_field_map
from ..water.model import OPEN_WATER_RANGE_M
from ..water.samples import compute_fill_depth
from .correction import Correction
from .tone_mapping import FAST_MATH, encode_value, f32, lift_value, mix_channels

TABLE_MIDPOINT_M = 3.0  # The table is indexed by range / (range + this), which is finest nearby.
RANGE_STEP_COUNTS = {False: 512, True: 32768}  # By `linear_output`.
# In 8-bit output, neighbouring rows share their depth as long as this many remain. Pairs of columns then do too.
MIN_DEPTH_ROWS = 240
MAX_COEFFICIENT = 1e6  # The compiled loops assume finite values.
_NO_MAP = np.empty((0, 0, 0), f32)


class CorrectionTables(NamedTuple):
    """A `Correction` as float32 arrays, which can be interpolated over time."""

    range_table: Array  # Steps x 7: the result of `Correction.compute_coefficients`.
    tone_parameters: Array  # From `ToneMapping.pack_parameters`.
    flat_field: Array  # 3 x h x w gains.

    @classmethod
    def from_correction(cls, correction: Correction, linear_output: bool) -> "CorrectionTables":
        step_count = RANGE_STEP_COUNTS[linear_output]
        position = (np.arange(step_count, dtype=f32) + 0.5) / step_count
        ranges = np.minimum(TABLE_MIDPOINT_M * position / (1 - position), OPEN_WATER_RANGE_M)
        table = np.vstack(correction.compute_coefficients(ranges)).T.clip(-MAX_COEFFICIENT, MAX_COEFFICIENT)
        return cls(
            np.ascontiguousarray(np.where(np.isnan(table), 0, table), f32),
            correction.tone_mapping.pack_parameters(),
            compute_flat_field_map(correction.water.illumination) * correction.shadow_gains,
        )

    def apply(
        self, rgb: Array, depth_map: Array, ray_lengths: Array, settings: RestorationSettings, depth_factor: float = 1
    ) -> Array:
        """Return the restored H x W x 3 `rgb`, as 8-bit sRGB or with `linear_output` as 16-bit linear light.

        `depth_map` is H x W z, whose holes are filled from their surroundings. It is multiplied by `depth_factor`.
        `ray_lengths` is each pixel's range / z.
        """
        height, width = depth_map.shape
        output = np.empty(rgb.shape, np.uint16 if settings.linear_output else np.uint8)
        restore_rows = partial(
            _restore_rows,
            rgb,
            srgb.get_linear_table(np.iinfo(rgb.dtype).max, settings.linear_input),
            _NO_MAP if (self.flat_field == 1).all() else _resize_width(self.flat_field, width),
            depth_map,
            ray_lengths,
            f32(depth_factor),
            1 if settings.linear_output else max(height // MIN_DEPTH_ROWS, 1),
            self.range_table,
            self.tone_parameters,
            output,
        )

        def restore_band(start_row: int, end_row: int) -> None:
            first_hole_row = restore_rows(_NO_MAP, start_row, end_row)
            if first_hole_row < end_row:
                restore_rows(_resize_width(compute_fill_depth(depth_map)[None], width), first_hole_row, end_row)

        run_in_row_bands(restore_band, height, settings.threads)
        return output


def to_output_encoding(rgb: Array, settings: RestorationSettings) -> Array:
    """Return the unrestored `rgb` in the encoding of the output."""
    if not settings.linear_output:
        return to_srgb_uint8(rgb, settings.linear_input)
    return np.rint(65535 * srgb.get_linear_table(np.iinfo(rgb.dtype).max, settings.linear_input)).astype(np.uint16)[rgb]


def _resize_width(maps: Array, width: int) -> Array:
    """Resize C x h x w `maps` to C x h x `width`. `_interpolate_row` then resizes them one row at a time."""
    count, height, map_width = maps.shape
    return np.asarray(cv2.resize(maps.reshape(-1, map_width), (width, count * height)).reshape(count, height, width))


@compiled(fastmath=True)
def _interpolate_row(plane: Array, y: int, height: int, output: Array) -> None:
    """Write row `y` of h x W `plane`, as resized to `height` rows, to `output`."""
    position = min(max((y + 0.5) * len(plane) / height - 0.5, 0), len(plane) - 1)
    above = plane[int(position)]
    below = plane[min(int(position) + 1, len(plane) - 1)]
    fraction = f32(position - int(position))
    for x in range(len(output)):
        output[x] = above[x] + fraction * (below[x] - above[x])


@compiled()
def _restore_rows(
    rgb: Array,
    to_linear: Array,
    flat_field: Array,
    depth_map: Array,
    ray_lengths: Array,
    depth_factor: float,
    depth_row_stride: int,
    range_table: Array,
    tone_parameters: Array,
    output: Array,
    fill_depth: Array,
    start_row: int,
    end_row: int,
) -> int:
    """Return the row at which it stopped: `end_row`, or the first with a depth hole if `fill_depth` is empty.

    Look-ups and arithmetic are in separate loops, so that the arithmetic is vectorised.
    """
    height, width = depth_map.shape
    z = np.empty(width, f32)
    indices = np.empty(width, np.uint32)
    gains = np.ones((3, width), f32)
    values = np.empty((3, width), f32)
    coefficients = np.empty((7, width + width % 2), f32)
    for y in range(start_row, end_row):
        if y == start_row or y % depth_row_stride == 0:
            middle = min(y - y % depth_row_stride + depth_row_stride // 2, height - 1)
            if not _read_depth_row(depth_map, middle, fill_depth, z):
                return y
            _compute_table_indices(z, ray_lengths[middle], depth_factor, len(range_table), indices)
            _look_up_coefficients(indices, depth_row_stride > 1, range_table, coefficients)
            for c in range(len(flat_field)):
                _interpolate_row(flat_field[c], middle, height, gains[c])
        for x in range(width):
            for c in range(3):
                values[c, x] = to_linear[rgb[y, x, c]]
        _apply_coefficients(values, gains, coefficients, output)
        if output.itemsize == 1:
            mix_channels(values, tone_parameters)
        _write_row(values, tone_parameters[:3, -1], output[y].reshape(-1))
    return end_row


@compiled()
def _read_depth_row(depth_map: Array, y: int, fill_depth: Array, z: Array) -> bool:
    """Write row `y` to `z` with its holes filled. Return False if it has holes and `fill_depth` is empty."""
    hole_count = 0
    for x in range(len(z)):
        hole_count += not depth_map[y, x] > 0
    if hole_count and not fill_depth.size:
        return False
    if hole_count:
        _interpolate_row(fill_depth[0], y, len(depth_map), z)
    for x in range(len(z)):
        z[x] = depth_map[y, x] if depth_map[y, x] > 0 else z[x]
    return True


@compiled(fastmath={"contract", "arcp", "nsz"})
def _compute_table_indices(z: Array, ray_lengths: Array, depth_factor: float, step_count: int, indices: Array) -> None:
    for x in range(len(z)):
        range_m = min(z[x] * ray_lengths[x] * depth_factor, f32(OPEN_WATER_RANGE_M))
        indices[x] = np.int32(f32(step_count) * range_m / (range_m + f32(TABLE_MIDPOINT_M)))


@compiled()
def _look_up_coefficients(indices: Array, share_pairs: bool, range_table: Array, coefficients: Array) -> None:
    """Write the rows of `range_table` at `indices` as columns of `coefficients`.

    With `share_pairs`, each even index fills two columns in one 64-bit store, because stores limit the speed.
    """
    if share_pairs:
        bits = range_table.view(np.uint32)
        pairs = coefficients.view(np.uint64)
        for x in range(pairs.shape[1]):
            index = indices[2 * x]
            for column in range(7):
                pairs[column, x] = bits[index, column] * np.uint64(2**32 + 1)
    else:
        for x in range(len(indices)):
            for column in range(7):
                coefficients[column, x] = range_table[indices[x], column]


@compiled(fastmath=FAST_MATH)
def _apply_coefficients(values: Array, gains: Array, coefficients: Array, output: Array) -> None:
    """Balance 3 x W `values` in place. For 8-bit `output` they are encoded too, which costs no more than alone."""
    is_encoded = output.itemsize == 1
    for x in range(values.shape[1]):
        green_term = gains[1, x] * values[1, x] * coefficients[6, x]
        red = gains[0, x] * values[0, x] * coefficients[0, x] + coefficients[3, x] + green_term
        values[0, x] = encode_value(red) if is_encoded else red
    for c in range(1, 3):
        for x in range(values.shape[1]):
            value = gains[c, x] * values[c, x] * coefficients[c, x] + coefficients[3 + c, x]
            values[c, x] = encode_value(value) if is_encoded else value


@compiled(fastmath=FAST_MATH)
def _write_row(values: Array, lifts: Array, output: Array) -> None:
    """Clip, lift and interleave 3 x W `values` into `output`. 16-bit output is linear, so it is not lifted."""
    white = f32(256**output.itemsize - 1)
    red_lift, green_lift, blue_lift = (
        (lifts[0], lifts[1], lifts[2]) if output.itemsize == 1 else (f32(1), f32(1), f32(1))
    )
    for x in range(values.shape[1]):
        red = lift_value(values[0, x], red_lift)
        green = lift_value(values[1, x], green_lift)
        blue = lift_value(values[2, x], blue_lift)
        output[3 * x] = np.int32(red * white + f32(0.5))
        output[3 * x + 1] = np.int32(green * white + f32(0.5))
        output[3 * x + 2] = np.int32(blue * white + f32(0.5))
