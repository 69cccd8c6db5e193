"""A coloured point cloud of the pixels whose depth has a low relative sigma."""

import numpy as np

from ..common.arrays import Array
from ..common.image_utils import resize_nearest, to_uint8
from ..geometry.camera import Camera, get_ray_grid
from ..settings import CloudSettings

EDGE_STEP = 0.05  # In log depth. A point between its two neighbours, and this far from both, is a flying pixel.
MIN_RETAINED_FRACTION = 0.25  # Of the finite depths. A cloud with fewer gets a warning.
WARNING_SAMPLE_SIZE = (40, 30)
EDGE_WIDTH = 1 / 160  # The distance to the neighbours of EDGE_STEP, as a fraction of the image's width.


def make_point_cloud(
    rgb: Array, depth_map: Array, sigma: Array, camera: Camera, settings: CloudSettings
) -> tuple[Array, Array]:
    """Return N x 3 points in the optical frame, in metres, and their N x 3 8-bit colours from `rgb`.

    `depth_map` and `sigma` are H x W, in metres. Open water, unknown depth, flying pixels and pixels whose
    sigma / depth exceeds `settings.cloud_max_error` are excluded.
    """
    step = max(camera.width / settings.cloud_width, 1)
    size = max(round(camera.width / step), 1), max(round(camera.height / step), 1)
    z = resize_nearest(depth_map, size)
    z_sigma = resize_nearest(sigma, size)
    is_valid = np.isfinite(z) & (z > 0)
    is_flying = _find_flying_pixels(np.log(np.where(is_valid, z, 1e3)))
    is_retained = is_valid & ~is_flying & (z_sigma <= settings.cloud_max_error * np.where(is_valid, z, 0))
    colours = to_uint8(resize_nearest(rgb, size))
    return get_ray_grid(camera.resize(size))[is_retained] * z[is_retained, None], colours[is_retained]


def _find_flying_pixels(log_depth: Array) -> Array:
    """Return the mask of flying pixels, which a blurred edge leaves between a surface and its background.

    A thin object is nearer than both of its neighbours, so it is not flagged.
    """
    radius = max(round(log_depth.shape[1] * EDGE_WIDTH), 1)
    padded = np.pad(log_depth, radius, mode="edge")
    inner = slice(radius, -radius)
    above_and_below = padded[: -2 * radius, inner], padded[2 * radius :, inner]
    left_and_right = padded[inner, : -2 * radius], padded[inner, 2 * radius :]
    is_flying = np.zeros(log_depth.shape, bool)
    for pair in (above_and_below, left_and_right):
        is_flying |= np.minimum(log_depth - np.minimum(*pair), np.maximum(*pair) - log_depth) > EDGE_STEP
    return is_flying


def get_sparse_cloud_warning(depth_map: Array, sigma: Array, settings: CloudSettings) -> str:
    """Return a warning if `cloud_max_error` excludes most finite depths, or else an empty string.

    `depth_map` and `sigma` are H x W, in metres.
    """
    z = resize_nearest(depth_map, WARNING_SAMPLE_SIZE)
    z_sigma = resize_nearest(sigma, WARNING_SAMPLE_SIZE)
    is_valid = np.isfinite(z) & (z > 0)
    relative_sigmas = z_sigma[is_valid] / z[is_valid]
    if (
        not len(relative_sigmas)
        or (fraction := np.mean(relative_sigmas <= settings.cloud_max_error)) >= MIN_RETAINED_FRACTION
    ):
        return ""
    return (
        f"depth/points has only {fraction:.0%} of the finite depths: the median sigma is "
        f"{np.median(relative_sigmas):.0%} of depth and cloud_max_error is {settings.cloud_max_error:g}; "
        "obstacles/detections is not filtered"
    )
