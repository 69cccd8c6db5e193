"""Projection of 3D points to depth priors in the image."""

import numpy as np

from ..common.arrays import Array, subsample_rows
from ..geometry.camera import Camera

MAX_POINTS = 20_000  # Limit on the points in view; enough for the occlusion test.
OCCLUSION_DEPTH_RATIO = 1.25  # A point is occluded at this multiple of the minimum depth in its cell.
MIN_DEPTH_M = 0.05
Z_BUFFER_COLUMN_RANGE = (24, 64)


def project_points(points: Array, sigmas: Array, camera: Camera) -> Array:
    """Return M x 4 priors (u, v, z, sigma) for the `points` that are in view of `camera` and not occluded.

    `points` is N x 3 in the camera frame and `sigmas` has length N, both in metres.
    """
    indices = np.flatnonzero(np.isfinite(points).all(axis=1) & (points[:, 2] > MIN_DEPTH_M))
    indices = subsample_rows(indices, 5 * MAX_POINTS)  # Most of a cloud may be out of view.
    pixels, visible_mask = camera.project(points[indices])
    priors = np.column_stack([pixels[visible_mask], points[indices[visible_mask], 2], sigmas[indices[visible_mask]]])
    priors = subsample_rows(priors, MAX_POINTS)
    # A z-buffer with a few points per cell.
    column_count = int(np.clip(np.sqrt(len(priors) / 2), *Z_BUFFER_COLUMN_RANGE))
    column, row = ((priors[:, :2] + 0.5) * column_count // max(camera.size)).astype(int).T
    cell = row * (column_count + 1) + column
    z_buffer = np.full((column_count + 1) ** 2, np.inf)
    np.minimum.at(z_buffer, cell, priors[:, 2])
    return np.asarray(priors[priors[:, 2] < OCCLUSION_DEPTH_RATIO * z_buffer[cell]])
