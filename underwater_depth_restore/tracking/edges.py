"""Parallax along edges, which finds thin or near structures that the network misses and that have no corner to track.

An edge pixel is first compared with earlier keyframes at its predicted depth. If it does not match there, it is
searched for along its epipolar lines. Points that are clearly nearer than predicted, and not particles, enter the map.
"""

import math

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size, subsample_rows
from ..common.compiled import compiled
from ..geometry.camera import compute_nearest_indices
from .keyframe_images import KeyframeImages
from .landmark_map import Source
from .particles import find_particles
from .visual_odometry import VisualOdometry

SEARCH_PERIOD_S = 0.19
MIN_TRIANGULATED_COUNT = 40  # With fewer features, the poses are too poor.
DEPTH_SIGMA = 0.15  # Of a point's log depth.
MAX_NEIGHBOUR_DISTANCE = 0.04  # As in `find_particles`. Points along an edge are dense.
VIEWS = (1, 2, 4)  # How far back in the keyframe window each of the earlier views is.
CELL = 3  # In pixels. Each cell of this side gives at most its strongest edge pixel.
MIN_GRADIENT = 60  # Sobel's, of the contrast-normalised image.
HALO = 13  # That image has weaker, false edges beside each true one, within a square of this side.
MAX_PIXELS = 3000
MAX_SEARCHES = 600
RADIUS = 2  # Of the patches that are compared.
STEP_PX = 0.8  # Of the search, in the view with the most parallax.
MAX_STEPS = 48
MIN_DEPTH_FRACTION = 0.15  # Of the scene's depth.
MIN_SHIFT_PX = 1.5  # Between a pixel's predicted match and its true one.
MIN_DEPTH_RATIO = 1.3  # Of the predicted depth to the true one.
# A cost is a patch's sum of squared differences over its squared contrast.
MAX_PREDICTED_COST = 0.7  # With a higher cost at the predicted depth, the pixel is searched for.
MAX_MATCH_COST = 1.0
MAX_COST_RATIO = 0.75  # Of the best match to the second best.


class ThinStructureTracker:
    def __init__(self) -> None:
        self._search_stamp = -math.inf

    def update_map(self, odometry: VisualOdometry, keyframes: KeyframeImages, inverse_depths: Array) -> None:
        """At a keyframe, and when a search is due, replace the map's edge landmarks.

        inverse_depths: that frame's predicted 1 / z at any size, with 0 for open water.
        """
        assert odometry.window is not None
        stamp = odometry.window.stamps[-1]
        is_due = stamp - self._search_stamp >= SEARCH_PERIOD_S and len(keyframes.get_views(odometry)[0]) > VIEWS[-1]
        if is_due and odometry.landmarks.is_triangulated.sum() >= MIN_TRIANGULATED_COUNT:
            odometry.replace_landmarks(Source.EDGE, _find_points(odometry, keyframes, inverse_depths), DEPTH_SIGMA)
            self._search_stamp = stamp


def _find_points(odometry: VisualOdometry, keyframes: KeyframeImages, inverse_depths: Array) -> Array:
    """N x 3 in the newest keyframe's frame."""
    images, poses = keyframes.get_views(odometry)
    camera = keyframes.camera
    assert camera is not None
    pixels = _find_edge_pixels(images[-1])
    if not len(pixels):
        return np.empty((0, 3))
    distorted = pixels if keyframes.distortion_map is None else keyframes.distortion_map[pixels[:, 1], pixels[:, 0]]
    predicted = inverse_depths[compute_nearest_indices(distorted, camera.size, get_image_size(inverse_depths))]
    earlier = -1 - np.array(VIEWS)
    steps = np.linalg.inv(poses[earlier]) @ poses[-1]
    unprojection = np.linalg.inv(camera.matrix)
    # Each takes (u, v, 1, 1 / z) in the newest view to a multiple of (u, v, 1) in an earlier one.
    warps = camera.matrix @ np.concatenate([steps[:, :3, :3] @ unprojection, steps[:, :3, 3:]], 2)
    views = np.stack([images[index] for index in earlier])
    max_inverse_depth = 1 / (MIN_DEPTH_FRACTION * odometry.scene_depth)
    matches = _search_epipolar_lines(images[-1], views, warps, pixels, predicted.astype(float), max_inverse_depth)
    points = np.column_stack([pixels[matches > 0], 1 / matches[matches > 0]])
    points = points[~find_particles(points, np.ones(len(points), bool), max(camera.size), MAX_NEIGHBOUR_DISTANCE)]
    return np.asarray(np.column_stack([points[:, :2] * points[:, 2:], points[:, 2]]) @ unprojection.T)


def _find_edge_pixels(image: Array) -> Array:
    """N x 2 integer pixels (u, v)."""
    gradient_x, gradient_y = cv2.spatialGradient(image)
    strength = cv2.add(cv2.convertScaleAbs(gradient_x, alpha=0.25), cv2.convertScaleAbs(gradient_y, alpha=0.25))
    strength[strength < cv2.dilate(strength, np.ones((HALO, HALO), np.uint8)) // 2] = 0
    pixels = subsample_rows(_find_cell_maxima(strength, MIN_GRADIENT // 4), MAX_PIXELS)
    return np.ascontiguousarray(pixels)  # Numba would compile the search again for a strided array.


@compiled()
def _find_cell_maxima(strength: Array, threshold: int) -> Array:
    """The (u, v) of each cell's greatest value, if that is over `threshold`."""
    height, width = strength.shape
    pixels, count = np.empty((height * width // CELL**2, 2), np.int64), 0
    for top in range(RADIUS + 1, height - CELL - RADIUS, CELL):
        for left in range(RADIUS + 1, width - CELL - RADIUS, CELL):
            best = threshold
            for v in range(top, top + CELL):
                for u in range(left, left + CELL):
                    if strength[v, u] > best:
                        best, pixels[count, 0], pixels[count, 1] = strength[v, u], u, v
            count += best > threshold
    return pixels[:count]


@compiled(fastmath=True)
def _search_epipolar_lines(
    image: Array, views: Array, warps: Array, pixels: Array, predicted: Array, max_inverse_depth: float
) -> Array:
    """Each pixel's 1 / z, between 0 and `max_inverse_depth`, if that is clearly more than `predicted`. Otherwise 0."""
    matches, costs, search_count = np.zeros(len(pixels)), np.empty(MAX_STEPS), 0
    patch = np.empty((2 * RADIUS + 1, 2 * RADIUS + 1), np.float32)
    for iteration in range(len(pixels)):
        n = iteration * 7919 % len(pixels)  # A prime stride spreads MAX_SEARCHES over the image.
        u, v = pixels[n]
        for row in range(len(patch)):
            for column in range(len(patch)):
                patch[row, column] = image[v + row - RADIUS, u + column - RADIUS]
        contrast = len(views) * patch.size * (patch.var() + 30)
        (u0, v0), (u1, v1) = (
            _warp_pixel(warps[-1], u, v, predicted[n]),
            _warp_pixel(warps[-1], u, v, predicted[n] + 0.1 * max_inverse_depth),
        )
        per_pixel = 0.1 * max_inverse_depth / (np.hypot(u1 - u0, v1 - v0) + 1e-6)  # Of 1 / z.
        step = STEP_PX * per_pixel
        start = max(MIN_DEPTH_RATIO * predicted[n], predicted[n] + MIN_SHIFT_PX * per_pixel)
        count, second_cost = min(int((max_inverse_depth - start) / step), MAX_STEPS), np.inf
        for offset in (0, 1, -1, 2, -2):  # The predicted depth may be a little off.
            if count > 2 and second_cost > MAX_PREDICTED_COST:
                second_cost = min(
                    second_cost,
                    _compute_cost(patch, views, warps, u, v, predicted[n] + offset * step, np.inf) / contrast,
                )
        if not MAX_PREDICTED_COST < second_cost < 1e6:
            continue
        best = 0
        for index in range(count):
            costs[index] = (
                _compute_cost(patch, views, warps, u, v, start + index * step, second_cost * contrast) / contrast
            )
            best = index if costs[index] < costs[best] else best
        for index in range(count):
            second_cost = min(second_cost, costs[index]) if abs(index - best) > 3 else second_cost
        if (
            0 < best < count - 1
            and costs[best] < min(MAX_MATCH_COST, MAX_COST_RATIO * second_cost)
            and costs[best + 1] < 1e6
        ):
            before, after = costs[best - 1] - costs[best], costs[best + 1] - costs[best]
            matches[n] = start + (best + (before - after) / (2 * (before + after) + 1e-9)) * step
        search_count += 1
        if search_count == MAX_SEARCHES:
            break
    return matches


@compiled(inline="always")
def _warp_pixel(warp: Array, u: int, v: int, inverse_depth: float) -> tuple[float, float]:
    reciprocal = 1 / max(warp[2, 0] * u + warp[2, 1] * v + warp[2, 2] + warp[2, 3] * inverse_depth, 1e-3)
    return (
        reciprocal * (warp[0, 0] * u + warp[0, 1] * v + warp[0, 2] + warp[0, 3] * inverse_depth),
        reciprocal * (warp[1, 0] * u + warp[1, 1] * v + warp[1, 2] + warp[1, 3] * inverse_depth),
    )


@compiled(inline="always")
def _compute_cost(
    patch: Array, views: Array, warps: Array, u: int, v: int, inverse_depth: float, max_cost: float
) -> float:
    """The sum of squared differences between `patch` and its matches in `views`. It stops early past `max_cost`."""
    total, side = 0.0, len(patch)
    for view in range(len(views)):
        x, y = _warp_pixel(warps[view], u, v, inverse_depth)
        if not (RADIUS <= x < views.shape[2] - RADIUS - 1 and RADIUS <= y < views.shape[1] - RADIUS - 1):
            return 1e30
        left, top, image = int(x) - RADIUS, int(y) - RADIUS, views[view]
        x_weight, y_weight = np.float32(x - int(x)), np.float32(y - int(y))
        for row in range(side):
            upper, lower = image[top + row, left:], image[top + row + 1, left:]
            for column in range(side):
                above = np.float32(upper[column]) + x_weight * (
                    np.float32(upper[column + 1]) - np.float32(upper[column])
                )
                below = np.float32(lower[column]) + x_weight * (
                    np.float32(lower[column + 1]) - np.float32(lower[column])
                )
                total += (above + y_weight * (below - above) - patch[row, column]) ** 2
        if total > max_cost:
            return total * len(views) / (view + 1)
    return total
