"""Each vertex's colour, sigma and best view, from the keyframes that observe it.

Colour has two frequency bands. The base band is a weighted mean of all views, so it has no seams. The detail band is
from the best view alone, so small errors of pose and depth do not blur it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.image_utils import compute_fitted_size, downsample
from .colour import KeyframeRestorer
from .observations import Observations
from .sampling import sample_view

BASE_SIDE_PX = 96
BASE_BLUR_PX = 2.0  # The Gaussian's sigma at BASE_SIDE_PX.
VERTEX_COLOUR_SIDE_PX = 320


class VertexTextures(NamedTuple):
    """N values for N vertices. The others are undefined where `view_counts` is 0."""

    view_counts: Array
    base_colours: Array  # N x 3 float32 sRGB, from 0 to 255.
    colours: Array  # N x 3 uint8 sRGB.
    sigmas: Array
    keyframe_indices: Array  # Of the best view.
    pixel_sizes: Array  # The side of one pixel of the best view, at the vertex's depth.
    elevation_sines: Array  # Of the best view's angle above the horizontal, as seen from the vertex.

    def select(self, indices: Array) -> "VertexTextures":
        return VertexTextures(*(values[indices] for values in self))


def compute_base_band(rgb: Array) -> Array:
    """Return the low frequencies of `rgb` as a small float32 image. Black pixels, which have no source, are ignored."""
    size = compute_fitted_size(get_image_size(rgb), BASE_SIDE_PX)
    coverage = cv2.bitwise_not(cv2.inRange(rgb, (0, 0, 0), (0, 0, 0)))
    total, weight = (
        cv2.GaussianBlur(downsample(image, size).astype(np.float32), (0, 0), BASE_BLUR_PX) for image in (rgb, coverage)
    )
    return np.asarray(total * 255 / (weight[..., None] + np.float32(1e-3)))


def texture_vertices(views: Iterable[Observations], restorer: KeyframeRestorer, vertices: Array) -> VertexTextures:
    """`views` has the observations of N x 3 `vertices` by each keyframe, in order."""
    count = len(vertices)
    view_counts = np.zeros(count, np.int32)
    colour_sums = np.zeros((count, 4), np.float32)  # The last column is the sum of the weights.
    variance_sums = np.zeros((count, 2), np.float32)  # Likewise.
    details = np.zeros((count, 3), np.float32)
    best_weights = np.zeros(count, np.float32)
    keyframe_indices = np.zeros(count, np.int32)
    pixel_sizes = np.zeros(count, np.float32)
    for keyframe_index, observed in enumerate(views):
        keyframe = observed.keyframe
        indices = observed.vertex_indices
        rgb = restorer.restore_keyframe(keyframe_index, VERTEX_COLOUR_SIDE_PX)
        base_colours = sample_view(compute_base_band(rgb), keyframe, observed.pixels)
        view_counts[indices] += 1
        colour_sums[indices] += np.column_stack([base_colours * observed.weights[:, None], observed.weights])
        precisions = observed.sigmas**-2
        variance_sums[indices] += np.column_stack([1 + precisions * observed.residuals**2, precisions])
        is_best = observed.weights > best_weights[indices]
        best_indices = indices[is_best]
        best_weights[best_indices] = observed.weights[is_best]
        keyframe_indices[best_indices] = keyframe_index
        pixel_sizes[best_indices] = observed.depths[is_best] / keyframe.camera.fx
        details[best_indices] = sample_view(rgb, keyframe, observed.pixels[is_best]) - base_colours[is_best]
    tiny = np.finfo(np.float32).tiny
    base_colours = colour_sums[:, :3] / (colour_sums[:, 3:] + tiny)
    colours = np.rint(base_colours + details).clip(0, 255).astype(np.uint8)
    sigmas = np.sqrt(variance_sums[:, 0] / (variance_sums[:, 1] + tiny))
    positions = np.array([keyframe.world_from_camera[:3, 3] for keyframe in restorer.keyframes], np.float32)
    sight_lines = positions[keyframe_indices] - vertices
    elevation_sines = sight_lines[:, 2] / np.linalg.norm(sight_lines, axis=1)
    return VertexTextures(view_counts, base_colours, colours, sigmas, keyframe_indices, pixel_sizes, elevation_sines)
