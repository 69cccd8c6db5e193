"""Which vertices each keyframe observes: those that face it, and on whose position its depth agrees."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.image_utils import compute_fitted_size, resize_nearest
from ..geometry.camera import compute_nearest_indices
from ..geometry.transforms import transform_points
from .fusion import MIN_TRUNCATION_VOXELS, RELATIVE_TRUNCATION, intersects_frustum
from .reliable_depth import ReliableDepth, load_reliable_depth
from .sampling import project_points, sample_view
from .types import Keyframe

CELL_SIDE = 32  # In voxels. Vertices are grouped into cubic cells for frustum culling.
TOLERANCE = 0.75  # On a vertex's distance from the keyframe's surface, as a fraction of the fusion's truncation.
MIN_COSINE = 0.3  # Of the angle of incidence. Within this of 0 a ray is grazing, and its sign is noise.
FEATHER_SIDE_PX = 96
FEATHER_WIDTH_PX = 12.0  # At FEATHER_SIDE_PX: the distance from an image's border at which its weight is full.


class Observations(NamedTuple):
    """One keyframe's observations of N vertices."""

    keyframe: Keyframe
    vertex_indices: Array
    pixels: Array  # N x 2 (u, v), in the keyframe's image.
    depths: Array
    sigmas: Array  # Of the keyframe's depth.
    residuals: Array  # The keyframe's depth minus `depths`.
    weights: Array  # They rise with the image's resolution on the surface, and fade out at its border.


def observe_vertices(
    keyframes: Sequence[Keyframe], vertices: Array, normals: Array, voxel_size: float
) -> Iterator[Observations]:
    """Yield the observations by each of `keyframes`, in order, of N x 3 `vertices` with unit `normals`."""
    cell_size = CELL_SIDE * voxel_size
    cells = np.floor(vertices / cell_size).astype(np.int64)
    keys = np.ravel_multi_index(tuple((cells - cells.min(axis=0)).T), np.ptp(cells, axis=0) + 1)
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    groups = np.split(order, starts[1:])
    centres = (cells[order[starts]] + 0.5) * cell_size
    for keyframe in keyframes:
        depth = load_reliable_depth(keyframe)
        camera_centres = transform_points(np.linalg.inv(keyframe.world_from_camera), centres)
        cell_indices = np.flatnonzero(intersects_frustum(camera_centres, cell_size, depth.camera, depth.max_depth))
        indices = np.concatenate([order[:0], *(groups[index] for index in cell_indices)])
        yield _observe_candidates(keyframe, depth, indices, vertices, normals, voxel_size)


def _observe_candidates(
    keyframe: Keyframe, depth: ReliableDepth, indices: Array, vertices: Array, normals: Array, voxel_size: float
) -> Observations:
    points = vertices.take(indices, axis=0)
    pixels, z = project_points(keyframe, points)
    sight_lines = keyframe.world_from_camera[:3, 3].astype(np.float32) - points
    ranges = np.sqrt(np.einsum("ni,ni->n", sight_lines, sight_lines))
    cosines = np.einsum("ni,ni->n", sight_lines, normals.take(indices, axis=0)) / ranges
    rows, columns = compute_nearest_indices(pixels, keyframe.camera.size, depth.camera.size)
    residuals = depth.depth_map[rows, columns] - z
    tolerances = TOLERANCE * np.maximum(MIN_TRUNCATION_VOXELS * voxel_size, RELATIVE_TRUNCATION * z)
    agrees = (np.abs(residuals) * np.maximum(cosines, MIN_COSINE) < tolerances) & (cosines > -MIN_COSINE)
    selected = np.flatnonzero(agrees & (z > voxel_size) & keyframe.camera.contains(pixels))
    pixels = pixels.take(selected, axis=0)
    z = z[selected]
    sigmas = depth.relative_sigma[rows[selected], columns[selected]] * z
    weights = sample_view(_compute_feather(depth), keyframe, pixels)[:, 0] * (voxel_size / ranges[selected]) ** 3
    return Observations(keyframe, indices[selected], pixels, z, sigmas, residuals[selected], weights)


def _compute_feather(depth: ReliableDepth) -> Array:
    """Return a small h x w x 1 map that rises from near 0 to 1 with distance from the border and from masked pixels."""
    is_known = resize_nearest(depth.is_known, compute_fitted_size(depth.camera.size, FEATHER_SIDE_PX))
    distances = cv2.distanceTransform(np.pad(is_known, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1, None]
    return np.asarray((distances / FEATHER_WIDTH_PX).clip(0.01, 1) ** 2)
