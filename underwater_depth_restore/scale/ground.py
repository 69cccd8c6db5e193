"""Metric scale from a downward range sensor whose beams meet the seabed outside the camera's view."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, get_image_size
from ..geometry.camera import Camera
from ..networks import network_io
from .types import Scale


@dataclass(frozen=True)
class GroundConfig:
    flat_sigma: float = 0.08  # Of the log scale, on a flat seabed.
    roughness_sigma_factor: float = 1.1  # Of the log scale, per unit of RMS log residual from the plane.
    min_point_count: int = 20
    min_ray_slope: float = 0.12  # Vertical drop per metre of z, for a ray to count as intersecting the seabed.
    near_fraction: float = 0.6  # Only the nearer seabed is likely to continue under the vehicle.
    seabed_quantile: float = 0.7  # Of the points' drops, for the initial altitude. Most clutter is above the seabed.
    slope_sigma: float = 0.1  # Of the seabed's slope, including the network's error.
    height_sigma: float = 0.1  # Of the seabed's height, as a fraction of the altitude.
    clutter_penalty: float = 4  # Factor on the squared residual of a point above the plane, in its Cauchy weight.
    independent_points: int = 8  # The effective sample size: the errors of adjacent cells are correlated.
    fit_iterations: int = 6
    min_altitude_m: float = 0.05


CONFIG = GroundConfig()


class Ground(NamedTuple):
    """A measurement of the seabed, in the camera's optical frame."""

    hits: Array  # N x 3 range returns on the seabed, in metres.
    up: Array  # A unit vector.
    source: str = "ground"
    stamp: float | None = None  # Of the reading.


def measure_ground_scale(log_depth: Array, open_water: Array, camera: Camera, ground: Ground) -> Scale | None:
    """Return the scale at which a plane fitted to the visible seabed passes through `ground.hits`.

    `log_depth` is h x w log z at the map's scale, and `open_water` is h x w log odds. The sigma grows with the
    seabed's roughness. Returns None if no seabed is visible.
    """
    points = _unproject_seabed(log_depth, open_water, camera, ground.up)
    if len(points) < CONFIG.min_point_count:
        return None
    unscaled_altitude, slope = _fit_plane(
        points[points[:, 2] <= np.quantile(points[:, 2], CONFIG.near_fraction)], ground.up
    )
    drops = -points @ ground.up
    altitude = float(np.median(-ground.hits @ ground.up - ground.hits @ slope))
    if min(altitude, unscaled_altitude) < CONFIG.min_altitude_m:
        return None
    plane_drops = np.maximum(unscaled_altitude + points @ slope, 0.1 * unscaled_altitude)
    # The beam may have hit a boulder, so its height is modelled as one sample of the visible heights.
    heights = np.log(drops / plane_drops)
    sigma = math.hypot(CONFIG.flat_sigma, CONFIG.roughness_sigma_factor * np.sqrt(np.mean(heights**2)))
    return Scale(math.log(altitude / unscaled_altitude) - float(np.median(heights)), sigma)


def _unproject_seabed(log_depth: Array, open_water: Array, camera: Camera, up: Array) -> Array:
    """Return the foreground below the horizon: N x 3 points in the optical frame, at the map's scale."""
    x, y = network_io.compute_ray_map(camera, get_image_size(log_depth))[:, ::2, ::2]
    rays = np.stack([x, y, np.ones_like(x)], axis=-1)
    is_seabed = (open_water[::2, ::2] < 0) & (rays @ up < -CONFIG.min_ray_slope)
    return np.asarray(rays[is_seabed] * np.exp(log_depth[::2, ::2][is_seabed])[:, None])


def _fit_plane(points: Array, up: Array) -> tuple[float, Array]:
    """Return the altitude and slope of the plane: drop below the camera = altitude + slope . horizontal position.

    The fit is iteratively reweighted least squares, with a prior that the seabed is level.
    """
    drop = -points @ up
    horizontal = points + drop[:, None] * up
    initial_altitude = np.quantile(drop, CONFIG.seabed_quantile)
    design_matrix = np.column_stack([np.ones(len(drop)), horizontal]) / initial_altitude
    level_prior = np.diag([0, 1, 1, 1]) / CONFIG.slope_sigma**2
    plane = np.array([initial_altitude, 0, 0, 0])
    for _ in range(CONFIG.fit_iterations):
        residual = (drop / initial_altitude - design_matrix @ plane) / CONFIG.height_sigma
        weight = 1 / (1 + np.where(residual < 0, CONFIG.clutter_penalty, 1) * residual**2)
        weighted = design_matrix.T * weight * (CONFIG.independent_points / CONFIG.height_sigma**2 / weight.sum())
        plane = np.linalg.solve(weighted @ design_matrix + level_prior, weighted @ drop / initial_altitude)
    return plane[0], plane[1:]
