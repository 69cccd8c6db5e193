"""Detection of priors and depth maps in the wrong units: not metres, or not the image's pixels."""

import numpy as np

from ..common.arrays import Array, Size, subsample_rows
from ..common.errors import InputError

MAX_VISIBLE_RANGE_M = 100.0  # Visibility in the clearest sea water is about 80 m.
NO_RETURN_THRESHOLD = 1e6  # Some sources write a huge number in place of infinity.
SAMPLES_PER_SIDE = 24  # Of a depth map, for the unit check.
MIN_FOCUS_DISTANCE_M = 0.05
MIN_GRID_PRIOR_COUNT = 20
# Priors that start at the top left, and span less than this fraction of both sides, are from a smaller image.
MAX_SMALL_GRID_FRACTION = 0.7
# The left and top margins that count as starting there, as fractions. Open water leaves more of the top empty.
MAX_GRID_MARGINS = (0.2, 0.45)


def exceeds_visible_range(z: Array) -> bool:
    """Whether at least half of `z` exceeds MAX_VISIBLE_RANGE_M, as millimetres would. A few may be outliers."""
    return bool(len(z)) and bool(np.mean(z > MAX_VISIBLE_RANGE_M) >= 0.5)


def check_prior_grid(pixels: Array, size: Size, source: str, option_name: str) -> None:
    """Raise InputError if N x 2 `pixels` (u, v) appear to be from an image smaller or larger than `size`.

    The message names `source`, and `option_name` as the way to declare the true size.
    """
    if len(pixels) < MIN_GRID_PRIOR_COUNT:
        return
    min_pixel = pixels.min(axis=0)
    max_pixel = pixels.max(axis=0)
    if (min_pixel < -1).any() or (min_pixel > MAX_GRID_MARGINS * max_pixel).any():
        return
    if (max_pixel < MAX_SMALL_GRID_FRACTION * np.array(size)).all() or np.mean((pixels > size).any(axis=1)) > 0.25:
        raise InputError(
            f"{source} span {max_pixel[0]:.0f}x{max_pixel[1]:.0f} pixels of a {size[0]}x{size[1]} image, so they "
            f"appear to be for another image size: state its width and height with {option_name}"
        )


def check_depth_units(depth: Array, source: str) -> None:
    """Raise InputError, which names `source`, if H x W `depth` is in millimetres or is normalised relative depth."""
    samples = subsample_rows(subsample_rows(depth, SAMPLES_PER_SIDE).T, SAMPLES_PER_SIDE)
    samples = np.sort(samples[(samples > 0) & (samples < NO_RETURN_THRESHOLD)])
    if not len(samples):
        return
    if samples[len(samples) // 20] > MAX_VISIBLE_RANGE_M:
        raise InputError(
            f"{source} is not in metres: 95 % of its values exceed {MAX_VISIBLE_RANGE_M:g}; is it in millimetres?"
        )
    # The upper limits of normalised depth: 8 or 16 bits that were read as millimetres, and floats.
    for limit, name in ((0.255, "255"), (1.0, "1"), (65.535, "65535"), (255.0, "255")):
        if limit / 2 < samples[-1] <= limit * 1.000001 and _is_normalised_to(depth, limit):
            raise InputError(
                f"{source} is normalised from 0 to {name}, so it is relative depth, not metres or millimetres"
            )


def _is_normalised_to(depth: Array, limit: float) -> bool:
    """Whether `depth` is continuous up to `limit`. A sensor's out-of-range value may equal `limit`, but is isolated."""
    finite_depths = depth[(depth > 0) & (depth < np.inf)]
    is_at_limit = np.isclose(finite_depths, limit, rtol=1e-6)
    if not is_at_limit.any() or is_at_limit.all() or finite_depths.max() > finite_depths[is_at_limit][0]:
        return False
    is_continuous = finite_depths[~is_at_limit].max() > 0.9 * limit
    return bool(is_continuous and (limit > 1 or finite_depths.min() < MIN_FOCUS_DISTANCE_M))
