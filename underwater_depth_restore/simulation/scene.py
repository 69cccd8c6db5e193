"""A random underwater scene, as a triangle mesh in the Embree ray tracer."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from embreex import mesh_construction, rtcore_scene
from numpy.random import Generator

from ..common.arrays import Array
from . import nature, shapes, structures, textures
from .noise import sample_log_uniform
from .site import Site

SCENE_PROBABILITIES = {
    "reef": 0.19,
    "rocks": 0.19,
    "canyon": 0.15,
    "sand": 0.06,
    "structures": 0.28,
    "harbour": 0.09,
    "pool": 0.04,
}
STRUCTURE_BUILDERS = (
    *[structures.add_frame, structures.add_pipes, structures.add_blocks] * 3,
    *[
        structures.add_piles,
        structures.add_piles,
        structures.add_hull,
        structures.add_net,
        structures.add_chain,
        structures.add_tyres,
    ],
)
SKY_RAY_COUNT = 8


def _build_site(rng: Generator, scene_type: str) -> Site:
    relief = {"reef": 0.7, "rocks": 1.3, "canyon": 1.0}.get(scene_type, 0.2) * sample_log_uniform(rng, 0.15, 1.5)
    site = Site(rng, relief, canyon=scene_type == "canyon")
    if scene_type == "pool":
        structures.add_pool(site)
        structures.add_blocks(site)
        structures.add_frame(site, min_distance=1)
        return site
    site.add_ground()
    if scene_type in ("rocks", "canyon") or (scene_type == "reef" and rng.random() < 0.4):
        nature.add_boulders(site, int(sample_log_uniform(rng, 6, 45)), sample_log_uniform(rng, 0.5, 1.3), 36)
        nature.add_boulders(site, int(sample_log_uniform(rng, 20, 260)), sample_log_uniform(rng, 0.18, 0.45), 16)
    nature.add_boulders(site, int(sample_log_uniform(rng, 10, 500)), sample_log_uniform(rng, 0.06, 0.18), 8, spread=5)
    if scene_type == "reef":
        nature.add_coral_heads(site, int(sample_log_uniform(rng, 8, 50)))
    if rng.random() < (0.7 if scene_type == "reef" else 0.15):
        nature.add_bushes(site, int(sample_log_uniform(rng, 10, 120)))
    if rng.random() < 0.65:
        nature.add_rubble(site)
    if rng.random() < 0.35:
        nature.add_fish(site, int(sample_log_uniform(rng, 4, 120)))
    for _ in range(rng.integers(1, 4) * (rng.random() < 0.3)):
        nature.add_large_animal(site)
    if scene_type in ("structures", "harbour"):
        for index in rng.integers(len(STRUCTURE_BUILDERS), size=rng.integers(3, 8)):
            STRUCTURE_BUILDERS[index](site)
    if scene_type == "harbour":
        structures.add_wall(site)
    if scene_type == "moorings":
        structures.add_moorings(site)
    if scene_type == "piers":
        for _ in range(rng.integers(6, 14)):
            structures.add_frame(site, min_distance=4.5)
        structures.add_blocks(site, min_distance=3)
        structures.add_blocks(site, min_distance=3)
        nature.add_fish(site, int(sample_log_uniform(rng, 4, 12)))
    for add_objects in (structures.add_ropes, structures.add_markers):
        if rng.random() < 0.35:
            add_objects(site)
    return site


class Scene:
    """A mesh in metres with z up. Detail is finest within a few metres of the origin, so cameras should be there."""

    def __init__(self, rng: Generator, scene_type: str | Site | None = None, photo_paths: Sequence[Path] = ()) -> None:
        """`scene_type` is a name in SCENES, None for a random type, or an existing `Site`."""
        self.scene_type = (
            ""
            if isinstance(scene_type, Site)
            else scene_type or str(rng.choice(list(SCENE_PROBABILITIES), p=list(SCENE_PROBABILITIES.values())))
        )
        self.site = scene_type if isinstance(scene_type, Site) else _build_site(rng, self.scene_type)
        self.atlas = textures.make_atlas(rng, photo_paths)
        self.caustics = textures.make_caustics(rng)
        vertices = []
        faces = []
        vertex_count = 0
        for surface in self.site.surfaces:
            grids = surface.grids.astype(np.float32)
            attributes = np.empty((*grids.shape[:3], 12), np.float32)
            attributes[..., :3] = grids
            attributes[..., 3:6] = shapes.compute_normals(grids)
            attributes[..., 6:9] = surface.colour
            attributes[..., 9] = surface.contrast
            attributes[..., 10] = surface.texture
            attributes[..., 11] = surface.tile_m
            vertices.append(attributes.reshape(-1, 12))
            faces.append(shapes.triangulate_grids(grids) + vertex_count)
            vertex_count += len(vertices[-1])
        # Vertex columns: position (3), normal (3), albedo (3), texture contrast, texture index and tile width.
        self.vertices = np.concatenate(vertices)
        self.faces = np.concatenate(faces)
        self._sky_visibility = np.full(vertex_count, np.nan, np.float32)
        self._rng = rng
        self._tracer = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._tracer, np.ascontiguousarray(self.vertices[:, :3]), self.faces)

    def trace_rays(self, origins: Array, directions: Array) -> tuple[Array, Array, Array]:
        """Intersect N rays, whose world-frame `origins` and `directions` broadcast to N x 3.

        Return N distances in units of the direction's length (inf for a miss), N face indices (-1 for a miss) and N x 2
        barycentric coordinates.
        """
        intersections = self._tracer.run(*_broadcast_rays(origins, directions), output=1)
        faces = np.where(intersections["geomID"] < 0, -1, intersections["primID"])
        return (
            np.where(faces < 0, np.inf, intersections["tfar"]),
            faces,
            np.column_stack([intersections["u"], intersections["v"]]),
        )

    def is_unoccluded(self, origins: Array, directions: Array) -> Array:
        return np.asarray(self._tracer.run(*_broadcast_rays(origins, directions), query="OCCLUDED") < 0)

    def compute_sky_visibility(self, faces: Array) -> Array:
        """Return each vertex's unoccluded fraction of diffuse sky light. It is traced on first use in `faces`."""
        is_visible = np.zeros(len(self._sky_visibility), bool)
        is_visible[self.faces[faces]] = True
        untraced = np.flatnonzero(is_visible & np.isnan(self._sky_visibility))
        position = self.vertices[untraced, None, :3]
        normal = self.vertices[untraced, None, 3:6]
        azimuth = np.arange(SKY_RAY_COUNT) * 2.4 + self._rng.uniform(0, 7, (len(untraced), 1))
        up = np.broadcast_to(np.sqrt((np.arange(SKY_RAY_COUNT) + 0.5) / SKY_RAY_COUNT), azimuth.shape)
        directions = (
            np.stack([np.sqrt(1 - up**2) * np.cos(azimuth), np.sqrt(1 - up**2) * np.sin(azimuth), up], axis=-1)
            + 0.6 * normal
        )
        origins = np.repeat((position + 0.015 * normal)[:, 0], SKY_RAY_COUNT, axis=0)
        self._sky_visibility[untraced] = (
            self.is_unoccluded(origins, directions.reshape(-1, 3)).reshape(-1, SKY_RAY_COUNT).mean(axis=1)
        )
        return self._sky_visibility


def _broadcast_rays(origins: Array, directions: Array) -> list[Array]:
    return [np.ascontiguousarray(part, np.float32) for part in np.broadcast_arrays(origins, directions)]
