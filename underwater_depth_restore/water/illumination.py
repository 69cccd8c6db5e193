"""The illumination field: the smooth pattern, fixed in the image, of lamp falloff and lens vignetting.

It is a 2D Legendre polynomial in the log of each channel. `Water.illumination` has its 3 x BASIS_SIZE coefficients.
"""

from functools import cache

import numpy as np
from numpy.polynomial.legendre import legvander

from ..common.arrays import Array, Size
from ..geometry.camera import make_pixel_grid

MAX_DEGREE = 6
# The (x, y) degree of each basis function. The constant is omitted, because it equals a change of exposure.
BASIS_DEGREES = np.array(
    [(x_degree, total - x_degree) for total in range(1, MAX_DEGREE + 1) for x_degree in range(total + 1)]
)
BASIS_SIZE = len(BASIS_DEGREES)
GAIN_MAP_SIZE = (48, 36)
MAX_GAIN = 8.0  # Green's gain, and the other channels' relative to it, are clipped to [1 / MAX_GAIN, MAX_GAIN].


def evaluate_basis(positions: Array) -> Array:
    """Return the N x BASIS_SIZE basis at `positions`, N x 2 (x, y) image coordinates from 0 to 1.

    Each basis function has a mean square of 1 over the image.
    """
    x_basis, y_basis = (
        legvander(2 * axis - 1, MAX_DEGREE) * np.sqrt(2 * np.arange(MAX_DEGREE + 1) + 1) for axis in positions.T
    )
    return np.asarray(x_basis[:, BASIS_DEGREES[:, 0]] * y_basis[:, BASIS_DEGREES[:, 1]], np.float32)


@cache
def evaluate_basis_on_grid(size: Size) -> Array:
    """Return the basis at each cell centre of a (width, height) `size` grid, in row-major order."""
    return evaluate_basis((make_pixel_grid(size).reshape(-1, 2) + 0.5) / size)


def compute_flat_field_gains(coefficients: Array, basis: Array) -> Array:
    """Return 3 x N gains that cancel the field with 3 x BASIS_SIZE `coefficients`, given the N x BASIS_SIZE `basis`."""
    log_gains = -coefficients.astype(np.float32) @ basis.T
    limit = np.float32(np.log(MAX_GAIN))
    return np.asarray(np.exp((log_gains - log_gains[1]).clip(-limit, limit) + log_gains[1].clip(-limit, limit)))


def compute_flat_field_map(coefficients: Array) -> Array:
    """Return the 3 x h x w gains for the whole image."""
    gains = compute_flat_field_gains(coefficients, evaluate_basis_on_grid(GAIN_MAP_SIZE))
    return gains.reshape(3, *GAIN_MAP_SIZE[::-1])
