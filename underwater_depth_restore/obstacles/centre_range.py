"""The range to the surface at the centre of the image."""

from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.image_utils import resize_nearest
from ..geometry.camera import Camera
from ..water.samples import SAMPLE_SIZE
from .standoff import Standoff

PATCH_RADIUS = 2  # In cells of SAMPLE_SIZE, the size at which the restoration node receives sigma.
MAX_PLANE_RATIO = 1.15  # Depth beyond this multiple of the stand-off plane's was seen through the surface.


class CentreRange(NamedTuple):
    distance: float  # In metres, along the optical axis.
    sigma: float  # In metres. It is 0 for a given depth without a sigma.


def measure_centre_range(
    depth_map: Array, sigma: Array, camera: Camera, standoff: Standoff | None
) -> CentreRange | None:
    """Return the median depth around the image's centre, or None for open water and unknown depth.

    `depth_map` and `sigma` are in metres, at any size. The depth map often shows what is behind a net, so where it is
    clearly beyond the plane of `standoff`, the range is to that plane.
    """
    patch = tuple(slice(side // 2 - PATCH_RADIUS, side // 2 + PATCH_RADIUS) for side in SAMPLE_SIZE[::-1])
    z = resize_nearest(depth_map, SAMPLE_SIZE)[patch].ravel()
    z = np.where(z > 0, z, np.inf)
    median_index = np.argsort(z)[(len(z) - 1) // 2]
    distance = float(z[median_index])
    if standoff is not None:
        ray = camera.rays((np.array([camera.size]) - 1) / 2)[0]
        inverse_plane_z = float(ray @ standoff.point) / standoff.distance**2
        if distance * inverse_plane_z > MAX_PLANE_RATIO:
            tilt_error = np.linalg.norm(np.cross(ray, standoff.normal)) / (ray @ standoff.normal) * standoff.angle_sigma
            relative_sigma = float(np.hypot(standoff.distance_sigma / standoff.distance, tilt_error))
            return CentreRange(1 / inverse_plane_z, relative_sigma / inverse_plane_z)
    distance_sigma = float(np.nan_to_num(resize_nearest(sigma, SAMPLE_SIZE)[patch].ravel()[median_index]))
    return CentreRange(distance, distance_sigma) if np.isfinite(distance) else None
