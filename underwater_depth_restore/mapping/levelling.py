"""The map's world frame: z up, x along the surface's longest extent, and the origin below the first camera."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..common.arrays import Array, subsample_rows
from ..geometry.transforms import make_transform
from .reliable_depth import sample_surface
from .types import PosedFrame, Reconstruction

MAX_POINT_COUNT = 5000
PLANE_CANDIDATE_COUNT = 300
PLANE_TOLERANCE = 0.05  # An inlier's maximum distance from the plane, as a fraction of the median depth.
REFINEMENT_COUNT = 5

Frame = TypeVar("Frame", bound=PosedFrame)


def level_reconstruction(reconstruction: Reconstruction) -> Reconstruction:
    """Return `reconstruction` rigidly moved so that +z is its `up`, or else the dominant plane's normal.

    `up` remains None without gravity. z is 0 at the surface's median height.
    """
    points, median_depth = sample_surface(reconstruction)
    points = subsample_rows(points, MAX_POINT_COUNT)
    positions = np.array([keyframe.world_from_camera[:3, 3] for keyframe in reconstruction.keyframes])
    up = reconstruction.up
    if up is None:
        up = _fit_dominant_normal(points, PLANE_TOLERANCE * median_depth)
        up = up * np.copysign(1, np.median(positions @ up) - np.median(points @ up))
    horizontal_axes = np.linalg.svd(up[None])[2][1:]
    x_axis = _compute_principal_axes(points @ horizontal_axes.T)[-1] @ horizontal_axes
    x_axis *= np.copysign(1, x_axis @ (positions[-1] - positions[0]))
    rotation = np.array([x_axis, np.cross(up, x_axis), up])
    origin = np.r_[rotation[:2] @ positions[0], np.median(points @ up)]
    level_from_world = make_transform(rotation, -origin)

    def transform_frame(frame: Frame) -> Frame:
        return replace(frame, world_from_camera=level_from_world @ frame.world_from_camera)

    return replace(
        reconstruction,
        keyframes=tuple(map(transform_frame, reconstruction.keyframes)),
        frames=tuple(map(transform_frame, reconstruction.frames)),
        up=None if reconstruction.up is None else np.array([0, 0, 1.0]),
    )


def _compute_principal_axes(points: Array) -> Array:
    """Return the unit axes of N x D `points` as rows, by increasing variance."""
    centred = points - points.mean(axis=0)
    return np.linalg.eigh(centred.T @ centred)[1].T


def _fit_dominant_normal(points: Array, tolerance: float) -> Array:
    """Return the unit normal of the plane with the most of N x 3 `points` within `tolerance`, by seeded RANSAC."""

    def select_inliers(sample: Array) -> Array:
        return points[np.abs((points - sample.mean(axis=0)) @ _compute_principal_axes(sample)[0]) <= tolerance]

    samples = np.random.default_rng(0).choice(points, (PLANE_CANDIDATE_COUNT, 3))
    inliers = max(map(select_inliers, samples), key=len)
    for _ in range(REFINEMENT_COUNT):
        inliers = select_inliers(inliers)
    return np.asarray(_compute_principal_axes(inliers)[0])
