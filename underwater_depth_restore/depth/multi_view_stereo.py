"""Dense depth from several posed views: plane sweeps around a prior depth map, from coarse to fine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..common.arrays import Array, Size
from ..common.image_utils import compute_fitted_size, downsample
from ..geometry.camera import get_ray_grid, undistort_image
from ..tracking.features import normalise_contrast
from .plane_sweep import MAX_STEP, DepthPrior, StereoDepth, View, sweep_planes

PARALLAX_GRID_SIZE = (16, 12)
MAX_LOG_DEPTH = 9.0  # Stands for open water and unknown depth, which have no parallax.


@dataclass(frozen=True)
class StereoConfig:
    longer_side: int = 640  # Pixels, of the finest level's images.
    min_longer_side: int = 100  # Of the coarsest level's.
    step_px: float = 0.6  # Between offsets, at the neighbours' RMS parallax.
    upsampling: int = 2  # Of the neighbours' images.


CONFIG = StereoConfig()


def refine_depth(
    reference: View, neighbours: Sequence[View], log_depth: Array, sigma: Array, config: StereoConfig = CONFIG
) -> StereoDepth:
    """Return the posterior depth of `reference`, at half of the size at which its image is matched.

    The views' images are 8-bit grey, and may be distorted. Neighbours 3 to 15 % of the depth apart work best.
    log_depth, sigma: the prior, at any size. `log_depth` may be +inf or NaN, and is about MAX_LOG_DEPTH there after.
    """
    log_depth = np.fmin(log_depth, MAX_LOG_DEPTH).astype(np.float32)
    sigma = np.nan_to_num(sigma, nan=1, posinf=1).astype(np.float32).clip(1e-3)
    size = compute_fitted_size(reference.camera.size, config.longer_side)
    parallaxes = compute_parallaxes(reference, np.reshape([view.pose for view in neighbours], (-1, 4, 4)), log_depth)
    parallax_px = reference.camera.resize(size).fx * math.sqrt(np.square(parallaxes).sum() / max(len(neighbours), 1))
    step = config.step_px / max(parallax_px, config.step_px / MAX_STEP)
    level_count = min(math.ceil(math.log2(MAX_STEP / step)), int(math.log2(max(max(size) / config.min_longer_side, 1))))
    centre = log_depth
    for level in range(level_count, -1, -1):
        cells = max(size[0] >> level + 1, 1), max(size[1] >> level + 1, 1)
        level_size = 2 * cells[0], 2 * cells[1]
        prior = DepthPrior(cv2.resize(log_depth, cells), cv2.resize(sigma, cells))
        views = [_prepare_neighbour(_normalise_view(view, level_size), config.upsampling) for view in neighbours]
        depth = sweep_planes(
            _normalise_view(reference, level_size), views, cv2.resize(centre, cells), step * 2**level, prior
        )
        centre = depth.log_depth
    return depth


def compute_parallaxes(reference: View, poses: Array, log_depth: Array) -> Array:
    """For each of K x 4 x 4 `poses`: the median image motion, in radians, per unit change of log depth.

    `log_depth` is `reference`'s, at any size.
    """
    depths = np.exp(cv2.resize(log_depth, PARALLAX_GRID_SIZE, interpolation=cv2.INTER_NEAREST)).reshape(-1, 1)
    rays = get_ray_grid(reference.camera.resize(PARALLAX_GRID_SIZE)).reshape(-1, 3)
    baselines = ((poses[:, :3, 3] - reference.pose[:3, 3]) @ reference.pose[:3, :3])[:, None]
    motions = np.linalg.norm(baselines[..., :2] - baselines[..., 2:] * rays[:, :2], axis=2) / depths[:, 0]
    is_surface = depths[:, 0] <= max(math.exp(MAX_LOG_DEPTH - 1), depths.min())
    return np.asarray(np.median(motions[:, is_surface], axis=1))


def _prepare_neighbour(view: View, upsampling: int) -> View:
    """Undistort `view`'s image, and enlarge it by the factor `upsampling` for sub-pixel matching."""
    image = undistort_image(view.image, view.camera.resize(view.image.shape[::-1]))
    return view._replace(image=cv2.resize(image, None, fx=upsampling, fy=upsampling))


def _normalise_view(view: View, size: Size) -> View:
    return view._replace(image=normalise_contrast(downsample(view.image, size)))
