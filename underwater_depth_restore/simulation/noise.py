"""Random sampling and procedural noise for the simulator."""

import cv2
import numpy as np
from numpy.random import Generator

from ..common.arrays import Array


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def make_fractal_noise(rng: Generator, size: int, slope: float, max_wavelength: float = 1.0) -> Array:
    """Return `size` x `size` tileable noise with unit variance. A larger spectral `slope` is smoother.

    `max_wavelength` is the size of the largest features, as a fraction of `size`.
    """
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)) * size
    spectrum = np.fft.rfft2(rng.standard_normal((size, size))) * np.maximum(frequency, 1 / max_wavelength) ** -slope
    spectrum[0, 0] = 0
    noise = np.fft.irfft2(spectrum, (size, size))
    return np.asarray(noise / noise.std(), np.float32)


def make_cellular_noise(rng: Generator, size: int, count: int) -> Array:
    """Return `size` x `size` distances to the nearest of `count` random points, normalised to a mean of 1."""
    background = np.ones((size, size), np.uint8)
    background[tuple(rng.integers(size, size=(2, count)))] = 0
    distance = cv2.distanceTransform(background, cv2.DIST_L2, 5)
    return np.asarray(distance / distance.mean())


def interpolate_noise(noise: Array, x: Array, y: Array) -> Array:
    """Sample the tileable `noise` bilinearly at `x` and `y`, which have equal shapes and are in units of tiles."""
    columns, rows = ((np.reshape(axis % 1, (-1, axis.shape[-1])) * len(noise)).astype(np.float32) for axis in (x, y))
    if len(rows) > 30000:  # OpenCV's limit is 32767.
        return np.concatenate(
            [interpolate_noise(noise, *half) for half in zip(*(np.array_split(a, 2) for a in (x, y)), strict=True)]
        )
    return cv2.remap(noise, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP).reshape(x.shape)


def interpolate_noise_3d(noise: Array, points: Array) -> Array:
    """Return 3D noise of about unit variance from the 2D `noise`, at ... x 3 `points` in units of tiles."""
    x, y, z = np.moveaxis(points, -1, 0)
    return (
        np.asarray(
            interpolate_noise(noise, x, y)
            + interpolate_noise(noise, y + 0.3, z)
            + interpolate_noise(noise, z + 0.6, x + 0.2)
        )
        / 1.7
    )
