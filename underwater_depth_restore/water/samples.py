"""Subsampling of a frame to the few thousand pixels that the water is fitted to."""

from typing import NamedTuple

import cv2
import numpy as np

from ..common import srgb
from ..common.arrays import Array
from ..common.image_utils import fill_from_nearest, resize_nearest
from ..geometry.camera import Camera, get_ray_lengths
from .illumination import compute_flat_field_gains, evaluate_basis_on_grid
from .model import DEFAULT_RANGE_M, OPEN_WATER_RANGE_M

SAMPLE_SIZE = (80, 60)
MIN_RANGE_M = 0.05
MAX_METRIC_RELATIVE_SIGMA = 0.3  # Depth with a larger sigma / depth, as with no scale measurement, is not metric.
MIN_VALID_FRACTION = 0.02  # The depth map is ignored if a smaller fraction of the samples has a valid depth.


class PixelSamples(NamedTuple):
    colours: Array  # 3 x N linear light, from 0 to 1.
    ranges: Array  # N ray lengths in metres, OPEN_WATER_RANGE_M in open water.
    relative_sigma: float  # Median of sigma / depth, or 1 if there is no depth.
    cell_indices: Array  # N row-major indices into the SAMPLE_SIZE grid.

    @property
    def foreground_mask(self) -> Array:
        """N booleans: false in open water."""
        return self.ranges < OPEN_WATER_RANGE_M

    def compute_range_quantile(self, quantile: float) -> float:
        """Return the `quantile` of the foreground ranges in metres, or DEFAULT_RANGE_M if there are none."""
        ranges = self.ranges[self.foreground_mask]
        return float(compute_quantiles(ranges[None], quantile)[0, 0]) if len(ranges) else DEFAULT_RANGE_M

    def select(self, indices: Array) -> "PixelSamples":
        """Return the samples at `indices`."""
        return PixelSamples(
            self.colours.take(indices, axis=1), self.ranges[indices], self.relative_sigma, self.cell_indices[indices]
        )

    def select_within(self, max_range: float) -> "PixelSamples":
        """Return the samples up to `max_range` metres or, if there are none, the nearest ones."""
        return self.select(np.flatnonzero(self.ranges <= max(max_range, self.ranges.min())))

    def correct_illumination(self, illumination: Array) -> "PixelSamples":
        """Apply the flat-field correction for the coefficients `illumination`."""
        if not illumination.any():
            return self
        gains = compute_flat_field_gains(illumination, evaluate_basis_on_grid(SAMPLE_SIZE))
        return self._replace(colours=self.colours * gains.take(self.cell_indices, axis=1))


def sample_pixels(
    rgb: Array, linear: bool, occlusion_mask: Array | None, depth_map: Array, sigma: Array, camera: Camera
) -> PixelSamples:
    """Sample the pixels that have a valid depth. If too few do, sample all visible pixels at DEFAULT_RANGE_M.

    `rgb` is H x W x 3 unsigned integers, in linear light if `linear` and otherwise sRGB. Pixels where `occlusion_mask`
    is true are excluded. `depth_map` (z) and its `sigma` are in metres, at any resolution.
    """
    colours = srgb.get_linear_table(np.iinfo(rgb.dtype).max, linear).take(
        resize_nearest(rgb, SAMPLE_SIZE).reshape(-1, 3).T
    )
    visible_mask = (
        np.ones(SAMPLE_SIZE[::-1], bool) if occlusion_mask is None else ~resize_nearest(occlusion_mask, SAMPLE_SIZE)
    )
    z = resize_nearest(depth_map, SAMPLE_SIZE).ravel()
    z_sigma = resize_nearest(sigma, SAMPLE_SIZE).ravel()
    valid_mask = (z > 0) & visible_mask.ravel()
    if valid_mask.mean() < MIN_VALID_FRACTION:
        cell_indices = np.flatnonzero(visible_mask)
        return PixelSamples(
            colours.take(cell_indices, axis=1),
            np.full(len(cell_indices), DEFAULT_RANGE_M, np.float32),
            1.0,
            cell_indices,
        )
    foreground_mask = valid_mask & (z < OPEN_WATER_RANGE_M) & (z_sigma >= 0)
    relative_sigma = (
        float(np.median(np.minimum(z_sigma[foreground_mask], z[foreground_mask]) / z[foreground_mask]))
        if foreground_mask.any()
        else 1.0
    )
    ranges = np.minimum(z, OPEN_WATER_RANGE_M) * get_ray_lengths(camera.resize(SAMPLE_SIZE)).ravel()
    cell_indices = np.flatnonzero(valid_mask)
    # Unlike indexing, `take` keeps each channel contiguous, which makes every later pass over it faster.
    return PixelSamples(
        colours.take(cell_indices, axis=1),
        ranges[cell_indices].clip(MIN_RANGE_M, OPEN_WATER_RANGE_M),
        relative_sigma,
        cell_indices,
    )


def compute_fill_depth(depth_map: Array) -> Array:
    """Return a smooth z map in metres at SAMPLE_SIZE, for filling the invalid pixels of H x W `depth_map`."""
    coarse = resize_nearest(depth_map, SAMPLE_SIZE)
    holes = ~(coarse > 0)
    if holes.all():
        return np.full(holes.shape, DEFAULT_RANGE_M, np.float32)
    if holes.any():
        coarse, _ = fill_from_nearest(coarse, holes)
    return np.asarray(1 / cv2.blur(1 / coarse.clip(MIN_RANGE_M, OPEN_WATER_RANGE_M), (5, 5)))


def compute_quantiles(values: Array, *quantiles: float) -> Array:
    """Return the Q `quantiles` of each row of C x N `values`, as a Q x C array."""
    return np.asarray(
        np.sort(values, axis=1)[:, [int(quantile * (values.shape[1] - 1)) for quantile in quantiles]].T, float
    )
