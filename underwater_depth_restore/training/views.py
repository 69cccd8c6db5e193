"""RGB-D views as batches of tensors, and reading one from its files."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import downsample, resize_nearest, to_srgb_uint8
from ..geometry.camera import Camera
from ..inputs.validation import validate_camera
from ..networks import network_io
from ..simulation.noise import sample_log_uniform
from .frames import Frame
from .image_ops import compute_masked_mean

OPEN_WATER_M = 1e4  # Represents +inf, so that masked arithmetic stays finite.
MAX_SURFACE_M = 30.0  # Anything farther does not count towards a view's typical depth.
RAY_STRIDE = 4  # Pixels for each stored ray, along each side.
# A labelled photograph's field of view is unknown, as is its distance if the label has no scale.
PHOTO_FOV_RANGE_DEG = (40, 85)
PHOTO_DEPTH_RANGE_M = (1, 4)
OBJECT_AREA_RANGE = (0.01, 0.45)  # As a fraction of the image.
# An object's background is at least this many times as far, along at least this fraction of its outline.
OBJECT_DEPTH_RATIO = 1.15
OBJECT_OUTLINE_FRACTION = 0.7


class Views(NamedTuple):
    rgb: Tensor  # B x 3 x H x W sRGB, from 0 to 1. Stored views are uint8.
    depth: Tensor  # B x 1 x H x W z in metres: OPEN_WATER_M in open water, and 0 where unknown.
    rays: Tensor  # B x 2 x h x w: x / z and y / z. Stored views have one for every RAY_STRIDE pixels.
    object_mask: Tensor  # B x 1 x H x W booleans: one object that can be cut out, if there is one.

    def select(self, index: Tensor | slice) -> "Views":
        return Views(*(part[index] for part in self))

    def compute_typical_depth(self) -> Tensor:
        """Return the B x 1 x 1 x 1 geometric mean of the surfaces' depth in metres."""
        depth = self.depth[..., ::4, ::4]
        log_depth = compute_masked_mean(depth.clamp(min=0.05).log(), (depth > 0) & (depth < MAX_SURFACE_M))
        return log_depth.exp().clamp(0.5, 8)


def read_view(frame: Frame, size: Size, rng: Generator) -> Views:
    """Read `frame` at `size`, in the stored dtypes and without a batch axis."""
    rgb, depth, camera = frame.sample.read_arrays()
    assert depth is not None
    if not frame.is_ground_truth:
        camera = Camera.from_field_of_view(rng.uniform(*PHOTO_FOV_RANGE_DEG), get_image_size(depth))
    if not frame.is_metric:
        depth = depth * np.float32(sample_log_uniform(rng, *PHOTO_DEPTH_RANGE_M))
    rays = network_io.compute_ray_map(
        validate_camera(camera, get_image_size(depth)), (size[0] // RAY_STRIDE, size[1] // RAY_STRIDE)
    )
    depth = resize_nearest(depth, size)
    return Views(
        torch.tensor(downsample(to_srgb_uint8(rgb, frame.sample.linear), size)).permute(2, 0, 1),
        torch.tensor(depth[None]).nan_to_num(0).clamp(0, OPEN_WATER_M).half(),
        torch.tensor(rays),
        torch.tensor(find_object(rng, depth)[None]),
    )


def find_object(rng: Generator, depth: Array) -> Array:
    """Return the H x W mask of a connected region of `depth` that is nearer than its surroundings, or all False."""
    finite_depths = depth[::4, ::4][np.isfinite(depth[::4, ::4])]
    kernel = np.ones((7, 7), np.uint8)
    for max_depth in np.quantile(finite_depths, [1, *rng.uniform(0.05, 0.7, 2)]) if len(finite_depths) else ():
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(np.uint8(depth <= max_depth))
        areas = statistics[1:, cv2.CC_STAT_AREA] / depth.size
        for index in rng.permutation(np.flatnonzero((areas > OBJECT_AREA_RANGE[0]) & (areas < OBJECT_AREA_RANGE[1])))[
            :2
        ]:
            region = labels == index + 1
            dilated = cv2.dilate(np.where(region, depth, 0), kernel)
            outline = (dilated > 0) & ~region
            if np.mean(depth[outline] < OBJECT_DEPTH_RATIO * dilated[outline]) < 1 - OBJECT_OUTLINE_FRACTION:
                return np.asarray(region)
    return np.zeros(depth.shape, bool)
