"""The sRGB transfer curve (IEC 61966-2-1), on values from 0 to 1."""

from functools import cache

import numpy as np

from .arrays import Array


def to_linear(encoded: Array) -> Array:
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def from_linear(linear: Array, max_value: float = 1.0) -> Array:
    linear = linear.clip(0, max_value)
    return np.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


def encode_uint8(linear: Array) -> Array:
    return np.asarray(np.rint(255 * from_linear(linear)), np.uint8)


UINT8_TO_LINEAR = to_linear(np.arange(256) / 255).astype(np.float32)


@cache
def get_linear_table(white_level: int, linear: bool) -> Array:
    """Return a float32 lookup table from pixel values 0 to `white_level` to linear light.

    `linear` says that the pixel values are already linear, not sRGB.
    """
    values = np.arange(white_level + 1) / white_level
    return np.asarray(values if linear else to_linear(values), np.float32)
