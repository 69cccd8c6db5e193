"""Joint bilateral upsampling of coarse depth to the image's size, so that depth edges align with image edges."""

from functools import partial

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.compiled import compiled
from ..common.image_utils import ImagePyramid
from ..common.threads import run_concurrently, run_in_row_bands
from ..geometry.camera import compute_nearest_indices
from ..inputs.mask import SceneMask, find_saturated_pixels
from ..networks.network_io import OPEN_WATER_THRESHOLD
from .coarse import CoarseDepth

OPEN_WATER_DEPTH = 1e4  # Sentinel for open water until the last step: infinity cannot be interpolated.
DEPTH_RANGE_M = (0.02, 1000.0)
# At the network's input size, `CoarseDepth.edges` are dilated until they connect, and then eroded.
EDGE_DILATION_KERNEL = np.ones((7, 7), np.uint8)
EDGE_EROSION_KERNEL = np.ones((5, 5), np.uint8)
EDGE_RATIO = 1.12  # A larger ratio between adjacent depths is a discontinuity.
# The colour kernel's squared bandwidth is this fraction of the four cells' squared contrast, plus the noise variance.
BANDWIDTH_FRACTION = 0.1
COLOUR_NOISE_VARIANCE = 20


def to_full_size(
    depth: CoarseDepth, pyramid: ImagePyramid, rgb: Array, scene: SceneMask, threads: int
) -> tuple[Array, Array]:
    """Return H x W z and its sigma, both in metres.

    `rgb` is the H x W 8-bit image, and `pyramid` starts at the network's input size. Upsampling takes two steps,
    first to that size, so that each step's edges are only a few pixels wide.
    """
    size = get_image_size(rgb)
    intermediate = _upsample_to_input_size(depth, pyramid, size)
    jobs = partial(cv2.resize, intermediate, size), partial(_upsample_relative_sigma, depth, size)
    depth_map, sigma = run_concurrently(jobs, threads > 1)
    run_in_row_bands(partial(_snap_edges, intermediate, pyramid.image, rgb, depth_map), len(intermediate), threads)
    depth_map = scene.invalidate_occluded(depth_map)
    if depth.unknown_mask is not None and depth.unknown_mask.any():
        _mark_unknown(depth_map, depth.unknown_mask)
    if scene.has_glare:  # A lamp's reflection on a near wall is indistinguishable from bright water.
        depth_map[np.isinf(depth_map) & find_saturated_pixels(rgb)] = np.nan
    sigma *= depth_map
    return depth_map, sigma


def _upsample_relative_sigma(depth: CoarseDepth, size: Size) -> Array:
    """Return sigma / depth at the image's `size`."""
    relative_sigma = depth.sigma.astype(np.float32)
    if depth.edges is not None and len(depth.edges):  # A pixel next to an edge may be on it or far behind it.
        edge_sigma = np.zeros_like(relative_sigma)
        edge_sigma[compute_nearest_indices(depth.edges[:, :2], size, get_image_size(relative_sigma))] = (
            depth.edges[:, 3] / depth.edges[:, 2]
        )
        relative_sigma = np.hypot(relative_sigma, cv2.dilate(edge_sigma, np.ones((2, 2), np.uint8)))
    return cv2.resize(relative_sigma, size)


def _upsample_to_input_size(depth: CoarseDepth, pyramid: ImagePyramid, size: Size) -> Array:
    """Return depth at the size of `pyramid`'s image, with OPEN_WATER_DEPTH for open water. `size` is the image's."""
    coarse = np.exp(depth.log_depth).clip(*DEPTH_RANGE_M).astype(np.float32)
    intermediate = upsample_depth(coarse, pyramid.downsample(get_image_size(coarse)), pyramid.image)
    intermediate[cv2.resize(depth.open_water, get_image_size(intermediate)) > OPEN_WATER_THRESHOLD] = OPEN_WATER_DEPTH
    if depth.edges is not None and len(depth.edges):
        edges = np.full_like(intermediate, OPEN_WATER_DEPTH)
        np.minimum.at(
            edges, compute_nearest_indices(depth.edges[:, :2], size, get_image_size(intermediate)), depth.edges[:, 2]
        )
        intermediate = np.minimum(intermediate, cv2.dilate(cv2.erode(edges, EDGE_DILATION_KERNEL), EDGE_EROSION_KERNEL))
    return intermediate


@compiled()
def _mark_unknown(depth_map: Array, unknown_mask: Array) -> None:
    """Replace +inf in `depth_map` with NaN, in place, within the lower-resolution `unknown_mask`."""
    height, width = unknown_mask.shape
    for row in range(height):
        for column in range(width):
            if unknown_mask[row, column]:
                for y in range(row * len(depth_map) // height, (row + 1) * len(depth_map) // height):
                    for x in range(column * depth_map.shape[1] // width, (column + 1) * depth_map.shape[1] // width):
                        depth_map[y, x] = np.nan if np.isinf(depth_map[y, x]) else depth_map[y, x]


def upsample_depth(depth: Array, guide: Array, image: Array) -> Array:
    """Upsample h x w `depth` (metres) to the size of 8-bit RGB `image`. OPEN_WATER_DEPTH becomes +inf.

    `guide` is `image` downsampled to h x w.
    """
    upsampled = cv2.resize(depth, get_image_size(image))
    _snap_edges(depth, guide, image, upsampled, 0, len(depth))
    return upsampled


@compiled()
def _snap_edges(depth: Array, guide: Array, image: Array, upsampled: Array, start_row: int, end_row: int) -> None:
    """Joint bilateral upsampling into `upsampled`, for rows `start_row` to `end_row` (exclusive) of `depth`.

    Only pixels between four cells that span a discontinuity are written. Each is the mean of their inverse depths,
    weighted by distance and by colour similarity.
    """
    height, width = depth.shape
    step_y, step_x = upsampled.shape[0] / height, upsampled.shape[1] / width
    colours = np.empty((4, 3), np.float32)
    for row in range(start_row or -1, end_row):
        top, bottom = _get_pixel_range(row, step_y, upsampled.shape[0])
        upper = depth[max(row, 0)]
        lower = depth[min(row + 1, height - 1)]
        for column in range(-1, width):
            first = np.uint64(max(column, 0))  # Unsigned indices need no test for negative values.
            second = np.uint64(min(column + 1, width - 1))
            z = upper[first], upper[second], lower[first], lower[second]
            nearest = min(min(z[0], z[1]), min(z[2], z[3]))
            farthest = max(max(z[0], z[1]), max(z[2], z[3]))
            if farthest < OPEN_WATER_DEPTH / 2 and farthest < EDGE_RATIO * nearest:
                continue
            left, right = _get_pixel_range(column, step_x, upsampled.shape[1])
            if nearest > OPEN_WATER_DEPTH / 2:
                upsampled[top:bottom, left:right] = np.inf
                continue
            contrast = np.float32(0)
            for k in range(4):
                v, u = min(max(row + k // 2, 0), height - 1), min(max(column + k % 2, 0), width - 1)
                for c in range(3):
                    colours[k, c] = guide[v, u, c]
                    contrast += (colours[k, c] - colours[0, c]) ** 2
            bandwidth = np.float32(BANDWIDTH_FRACTION * contrast + COLOUR_NOISE_VARIANCE)
            for y in range(top, bottom):
                offset_y = np.float32((y + 0.5) / step_y - 0.5 - row)
                for x in range(left, right):
                    offset_x = np.float32((x + 0.5) / step_x - 0.5 - column)
                    surface_weight = water_weight = inverse_sum = np.float32(0)
                    for k in range(4):
                        colour_distance = bandwidth
                        for c in range(3):
                            colour_distance += (colours[k, c] - np.float32(image[y, x, c])) ** 2
                        weight = (
                            (offset_y if k // 2 else np.float32(1) - offset_y)
                            * (offset_x if k % 2 else np.float32(1) - offset_x)
                            / colour_distance**2
                        )
                        if z[k] > OPEN_WATER_DEPTH / 2:
                            water_weight += weight
                        else:
                            surface_weight += weight
                            inverse_sum += weight / z[k]
                    upsampled[y, x] = np.inf if water_weight >= surface_weight else surface_weight / inverse_sum


@compiled(inline="always")
def _get_pixel_range(cell: int, step: float, size: int) -> tuple[int, int]:
    """Return the range of output pixels between the centres of `cell` and `cell + 1`."""
    return max(int(np.ceil((cell + 0.5) * step - 0.5)), 0), min(int(np.ceil((cell + 1.5) * step - 0.5)), size)
