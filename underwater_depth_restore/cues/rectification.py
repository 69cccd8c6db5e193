"""Rectification of a stereo pair, for any distortion model and any direction of the baseline."""

import math
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, Size
from ..common.image_utils import compute_fitted_size, downsample
from ..geometry.camera import Camera, get_ray_grid
from ..geometry.stereo_camera import StereoCamera

MAX_SLOPE = 1.5  # Of a rectified ray's |x / z| and |y / z|. A fisheye's periphery is omitted.
MAP_STEP = 4  # The maps are computed at every 4th pixel, and interpolated.


class RectifiedView(NamedTuple):
    source_size: Size  # The size to which the image is reduced first.
    source_pixels: Array  # H x W x 2: each rectified pixel's u and v at that size.
    valid_mask: Array  # H x W uint8: nonzero where that is in the image.

    def rectify_image(self, grey: Array) -> Array:
        reduced = downsample(grey, self.source_size)
        return cv2.remap(reduced, self.source_pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


class Rectification(NamedTuple):
    """Both views have one pinhole `camera` and one orientation, and the right one is displaced along +x."""

    camera: Camera
    rectified_from_left: Array  # 3 x 3.
    left: RectifiedView
    right: RectifiedView


@lru_cache(maxsize=2)
def plan_rectification(stereo: StereoCamera, longer_side: int) -> Rectification:
    """The rectified images cover the left view, with at most `longer_side` pixels on a side."""
    x_axis = stereo.baseline / np.linalg.norm(stereo.baseline)
    y_axis = np.cross((0, 0, 1), x_axis)
    y_axis /= np.linalg.norm(y_axis)
    rotation = np.array([x_axis, y_axis, np.cross(x_axis, y_axis)])
    rays = get_ray_grid(stereo.left.resize((64, 64))).reshape(-1, 3) @ rotation.T
    slopes = (rays[:, :2] / rays[:, 2:].clip(1e-3)).clip(-MAX_SLOPE, MAX_SLOPE)
    extent = np.ptp(slopes, axis=0)
    focal = float(min(stereo.fx, longer_side / extent.max()))
    width, height = (MAP_STEP * math.ceil(focal * side / MAP_STEP) for side in extent)
    cx, cy = (-focal * slopes.min(axis=0)).tolist()
    camera = Camera(width, height, focal, focal, cx, cy)
    return Rectification(
        camera,
        rotation,
        _plan_view(camera, stereo.left, rotation.T),
        _plan_view(camera, stereo.right, stereo.rotation @ rotation.T),
    )


def _plan_view(rectified: Camera, source: Camera, source_from_rectified: Array) -> RectifiedView:
    source = source.resize(compute_fitted_size(source.size, round(max(source.size) * rectified.fx / source.fx)))
    grid = rectified.resize((rectified.width // MAP_STEP, rectified.height // MAP_STEP))
    pixels, is_visible = source.project(get_ray_grid(grid).reshape(-1, 3) @ source_from_rectified.T)
    pixels = cv2.resize(pixels.reshape(grid.height, grid.width, 2).astype(np.float32), rectified.size)
    visible_fraction = cv2.resize(is_visible.reshape(grid.height, grid.width).astype(np.float32), rectified.size)
    valid_mask = np.pad(visible_fraction[2:-2, 2:-2] > 0.999, 2)  # The interpolation does not extrapolate.
    return RectifiedView(source.size, pixels, valid_mask.view(np.uint8))
