"""The map's triangle mesh: selection, ray casting and PLY files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import open3d
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..common.arrays import Array
from ..common.errors import InputError
from ..io.ply import COLOUR_PROPERTIES, POSITION_PROPERTIES, encode_ply, read_ply

NORMAL_PROPERTIES = ("nx", "ny", "nz")
SIGMA_PROPERTY = "scalar_sigma"  # CloudCompare loads a property with this prefix as a scalar field.


class Mesh(NamedTuple):
    vertices: Array  # N x 3 float32, in the world frame.
    normals: Array  # N x 3.
    colours: Array  # N x 3 uint8 sRGB.
    sigmas: Array  # N standard deviations along the line of sight, without the error of the global scale.
    triangles: Array  # M x 3 indices of vertices, anticlockwise as seen from the water.

    def encode_ply(self, comments: Sequence[str], with_triangles: bool) -> bytes:
        properties = {
            POSITION_PROPERTIES: self.vertices,
            NORMAL_PROPERTIES: self.normals,
            COLOUR_PROPERTIES: self.colours,
            (SIGMA_PROPERTY,): self.sigmas[:, None],
        }
        return encode_ply(properties, self.triangles if with_triangles else None, comments)


def read_mesh(path: Path) -> Mesh:
    columns, triangles = read_ply(path)
    try:
        vertices, normals, colours = (
            np.column_stack([columns[name] for name in names])
            for names in (POSITION_PROPERTIES, NORMAL_PROPERTIES, COLOUR_PROPERTIES)
        )
        return Mesh(vertices, normals, colours, columns[SIGMA_PROPERTY], triangles)
    except KeyError as error:
        raise InputError(f"{path} has no property {error}: it was rewritten by another program") from error


def select_components(triangles: Array, vertex_mask: Array, min_vertex_count: int) -> tuple[Array, Array]:
    """Keep the connected components of `vertex_mask` with at least `min_vertex_count` vertices.

    Return the indices of their vertices, and M x 3 triangles that index those.
    """
    triangles = triangles[vertex_mask[triangles].all(axis=1)]
    edges = np.repeat(triangles[:, 0], 2), triangles[:, 1:].ravel()
    graph = coo_array((np.ones(len(edges[0]), bool), edges), (len(vertex_mask),) * 2)
    labels = connected_components(graph, directed=False)[1]
    is_kept = np.bincount(labels)[labels] >= min_vertex_count
    new_indices = np.cumsum(is_kept, dtype=np.int32) - 1
    return np.flatnonzero(is_kept), new_indices[triangles[is_kept[triangles[:, 0]]]]


class RayHits(NamedTuple):
    distances: Array  # N multiples of the rays' directions, +inf for a miss.
    vertex_indices: Array  # N x 3: the hit triangle. Arbitrary for a miss.
    barycentric_weights: Array  # N x 3.

    def interpolate(self, vertex_values: Array) -> Array:
        """Interpolate V x ... `vertex_values` at the hits."""
        return np.asarray(np.einsum("nv,nv...->n...", self.barycentric_weights, vertex_values[self.vertex_indices]))


class RayCaster:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._scene = open3d.t.geometry.RaycastingScene()
        self._scene.add_triangles(
            open3d.core.Tensor(mesh.vertices), open3d.core.Tensor(mesh.triangles.astype(np.uint32))
        )

    def cast_rays(self, origins: Array, directions: Array) -> RayHits:
        """`origins` and `directions` broadcast to N x 3."""
        rays = np.hstack(np.broadcast_arrays(origins, directions), dtype=np.float32)
        hits = {name: values.numpy() for name, values in self._scene.cast_rays(open3d.core.Tensor(rays)).items()}
        weights = hits["primitive_uvs"]
        return RayHits(
            hits["t_hit"],
            self.mesh.triangles.take(hits["primitive_ids"], axis=0, mode="clip"),
            np.column_stack([1 - weights[:, 0] - weights[:, 1], weights]),
        )
