"""Projection into a keyframe, and interpolation of its images at scattered pixels."""

import numpy as np

from ..common.arrays import Array
from ..common.compiled import compiled
from ..geometry.transforms import transform_points
from .types import Keyframe


def project_points(keyframe: Keyframe, points: Array) -> tuple[Array, Array]:
    """Return the N x 2 pixels and N depths of N x 3 float32 world `points`. A depth is never below 1e-9."""
    projected = transform_points(keyframe.camera.matrix @ np.linalg.inv(keyframe.world_from_camera)[:3], points)
    depths = np.maximum(projected[:, 2], 1e-9)
    return projected[:, :2] / depths[:, None], depths


def sample_view(image: Array, keyframe: Keyframe, pixels: Array) -> Array:
    """Interpolate h x w x C `image`, which is `keyframe`'s view at any size, at N x 2 full-size `pixels`."""
    height, width, _ = image.shape
    return sample_bilinear(image, pixels, width / keyframe.camera.width, height / keyframe.camera.height)


@compiled(fastmath=True)
def sample_bilinear(image: Array, pixels: Array, x_scale: float, y_scale: float) -> Array:
    """Return N x C float32 values of H x W x C `image` at N x 2 finite `pixels` (u, v), clamped to its border.

    `x_scale` and `y_scale` are the size of `image` over the size that `pixels` refer to.
    """
    height, width, channel_count = image.shape
    values = np.empty((len(pixels), channel_count), np.float32)
    for index in range(len(pixels)):
        u = min(max((pixels[index, 0] + 0.5) * x_scale - 0.5, 0.0), width - 1.0)
        v = min(max((pixels[index, 1] + 0.5) * y_scale - 0.5, 0.0), height - 1.0)
        left = int(u)
        top = int(v)
        right = min(left + 1, width - 1)
        bottom = min(top + 1, height - 1)
        for channel in range(channel_count):
            upper = image[top, left, channel] * (left + 1 - u) + image[top, right, channel] * (u - left)
            lower = image[bottom, left, channel] * (left + 1 - u) + image[bottom, right, channel] * (u - left)
            values[index, channel] = upper * (top + 1 - v) + lower * (v - top)
    return values
