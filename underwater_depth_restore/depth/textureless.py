"""Textureless surfaces that the network classifies as open water, but that priors have measured.

A textureless wall and open water look alike, so priors classify each connected textureless region of the image:

- Priors that are mutually consistent, and about as dense as in the whole frame, indicate a surface. A single range
  return suffices if it is the frame's only prior. The predicted depth is invalid there, so only the priors are used.
- Sensor priors that fail that test may be a surface or outliers. The region is unknown.
- A few tracked features are marine snow, and the region stays open water.

Without priors, open water is reported only if the image also has foreground. Otherwise it is unknown. An edge within
open water may be an object that the network missed, or a mark on a wall, so it gets the predicted depth and a large
sigma.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import downsample
from ..geometry.camera import compute_nearest_indices, rescale_pixels
from ..networks import network_io
from ..scale.types import Scale
from ..tracking.particles import find_particles
from .coarse import CoarseDepth, clear_open_water_at_priors, upsample_2x
from .fusion import fuse_priors
from .priors import subsample_priors


@dataclass(frozen=True)
class TexturelessConfig:
    edge_levels: int = 12  # A larger gradient of the high-pass image, in 8-bit levels, is an object's edge.
    texture_levels: int = 5  # A larger gradient is faint texture, such as a distant seabed's.
    texture_log_odds: float = 1.8  # Subtracted from open water's log odds where there is faint texture.
    gap_cells: int = 4  # Radius of the morphological closing that fills seams and particles in a surface.
    dilation_cells: int = 2  # Radius by which a surface is then dilated.
    boundary_cells: int = 3  # Priors this near the boundary of open water belong to the foreground.
    min_density_ratio: float = 0.25  # A surface's density of priors, divided by the whole frame's.
    min_foreground_fraction: float = 0.003  # Of the image, for the remainder to count as open water.
    isolated_edge_sigma: float = 1.0  # Of the log depth of an edge within open water.
    min_tracks: int = 12  # For a surface that no sensor has measured.
    max_fitted_priors: int = 120  # A textureless surface is smooth, so more priors would only cost time.
    shape_sigma: float = 0.3  # Of a textureless surface's log depth, away from its priors.


CONFIG = TexturelessConfig()


def correct_open_water(depth: CoarseDepth, small: Array, sensed: Array, features: Array, size: Size) -> CoarseDepth:
    """Return `depth` with open water replaced by a surface, or marked unknown, where priors measured something.

    `small` is the 8-bit RGB image at any size, and the N x 4 priors `sensed` and `features` are in an image of `size`.
    """
    water_mask = depth.open_water > 0
    if not water_mask.any():
        return depth
    priors = np.concatenate([sensed, features])
    cells = compute_nearest_indices(priors[:, :2], size, get_image_size(water_mask))
    interior_mask = cv2.erode(water_mask.view(np.uint8), _make_square_kernel(CONFIG.boundary_cells))
    gradient = _compute_gradient(downsample(small, get_image_size(water_mask)))
    is_textureless = gradient <= CONFIG.edge_levels
    surface_mask, unknown_mask = _classify_regions(
        water_mask & is_textureless, interior_mask, priors, len(sensed), size
    )
    if unknown_mask.any():
        depth = depth._replace(unknown_mask=cv2.dilate(unknown_mask, _make_square_kernel(CONFIG.dilation_cells)) > 0)
    if surface_mask.any():
        surface_priors = subsample_priors(priors[surface_mask[cells] > 0], size, CONFIG.max_fitted_priors)
        surface_mask = cv2.morphologyEx(surface_mask, cv2.MORPH_CLOSE, _make_square_kernel(CONFIG.gap_cells))
        surface_mask = cv2.dilate(surface_mask, _make_square_kernel(CONFIG.dilation_cells)) * (
            water_mask | is_textureless
        )
        depth = _fit_surface(depth, surface_mask, surface_priors, size)
    if (~water_mask).mean() < CONFIG.min_foreground_fraction:
        depth = depth._replace(unknown_mask=water_mask)
    is_isolated_edge = ~is_textureless & (interior_mask > 0) & (depth.open_water > 0)
    depth = depth._replace(sigma=np.where(is_isolated_edge, np.float32(CONFIG.isolated_edge_sigma), depth.sigma))
    is_narrow_surface = _find_measured_narrow_regions(water_mask, interior_mask, cells, len(sensed))
    open_water = np.where(is_isolated_edge | is_narrow_surface, 0, depth.open_water)
    open_water -= np.float32(CONFIG.texture_log_odds) * (gradient > CONFIG.texture_levels) * (open_water > 0)
    return depth._replace(open_water=clear_open_water_at_priors(open_water, priors, size))


def _classify_regions(
    water_mask: Array, interior_mask: Array, priors: Array, sensor_count: int, size: Size
) -> tuple[Array, Array]:
    """Return float32 masks of the regions of textureless `water_mask` that are a surface, and that may be one.

    The first `sensor_count` of the N x 4 `priors`, in an image of `size`, are from sensors.
    """
    # A prior on a visible object, such as a rope or a fish, is in no textureless region, and is ignored.
    _, labels = cv2.connectedComponents(water_mask.view(np.uint8), connectivity=4)
    prior_labels = (labels * interior_mask)[compute_nearest_indices(priors[:, :2], size, get_image_size(labels))]
    surface_mask, unknown_mask = np.zeros((2, *water_mask.shape), np.float32)
    for label in np.unique(prior_labels[prior_labels > 0]):
        region_mask = labels == label
        is_in_region = prior_labels == label
        is_measured = is_in_region[:sensor_count].any()
        is_dense = is_in_region.mean() >= CONFIG.min_density_ratio * region_mask.mean() and (
            is_measured or is_in_region.sum() >= CONFIG.min_tracks
        )
        if is_dense and _is_surface(subsample_priors(priors[is_in_region], size), size):
            surface_mask[region_mask] = 1
        elif is_measured:
            unknown_mask[region_mask] = 1
    return surface_mask, unknown_mask


def _compute_gradient(rgb: Array) -> Array:
    """Return each cell's high-pass gradient in 8-bit levels. The filter removes smooth changes, such as a lamp's."""
    high_pass = cv2.subtract(rgb, cv2.blur(rgb, (5, 5)), dtype=cv2.CV_16S)
    return np.asarray(cv2.morphologyEx(high_pass, cv2.MORPH_GRADIENT, _make_square_kernel(1)).max(axis=2))


def _find_measured_narrow_regions(
    water_mask: Array, interior_mask: Array, cells: tuple[Array, Array], sensor_count: int
) -> Array:
    """Return the mask of open-water regions that have no interior, and that priors have measured.

    The first `sensor_count` of the priors' `cells` are from sensors. One is enough, but features must be dense.
    """
    count, labels = cv2.connectedComponents(water_mask.view(np.uint8), connectivity=4)
    prior_fractions = np.bincount(labels[cells], minlength=count) / max(len(cells[0]), 1)
    is_narrow_and_measured = prior_fractions > CONFIG.min_density_ratio * np.bincount(labels.ravel()) / labels.size
    is_narrow_and_measured[labels[cells][:sensor_count]] = True
    is_narrow_and_measured[labels[interior_mask > 0]] = is_narrow_and_measured[0] = False
    return np.asarray(is_narrow_and_measured[labels])


def _is_surface(priors: Array, size: Size) -> bool:
    """Whether most `priors` have neighbours at a similar depth. A sonar's noise has random ranges."""
    return (
        len(priors) < CONFIG.min_tracks
        or float(find_particles(priors, np.ones(len(priors), bool), max(size)).mean()) < 0.5
    )


def _fit_surface(depth: CoarseDepth, mask: Array, priors: Array, size: Size) -> CoarseDepth:
    """Replace `depth` within the h x w `mask` by a regression of `priors` alone, about a fronto-parallel plane."""
    plane = network_io.make_heuristic_prediction(np.full_like(mask, np.median(np.log(priors[:, 2]))))
    plane[network_io.CORRELATED_SIGMA] = CONFIG.shape_sigma
    fused = fuse_priors(plane, rescale_pixels(priors[:, :2], size, get_image_size(mask)), priors, Scale())
    log_depth = upsample_2x(plane[network_io.LOG_DEPTH] + fused.correction)
    return depth._replace(
        log_depth=depth.log_depth + upsample_2x(mask) * (log_depth - depth.log_depth),
        sigma=np.where(mask, fused.sigma.astype(np.float32), depth.sigma),
        open_water=np.where(mask, 0, depth.open_water),
        evidence=depth.evidence._replace(measured_mask=mask > 0),
    )


def _make_square_kernel(radius: int) -> Array:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
