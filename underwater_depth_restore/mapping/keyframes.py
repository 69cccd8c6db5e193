"""A part's keyframes on disk: undistorted images, and what their dense depth is estimated from."""

import io
import math
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

from ..common.arrays import Array, get_image_size
from ..common.files import write_atomic
from ..common.image_utils import compute_fitted_size, resize_nearest
from ..geometry.camera import Camera, get_ray_grid
from ..geometry.transforms import transform_points
from ..io.images import write_image
from ..io.progress import Progress
from .adjustment import SparsePart
from .output_directory import CACHE_DIRECTORY_NAME, KEYFRAME_DIRECTORY_NAME
from .selection import JPEG_OPTIONS, MAX_IMAGE_SIDE, Scan
from .types import Keyframe

MAX_SLOPE = 1.5  # Of |x / z| and |y / z| in an undistorted image. A wider view is cropped.
DEPTH_SIDE = 640
NEIGHBOURS_PER_SIDE = 3
BASELINE_RANGE = (0.04, 0.3)  # As fractions of the depth. A neighbour outside it is chosen less readily.
MIN_SHARED_POINTS = 10
MIN_LOOP_OFFSET = 16  # In keyframes.
MIN_LOOP_SHARED_POINTS = 30


class KeyframeContext(NamedTuple):
    """The adjustment's results for one keyframe, in the unit of its depth file."""

    priors: Array  # N x 4 of its points: u and v in pixels of the depth map, z and sigma.
    scene_mask: Array  # H x W booleans at the depth map's size, false where it is occluded or has no source pixel.
    neighbour_indices: Array  # Of the part's keyframes that it is best matched with.
    loop_indices: Array  # Of none or one keyframe from an earlier pass over the same area.

    @property
    def median_depth(self) -> float:
        return float(np.median(self.priors[:, 2]))


def get_context_path(keyframe: Keyframe) -> Path:
    return keyframe.image_path.parents[1] / CACHE_DIRECTORY_NAME / f"{keyframe.image_path.stem}.npz"


def load_context(keyframe: Keyframe) -> KeyframeContext:
    with np.load(get_context_path(keyframe)) as arrays:
        return KeyframeContext(**arrays)


def write_keyframes(scan: Scan, part: SparsePart, directory: Path, progress: Progress) -> tuple[Keyframe, ...]:
    """Write the image and the context of each of `part`'s keyframes below the map's `directory`."""
    views = list(part.views.values())
    counts = [len(view.point_indices) for view in views]
    observations = sparse.csr_array(
        (np.ones(sum(counts)), np.concatenate([view.point_indices for view in views]), np.cumsum([0, *counts]))
    )
    covisibility = observations @ observations.T
    positions = np.array([view.world_from_camera[:3, 3] for view in views])
    keyframes = []
    for index, (frame_index, view) in enumerate(progress.iterate_stage("undistorting", part.views.items(), "keyframe")):
        rgb, scene_mask = scan.load_keyframe(frame_index)
        size = get_image_size(rgb)
        camera, source_pixels, has_source = _plan_undistortion(view.camera.resize(size))
        frame = scan.frames[frame_index]
        stem = directory / KEYFRAME_DIRECTORY_NAME / f"{frame_index:06d}"
        paths = stem.with_suffix(".jpg"), stem.with_suffix(".npy")
        keyframe = Keyframe(frame.name, frame_index, frame.stamp, view.world_from_camera, camera, *paths)
        image = cv2.remap(rgb, source_pixels, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
        write_image(keyframe.image_path, cv2.copyTo(image, has_source), JPEG_OPTIONS)

        depth_camera = camera.resize(compute_fitted_size(camera.size, DEPTH_SIDE))
        scene_mask = cv2.remap(resize_nearest(scene_mask, size), source_pixels, None, cv2.INTER_NEAREST) & has_source
        points = transform_points(np.linalg.inv(view.world_from_camera), part.points[view.point_indices])
        pixels, is_visible = depth_camera.project(points)
        priors = np.column_stack([pixels, points[:, 2], points[:, 2] * part.relative_sigmas[view.point_indices]])
        shared_counts = covisibility[[index]].toarray()[0]
        baselines = np.linalg.norm(positions - positions[index], axis=1) / np.median(points[:, 2])
        context = KeyframeContext(
            priors[is_visible] if is_visible.any() else priors,
            cv2.resize(scene_mask.astype(np.float32), depth_camera.size, interpolation=cv2.INTER_AREA) > 0.99,
            _select_neighbours(index, shared_counts, baselines),
            _select_best(shared_counts[: max(index - MIN_LOOP_OFFSET, 0)], MIN_LOOP_SHARED_POINTS, 1),
        )
        np.savez_compressed(buffer := io.BytesIO(), **context._asdict())
        write_atomic(get_context_path(keyframe), buffer.getbuffer())
        keyframes.append(keyframe)
    return tuple(keyframes)


def make_undistorted_camera(camera: Camera) -> Camera:
    """Return a pinhole camera that covers the view of `camera` up to MAX_SLOPE, with as many pixels at its centre."""
    if camera.is_pinhole:
        return camera
    grid_size = 64, 64
    slopes = get_ray_grid(camera.resize(grid_size))[..., :2].reshape(-1, 2) * grid_size[0] / (grid_size[0] - 1)
    low = slopes.min(axis=0).clip(-MAX_SLOPE) * (camera.fx, camera.fy)
    high = slopes.max(axis=0).clip(max=MAX_SLOPE) * (camera.fx, camera.fy)
    width, height = map(math.ceil, high - low)
    cx, cy = (-low - 0.5).tolist()
    pinhole = replace(camera, width=width, height=height, cx=cx, cy=cy, distortion=(), model="plumb_bob")
    return pinhole.resize(compute_fitted_size(pinhole.size, MAX_IMAGE_SIDE))


@lru_cache(maxsize=2)
def _plan_undistortion(camera: Camera) -> tuple[Camera, Array, Array]:
    """Return the pinhole camera, each of its pixels' (u, v) in `camera`, and an H x W uint8 mask of those inside."""
    pinhole = make_undistorted_camera(camera)
    source_pixels = camera.compute_distortion_map(pinhole)
    has_source = camera.contains(source_pixels.reshape(-1, 2)).reshape(pinhole.height, pinhole.width)
    # A distortion polynomial folds back into the image beyond the radius of the image's corners.
    max_radius = np.linalg.norm(camera.rays(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * camera.size), axis=1).max()
    x = (np.arange(pinhole.width) - pinhole.cx) / pinhole.fx
    y = (np.arange(pinhole.height) - pinhole.cy) / pinhole.fy
    has_source &= np.add.outer(y**2, x**2) + 1 <= max_radius**2
    return pinhole, source_pixels, has_source.view(np.uint8)


def _select_neighbours(index: int, shared_counts: Array, baselines: Array) -> Array:
    """Return the keyframes before and after `index` that share most points with it from a useful baseline."""
    min_baseline, max_baseline = BASELINE_RANGE
    weights = np.square(np.minimum(baselines / min_baseline, 1)) * max_baseline / np.maximum(baselines, max_baseline)
    scores = np.where(shared_counts >= MIN_SHARED_POINTS, shared_counts * weights, 0)
    before = _select_best(scores[:index], 0, NEIGHBOURS_PER_SIDE)
    return np.append(before, index + 1 + _select_best(scores[index + 1 :], 0, NEIGHBOURS_PER_SIDE))


def _select_best(scores: Array, min_score: float, count: int) -> Array:
    """Return the indices of the `count` highest `scores` that exceed `min_score`."""
    indices = np.argsort(-scores, kind="stable")[:count]
    return indices[scores[indices] > min_score]
