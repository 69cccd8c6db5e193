"""Fusion of the keyframes' depth into one surface, in a sparse grid of truncated signed distances.

Open3D's `VoxelBlockGrid` holds the voxels and extracts the surface. Its own integration weights all pixels equally and
updates only the blocks near a frame's surface. `_integrate` weights by inverse variance, and also updates the free
space in front, which erases animals that have moved.
"""

import math
from collections.abc import Sequence

import numpy as np
import open3d

from ..common.arrays import Array
from ..common.compiled import compiled
from ..common.errors import InputError
from ..geometry.camera import Camera
from ..geometry.transforms import transform_points
from ..io.progress import Progress
from .reliable_depth import load_reliable_depth
from .types import Keyframe

VOXELS_PER_DEPTH = 150  # The default voxel size is the median depth divided by this.
BLOCK_SIDE = 8  # In voxels.
MAX_BLOCK_COUNT = 100_000  # 1.2 GB during marching cubes.
ALLOCATION_SIDE_PX = 160
ALLOCATION_MARGIN = 2.0  # Blocks are allocated this many voxels around each sampled point.
MIN_TRUNCATION_VOXELS = 3.0
RELATIVE_TRUNCATION = 0.04  # As a fraction of depth.
KEY_SIDE = 2**20  # A block's three coordinates are packed into one integer.
KEY_ORIGIN = KEY_SIDE // 2
SAMPLED_BLOCK_FRACTION = 0.5  # A sample of the surface is taken to touch at least this fraction of its blocks.
MIN_SIZE_STEP = 1.1  # The factor between the voxel sizes that are tried.


class VoxelLimitError(InputError):
    """The surface needs too many blocks."""

    def __init__(self, voxel_size: float, fitting_size: float) -> None:
        super().__init__(
            f"the map is too large for a voxel size of {voxel_size:g}: --voxel-size {fitting_size:g} would fit"
        )
        self.fitting_size = fitting_size


def allocate_blocks(keyframes: Sequence[Keyframe], sampled_points: Array, voxel_size: float) -> Array:
    """Return the N x 3 coordinates of the blocks on the surface. Raise VoxelLimitError if N exceeds MAX_BLOCK_COUNT.

    The N x 3 `sampled_points` of the surface give a lower bound on N, and the size that fits, without reading any file.
    """
    keys = _compute_block_keys(sampled_points, voxel_size)
    for keyframe in keyframes:
        if len(keys) > MAX_BLOCK_COUNT:
            break
        points, _ = load_reliable_depth(keyframe).sample_points(ALLOCATION_SIDE_PX)
        keys = _sort_unique(np.concatenate([keys, _compute_block_keys(points, voxel_size)]))
    if len(keys) <= MAX_BLOCK_COUNT:
        return (np.column_stack(np.unravel_index(keys, (KEY_SIDE,) * 3)) - KEY_ORIGIN).astype(np.int32)
    fitting_size = voxel_size
    block_count = len(keys)
    while (excess := block_count / (SAMPLED_BLOCK_FRACTION * MAX_BLOCK_COUNT)) > 1:
        fitting_size = float(f"{fitting_size * max(math.sqrt(excess), MIN_SIZE_STEP):.2g}")
        block_count = len(_compute_block_keys(sampled_points, fitting_size))
    raise VoxelLimitError(voxel_size, fitting_size)


def _compute_block_keys(points: Array, voxel_size: float) -> Array:
    """Return the sorted, packed coordinates of the blocks within ALLOCATION_MARGIN of N x 3 `points`."""
    coordinates = points.T.astype(float) / (BLOCK_SIDE * voxel_size) + KEY_ORIGIN
    offsets = np.array([[-1], [1]]) * ALLOCATION_MARGIN / BLOCK_SIDE
    x, y, z = (coordinates[:, None] + offsets).astype(np.int64) % KEY_SIDE
    return _sort_unique(((x[:, None, None] * KEY_SIDE + y[:, None]) * KEY_SIDE + z).ravel())


def _sort_unique(keys: Array) -> Array:
    """`np.unique` hashes integers, which is several times slower here."""
    keys = np.sort(keys)
    return np.asarray(keys[np.diff(keys, prepend=-1) != 0])


def fuse_keyframes(
    keyframes: Sequence[Keyframe], voxel_size: float, blocks: Array, progress: Progress
) -> tuple[Array, Array, Array]:
    """Return the surface's N x 3 vertices, their N x 3 unit normals, and M x 3 triangles.

    `blocks` is from `allocate_blocks`.
    """
    grid = open3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight"), (open3d.core.float32,) * 2, ((1,), (1,)), voxel_size, BLOCK_SIDE, len(blocks)
    )
    buffer_indices = grid.hashmap().activate(open3d.core.Tensor(blocks))[0].numpy()
    distances = grid.attribute("tsdf").numpy()[..., 0]  # Views of the grid's memory, indexed [block, z, y, x].
    weights = grid.attribute("weight").numpy()[..., 0]
    distances[:] = 0
    weights[:] = 0
    block_size = BLOCK_SIDE * voxel_size
    for keyframe in progress.iterate(keyframes):
        depth = load_reliable_depth(keyframe)
        camera = depth.camera
        camera_from_world = np.linalg.inv(depth.world_from_camera)
        centres = transform_points(camera_from_world, (blocks + 0.5) * block_size)
        is_in_view = intersects_frustum(centres, block_size, camera, depth.max_depth)
        _integrate(
            distances,
            weights,
            buffer_indices[is_in_view],
            transform_points(camera_from_world, blocks[is_in_view] * block_size) @ camera.matrix.T,
            voxel_size * camera.matrix @ camera_from_world[:3, :3],
            depth.depth_map,
            depth.relative_sigma,
            voxel_size,
        )
    try:
        with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
            mesh = grid.extract_triangle_mesh(weight_threshold=0.0)
    except RuntimeError as error:  # Open3D raises this if there is no vertex.
        raise InputError(f"no surface could be extracted at a voxel size of {voxel_size:g}") from error
    return mesh.vertex.positions.numpy(), mesh.vertex.normals.numpy(), mesh.triangle.indices.numpy()


def intersects_frustum(centres: Array, side: float, camera: Camera, max_depth: float) -> Array:
    """Return N booleans, false only for cubes of `side` at N x 3 `centres` that pinhole `camera` cannot see."""
    radius = side * math.sqrt(3) / 2
    slopes = np.abs(camera.rays(np.array([(-0.5, -0.5), camera.size]))[:, :2]).max(axis=0)
    is_within_sides = (np.abs(centres[:, :2]) - slopes * centres[:, 2:] <= radius * np.hypot(1, slopes)).all(axis=1)
    return np.asarray(is_within_sides & (centres[:, 2] - radius <= max_depth))


@compiled(fastmath={"contract", "arcp", "nsz"})
def _integrate(
    distances: Array,
    weights: Array,
    buffer_indices: Array,
    origins: Array,
    steps: Array,
    depth_map: Array,
    relative_sigma: Array,
    voxel_size: float,
) -> None:
    """Add one depth map to the weighted means in the blocks at `buffer_indices`.

    `origins` is each block's first voxel in homogeneous pixel coordinates (u z, v z, z). The columns of the 3 x 3
    `steps` are their increments for one voxel along x, y and z.
    """
    height, width = depth_map.shape
    for block_index, buffer_index in enumerate(buffer_indices):
        origin = origins[block_index]
        for k in range(BLOCK_SIDE):
            for j in range(BLOCK_SIDE):
                for i in range(BLOCK_SIDE):
                    z = origin[2] + steps[2, 0] * i + steps[2, 1] * j + steps[2, 2] * k
                    u = (origin[0] + steps[0, 0] * i + steps[0, 1] * j + steps[0, 2] * k) / z + 0.5
                    v = (origin[1] + steps[1, 0] * i + steps[1, 1] * j + steps[1, 2] * k) / z + 0.5
                    if not (z > voxel_size and 0 <= u < width and 0 <= v < height):
                        continue
                    row = np.uint32(v)
                    column = np.uint32(u)
                    truncation = max(MIN_TRUNCATION_VOXELS * voxel_size, RELATIVE_TRUNCATION * z)
                    distance = depth_map[row, column] - z
                    if abs(distance) < 2 * truncation:
                        distance = _interpolate_depth(depth_map, u - 0.5, v - 0.5, truncation) - z
                    if distance > -truncation:  # False for NaN.
                        weight = (voxel_size / (relative_sigma[row, column] * z)) ** 2
                        total_weight = weights[buffer_index, k, j, i] + weight
                        residual = min(distance / truncation, 1.0) - distances[buffer_index, k, j, i]
                        distances[buffer_index, k, j, i] += residual * weight / total_weight
                        weights[buffer_index, k, j, i] = total_weight


@compiled(inline="always")
def _interpolate_depth(depth_map: Array, u: float, v: float, max_step: float) -> float:
    """Return the bilinear depth at (`u`, `v`), or the nearest pixel's if those around differ by over `max_step`."""
    height, width = depth_map.shape
    left = max(int(u), 0)
    top = max(int(v), 0)
    right = min(left + 1, width - 1)
    bottom = min(top + 1, height - 1)
    upper = depth_map[top, left] + (depth_map[top, right] - depth_map[top, left]) * (u - left)
    lower = depth_map[bottom, left] + (depth_map[bottom, right] - depth_map[bottom, left]) * (u - left)
    is_continuous = (
        abs(depth_map[top, left] - depth_map[bottom, right]) < max_step
        and abs(depth_map[top, right] - depth_map[bottom, left]) < max_step
    )
    return upper + (lower - upper) * (v - top) if is_continuous else depth_map[int(v + 0.5), int(u + 0.5)]
