"""Averaging noise along the motion in video, in tiles that differ from their past by no more than noise."""

import math
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.compiled import compiled
from ..common.threads import run_in_row_bands
from ..geometry.camera import make_pixel_grid
from ..tracking.flow import Flow

TILE = 16
PROBE_GRID_SIZE = (8, 6)  # The tiles in which noise is measured.
TEXTURE_RATIO = 1.5  # Of coarse detail to fine, in a natural scene. Noise has far less.
VISIBLE_NOISE = (2.5, 4.0)  # In levels: (no averaging, full averaging).
MAX_NOISE = 10.0  # More is assumed to be a fine pattern, such as a net.
MAX_HISTORY_WEIGHT = 0.7
# How often noise is measured, and the time constant of its average.
MEASUREMENT_INTERVAL_S = 0.29
NOISE_TIME_CONSTANT_S = 0.6
# The mean difference between a tile and its past, in sigmas of noise: for a certain match, and a certain mismatch.
MATCH_SIGMAS = 1.2
MISMATCH_SIGMAS = 2.0
MAX_CHANGE = 2.5  # In sigmas of noise. It prevents ghosting of small moving objects, such as marine snow.


class Denoiser:
    def __init__(self) -> None:
        self._noise = 0.0
        self._measurement_age_s = math.inf
        self._previous: Array | None = None

    def denoise(self, image: Array, elapsed: float, get_flow: Callable[[], Flow | None], threads: int) -> None:
        """Denoise the 8-bit `image` in place. `get_flow` is called only while noise is visible."""
        if min(get_image_size(image)) < TILE:
            return
        self._measurement_age_s += elapsed
        if self._measurement_age_s >= MEASUREMENT_INTERVAL_S:
            noise = min(estimate_noise_sigma(image), MAX_NOISE)
            decay = math.exp(-self._measurement_age_s / NOISE_TIME_CONSTANT_S)
            self._noise = noise + decay * (self._noise - noise)
            self._measurement_age_s = 0.0
        history_weight = MAX_HISTORY_WEIGHT * float(np.interp(self._noise, VISIBLE_NOISE, (0, 1)))
        previous = self._previous
        self._previous = None
        if not history_weight:
            return
        tiles = math.ceil(image.shape[1] / TILE), math.ceil(len(image) / TILE)
        if (flow := get_flow()) and previous is not None and previous.shape == image.shape:
            flow_to_image = np.divide(get_image_size(image), get_image_size(flow.confidence))
            displacements = cv2.resize(flow.displacements, tiles) * flow_to_image
            corners = np.rint(TILE * make_pixel_grid(tiles).reshape(displacements.shape) + displacements).astype(
                np.int32
            )
            run_in_row_bands(
                partial(_average_tiles, image, previous, corners, self._noise, history_weight), tiles[1], threads
            )
        self._previous = image.copy()


def estimate_noise_sigma(image: Array) -> float:
    """The sigma in levels of an 8-bit image's noise: the fine detail that its coarser detail does not account for."""
    starts = (
        np.linspace(0, side - TILE, count).astype(int)
        for side, count in zip(get_image_size(image), PROBE_GRID_SIZE, strict=True)
    )
    columns, rows = (np.add.outer(start, np.arange(TILE)).ravel() for start in starts)
    green = image[rows[:, None], columns, 1].astype(np.float32)
    smooth = cv2.blur(green, (3, 3))
    fine, coarse = (
        np.square(detail)
        .reshape(PROBE_GRID_SIZE[1], TILE, PROBE_GRID_SIZE[0], TILE)[:, 4:-4, :, 4:-4]
        .mean(axis=(1, 3))
        for detail in (green - smooth, smooth - cv2.blur(green, (9, 9)))
    )
    return math.sqrt(max(np.median(fine - coarse / TEXTURE_RATIO**2), 0) * 9 / 8)


@compiled(fastmath=True)
def _average_tiles(
    image: Array, previous: Array, corners: Array, noise: float, history_weight: float, start_row: int, end_row: int
) -> None:
    """For these rows of tiles. `corners` holds the (u, v) of each tile's top left pixel in `previous`."""
    height, width = image.shape[:2]
    pixels = image.reshape(height, -1)
    previous_pixels = previous.reshape(height, -1)
    max_change = np.int32(MAX_CHANGE * noise + 0.5)
    for row in range(start_row, end_row):
        for column in range(corners.shape[1]):
            x = column * TILE
            y = row * TILE
            u, v = corners[row, column]
            tile_width = 3 * min(TILE, width - x)
            tile_height = min(TILE, height - y)
            if u < 0 or v < 0 or 3 * u + tile_width > 3 * width or v + tile_height > height:
                continue
            difference = np.int32(0)
            for line in range(tile_height):
                current_line = pixels[y + line, 3 * x :]
                previous_line = previous_pixels[v + line, 3 * u :]
                for n in range(tile_width):
                    difference += abs(np.int32(previous_line[n]) - np.int32(current_line[n]))
            similarity = min(
                (MISMATCH_SIGMAS - difference / (tile_width * tile_height * noise)) / (MISMATCH_SIGMAS - MATCH_SIGMAS),
                1,
            )
            weight = np.int32(256 * history_weight * similarity)
            for line in range(tile_height if weight > 0 else 0):
                current_line = pixels[y + line, 3 * x :]
                previous_line = previous_pixels[v + line, 3 * u :]
                for n in range(tile_width):
                    change = min(max(np.int32(previous_line[n]) - np.int32(current_line[n]), -max_change), max_change)
                    current_line[n] += (change * weight + 128) >> 8
