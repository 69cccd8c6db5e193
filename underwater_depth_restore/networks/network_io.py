"""The input maps and output channels of a depth network, common to training and inference.

A network returns a *prediction*: a coarse CHANNEL_COUNT x h x w map with the channels below. Besides depth, it
parameterises the covariance of the depth errors between cells, through which the fusion propagates sparse priors.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import fill_from_nearest
from ..geometry.camera import Camera, compute_nearest_indices, get_ray_grid

LOG_DEPTH = 0  # Log of z in metres.
OPEN_WATER = 1  # Log odds.
CORRELATED_SIGMA = 2  # Sigma, in log depth, of the error that is correlated between cells of similar embedding.
INDEPENDENT_SIGMA = 3  # Sigma of the error that is independent between cells, as at an edge.
ERROR_MODES = slice(4, 7)  # Global error patterns, such as a tilt, each at one sigma.
EMBEDDING = slice(7, 13)  # Coordinates in which the cells of one surface are close together.
CHANNEL_COUNT = 13

OPEN_WATER_THRESHOLD = 0.2  # Log odds above which a cell is open water. They are underestimated on real water.
SCALE_SIGMA = 0.35  # Of a network's log scale without priors.
JITTER = 2e-5  # Added to each prior's variance, to keep the covariance well conditioned.
PRIOR_MAP_SIGMA = 10 / 320  # Of the paper's map M2, as a fraction of the map's width.
MAX_RAY_SLOPE = 2  # The largest |x / z| and |y / z| in the training data.


def get_prediction_size(prediction: Array) -> Size:
    """Return the width and height of a CHANNEL_COUNT x h x w `prediction`."""
    return get_image_size(prediction[0])


def compute_shape_variance(prediction: Array) -> Array:
    """Return the h x w variance of `prediction`'s log depth, excluding the error of its global scale."""
    return np.asarray(np.square(prediction[CORRELATED_SIGMA : ERROR_MODES.stop]).sum(axis=0))


def compute_correlation(distance: Any, one: Any = 1) -> Any:
    """Return the correlation of two cells' errors from their embedding `distance`: 1 at 0, decaying as 3 / distance².

    It is a mixture of Matern 3/2 kernels over length scales, and runs in both torch and Numba.
    Numba passes a float32 `one` to avoid promotion to float64.
    """
    proximity = one / (one + distance)
    return proximity * proximity * (one + (one + one) * (one - proximity))


@lru_cache(maxsize=8)
def compute_ray_map(camera: Camera, size: Size) -> Array:
    """Return 2 x h x w: x / z and y / z of each cell's ray in the optical frame, which encode the focal length."""
    return np.ascontiguousarray(
        get_ray_grid(camera.resize(size))[..., :2].transpose(2, 0, 1).clip(-MAX_RAY_SLOPE, MAX_RAY_SLOPE)
    )


def make_prior_maps(priors: Array, image_size: Size, map_size: Size, is_metric: bool = False) -> Array:
    """Return the UMdepth paper's prior maps, 2 x h x w at `map_size`. They are zero without priors.

    `priors` is N x 3 or wider: u and v in pixels of an image of `image_size`, and z in metres.
    M1 is the nearest prior's depth: in metres if `is_metric`, otherwise divided by the median (scale-invariant).
    M2 is a Gaussian of the distance to that prior, with a peak of 1.
    """
    maps = np.zeros((2, map_size[1], map_size[0]), np.float32)
    if len(priors):
        rows, columns = compute_nearest_indices(priors[:, :2], image_size, map_size)
        depths = priors[:, 2]
        maps[0, rows, columns] = depths if is_metric else depths / np.median(depths)
        maps[0], distance = fill_from_nearest(maps[0], maps[0] == 0)
        maps[1] = np.exp(-0.5 * (distance / (PRIOR_MAP_SIGMA * map_size[0])).clip(max=8) ** 2)
    return maps


def make_heuristic_prediction(log_depth: Array) -> Array:
    """Return a CHANNEL_COUNT x h x w prediction for a network that outputs only the h x w `log_depth`.

    Errors are assumed to be correlated between cells of similar position and depth, and to be larger at edges.
    """
    height, width = log_depth.shape
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    relative_log_depth = log_depth - np.median(log_depth)
    gradient = cv2.morphologyEx(log_depth, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    prediction = np.zeros((CHANNEL_COUNT, height, width), np.float32)
    prediction[LOG_DEPTH] = log_depth
    prediction[OPEN_WATER] = -10  # No cell is open water.
    prediction[CORRELATED_SIGMA] = 0.15
    prediction[INDEPENDENT_SIGMA] = 0.01 + 0.15 * gradient
    prediction[ERROR_MODES] = (
        0.05 * x,
        0.1 * y,
        0.2 * relative_log_depth,
    )  # Horizontal tilt, vertical tilt, depth contrast.
    prediction[EMBEDDING][:3] = 1.5 * x, 1.5 * y, 2 * relative_log_depth
    return prediction
