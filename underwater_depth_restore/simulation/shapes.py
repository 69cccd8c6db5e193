"""Shapes as N x rows x columns x 3 batches of point grids, in metres with z up.

The cross product of the derivatives along axes 1 and 2 is the outward normal.
"""

import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array


def make_ellipsoids(radii: Array, rows: int, squareness: float = 2.0) -> Array:
    """Return superellipsoids at the origin with N x 3 `radii`: ellipsoids at a `squareness` of 2, boxes at 20."""
    polar_angle, azimuth = np.meshgrid(
        np.linspace(0.01, np.pi - 0.01, rows), np.linspace(0, 2 * np.pi, 2 * rows - 1), indexing="ij"
    )
    unit = np.stack(
        [np.sin(polar_angle) * np.cos(azimuth), np.sin(polar_angle) * np.sin(azimuth), np.cos(polar_angle)], axis=-1
    )
    unit /= np.linalg.norm(unit, squareness, axis=-1, keepdims=True)
    return np.asarray(unit * radii[:, None, None])


def make_tubes(
    starts: Array, ends: Array, radius: ArrayLike, rows: int = 10, sides: int = 8, sag: float = 0.0
) -> Array:
    """Return capped tubes from N x 3 `starts` to `ends`, with one or N `radius` values and `sag` metres of droop."""
    axial_position = np.r_[0, np.linspace(0, 1, rows), 1][:, None]
    axis = (ends - starts) / (np.linalg.norm(ends - starts, axis=1, keepdims=True) + 1e-9)
    perpendicular = np.cross(axis, (0.31, 0.53, 0.79))
    perpendicular /= np.linalg.norm(perpendicular, axis=1, keepdims=True) + 1e-9
    angle = np.linspace(0, 2 * np.pi, sides + 1)[:, None]
    ring = perpendicular[:, None] * np.cos(angle) - np.cross(axis, perpendicular)[:, None] * np.sin(angle)
    path = (
        starts[:, None]
        + axial_position * (ends - starts)[:, None]
        - 4 * axial_position * (1 - axial_position) * (0, 0, sag)
    )
    width = np.reshape(radius, (-1, 1, 1, 1)) * np.r_[0.01, np.ones(rows), 0.01][:, None, None]
    return np.asarray(path[:, :, None] + width * ring[:, None])


def transform_grids(grids: Array, rotation: Array, position: Array) -> Array:
    """Return `grids` under a 3 x 3 `rotation` and then a translation by `position`: one for all, or N of each."""
    return np.asarray(grids @ rotation.reshape(-1, 1, 3, 3).swapaxes(2, 3) + position.reshape(-1, 1, 1, 3))


def compute_normals(grids: Array) -> Array:
    normals = np.cross(np.gradient(grids, axis=1), np.gradient(grids, axis=2))
    return np.asarray(normals / (np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-20))


def triangulate_grids(grids: Array) -> Array:
    """Return M x 3 vertex indices into the flattened `grids`."""
    index = np.arange(grids.size // 3, dtype=np.int32).reshape(grids.shape[:3])
    a = index[:, :-1, :-1]
    b = index[:, 1:, :-1]
    c = index[:, 1:, 1:]
    d = index[:, :-1, 1:]
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


def make_tori(
    count: int, radius: float, thickness: float, elongation: float = 1.0, rows: int = 17, sides: int = 7
) -> Array:
    """Return `count` tori about the z axis, with major `radius` and minor radius `thickness`.

    `elongation` multiplies the major radius along x, for chain links.
    """
    azimuth, tube_angle = np.meshgrid(np.linspace(0, 2 * np.pi, rows), np.linspace(0, 2 * np.pi, sides), indexing="ij")
    radial_offset = thickness * np.cos(tube_angle)
    ring = [
        (elongation * radius + radial_offset) * np.cos(azimuth),
        (radius + radial_offset) * np.sin(azimuth),
        thickness * np.sin(tube_angle),
    ]
    return np.repeat(np.stack(ring, axis=-1)[None], count, axis=0)
