"""The part of the keyframes' depth that is reliable enough to map."""

from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size, subsample_rows
from ..common.errors import InputError
from ..common.image_utils import compute_fitted_size, resize_nearest
from ..geometry.camera import Camera, get_ray_grid
from ..geometry.transforms import transform_points
from .types import Keyframe, Reconstruction

MAX_RELATIVE_SIGMA = 0.15
MIN_RELATIVE_SIGMA = 0.003  # A smaller sigma is raised to this, which bounds the weights.
MAX_DEPTH_RATIO = 4.0  # To the keyframe's median depth. Farther depth would cost many voxels for little accuracy.
MAX_DEPTH_SIDE_PX = 640
MAX_SAMPLED_KEYFRAMES = 200
POINT_SAMPLE_SIDE_PX = 40


class ReliableDepth(NamedTuple):
    depth_map: Array  # H x W float32 z. +inf is open water, and NaN is unknown, uncertain or too far.
    relative_sigma: Array  # H x W float32 sigma / z, which is MAX_RELATIVE_SIGMA where z is not finite.
    is_known: Array  # H x W booleans, false where the keyframe has no depth at all, as under a mask.
    camera: Camera  # At the size of `depth_map`.
    world_from_camera: Array

    @property
    def max_depth(self) -> float:
        return float(self.depth_map.max(initial=0, where=np.isfinite(self.depth_map)))

    def sample_points(self, longer_side: int) -> tuple[Array, Array]:
        """Return N x 3 world points and their N depths, on a grid with at most `longer_side` cells a side."""
        size = compute_fitted_size(self.camera.size, longer_side)
        z = resize_nearest(self.depth_map, size)
        is_finite = np.isfinite(z)
        points = get_ray_grid(self.camera.resize(size))[is_finite] * z[is_finite, None]
        return transform_points(self.world_from_camera, points), z[is_finite]


def load_reliable_depth(keyframe: Keyframe) -> ReliableDepth:
    depth_map, sigma = keyframe.load_depth()
    size = compute_fitted_size(get_image_size(depth_map), MAX_DEPTH_SIDE_PX)
    depth_map = resize_nearest(depth_map, size)
    with np.errstate(invalid="ignore", divide="ignore"):
        relative_sigma = resize_nearest(sigma, size) / depth_map
    is_reliable = (relative_sigma <= MAX_RELATIVE_SIGMA) & (depth_map > 0) & np.isfinite(depth_map)
    if len(sampled_depths := depth_map[::4, ::4][is_reliable[::4, ::4]]):
        is_reliable &= depth_map < MAX_DEPTH_RATIO * np.median(sampled_depths)
    return ReliableDepth(
        np.where(is_reliable | np.isposinf(depth_map), depth_map, np.float32(np.nan)),
        np.where(is_reliable, cv2.max(relative_sigma, MIN_RELATIVE_SIGMA), np.float32(MAX_RELATIVE_SIGMA)),
        ~np.isnan(depth_map),
        keyframe.camera.resize(size),
        keyframe.world_from_camera,
    )


def sample_surface(reconstruction: Reconstruction) -> tuple[Array, float]:
    """Return N x 3 world points from evenly spaced keyframes, and their median depth."""
    keyframes = subsample_rows(reconstruction.keyframes, MAX_SAMPLED_KEYFRAMES)
    samples = [load_reliable_depth(keyframe).sample_points(POINT_SAMPLE_SIDE_PX) for keyframe in keyframes]
    if not any(len(depths) for _, depths in samples):
        raise InputError(
            f"no keyframe of {reconstruction.name} has a depth with a sigma under {MAX_RELATIVE_SIGMA:.0%}, "
            "so there is no surface to map"
        )
    points, depths = map(np.concatenate, zip(*samples, strict=True))
    return points.astype(float), float(np.median(depths))
