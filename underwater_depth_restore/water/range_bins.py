"""Colour statistics of a frame's pixel samples, in range bins of equal sample count."""

from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from .model import DEFAULT_RANGE_M
from .samples import PixelSamples

BIN_COUNT = 10
MIN_SAMPLES_PER_BIN = 5
DARK_QUANTILE = 0.01  # Approximates a black surface.
BRIGHT_QUANTILE = 0.97  # Bright samples lie between the median and this quantile, which excludes specular highlights.
NO_FOREGROUND_RANGE_M = 3 * DEFAULT_RANGE_M  # Assigned to all samples of a frame that is almost entirely open water.
NOISE_FLOOR = 4e-4  # In linear light: about one step of 8-bit sRGB near black.


class RangeBins(NamedTuple):
    ranges: Array  # BIN_COUNT median ranges in metres, ascending.
    dark: Array  # 3 x BIN_COUNT linear RGB at DARK_QUANTILE, which measures the backscatter.
    contrast: Array  # 3 x BIN_COUNT mean bright colour minus `dark`, which measures the direct signal.


def bin_by_range(samples: PixelSamples) -> RangeBins:
    """Sort the foreground `samples` into BIN_COUNT bins by range, and compute each bin's statistics."""
    colours = samples.colours.compress(samples.foreground_mask, axis=1)
    ranges = samples.ranges[samples.foreground_mask]
    if len(ranges) < MIN_SAMPLES_PER_BIN * BIN_COUNT:
        colours = samples.colours
        ranges = np.full(len(samples.ranges), NO_FOREGROUND_RANGE_M)
    bin_size = len(ranges) // BIN_COUNT
    indices = np.argsort(ranges)[: bin_size * BIN_COUNT].reshape(BIN_COUNT, bin_size)
    sorted_colours = np.sort(colours.take(indices, axis=1), axis=2).astype(float)
    dark = sorted_colours[..., int(DARK_QUANTILE * bin_size)]
    bright = sorted_colours[..., bin_size // 2 : int(BRIGHT_QUANTILE * bin_size)].mean(axis=2)
    return RangeBins(ranges[indices[:, bin_size // 2]].astype(float), dark, bright - dark + NOISE_FLOOR)
