"""Array and size type aliases, and array utilities."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Size: TypeAlias = tuple[int, int]  # Width and height, in OpenCV's order.
SIGMA_PER_MAD = 1.48  # A normal distribution's standard deviation over its median absolute deviation.


def get_image_size(image: Array) -> Size:
    """Return (width, height) of an H x W or H x W x C `image`."""
    return image.shape[1], image.shape[0]


def has_same_aspect_ratio(first: Size, second: Size) -> bool:
    """Whether the aspect ratios match, within rounding and codec padding such as 1080 rows to 1088."""
    aspect_quotient = first[0] * second[1] / (first[1] * second[0])
    return abs(aspect_quotient - 1) <= 0.01 + 1 / min(*first, *second)


def subsample_rows(rows: Any, max_count: int) -> Any:
    """Return a strided slice of `rows` with at most `max_count` elements."""
    return rows[:: max(math.ceil(len(rows) / max_count), 1)]


def interpolate_rows(query_stamps: Array, stamps: Array, rows: Array) -> Array:
    """Linearly interpolate N x C `rows`, sampled at N increasing `stamps`, at `query_stamps` of any shape.

    Queries outside `stamps` are clamped to the first or last row.
    """
    position = np.interp(query_stamps, stamps, np.arange(len(stamps)))
    lower_index = position.astype(int)
    upper_index = np.minimum(lower_index + 1, len(stamps) - 1)
    weight = (position - lower_index)[..., None]
    return np.asarray(rows[lower_index] * (1 - weight) + rows[upper_index] * weight)
