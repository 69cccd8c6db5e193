"""Artificial structures. Each function adds random instances to `site`."""

from typing import Any

import numpy as np

from ..common.arrays import Array
from ..geometry.transforms import from_euler_angles
from . import shapes, textures
from .noise import sample_log_uniform
from .site import Site


def _place_structure(site: Site, grids: Array, min_distance: float, tilt: float = 0.08, fouling: float = 0.01) -> None:
    """Move `grids` from the origin to a random terrain point, with a biofouled (80 %) or painted surface.

    `tilt` is the sigma of pitch and roll in radians, and `fouling` the mean surface displacement in metres.
    """
    rng = site.rng
    grids = shapes.transform_grids(
        grids,
        from_euler_angles(rng.uniform(0, 7), *rng.normal(0, tilt, 2)),
        site.sample_ground_points(1, 2.5, min_distance),
    )
    if rng.random() < 0.2:
        site.add_subject(
            grids, site.sample_albedo(sample_log_uniform(rng, 0.05, 0.6), 0.4), contrast=rng.uniform(0.01, 0.15)
        )
        return
    grids = site.displace_surfaces(grids, rng.uniform(0, 2 * fouling), 0.25)
    site.add_subject(
        grids, site.rock_albedo * site.sample_albedo(0.8, 0.15), site.rock_texture if rng.random() < 0.4 else None
    )


def add_frame(site: Site, min_distance: float = 2.5) -> None:
    """Add a truss of posts, beams and braces, such as a pier, a scaffold or a table."""
    rng = site.rng
    counts = rng.integers((2, 2, 2), (5, 4, 4))
    bay_size = sample_log_uniform(rng, 0.6, 2.2) * rng.uniform(0.7, 1.3, 3)
    joints = np.indices(counts.tolist()).reshape(3, -1).T
    step = joints[None] - joints[:, None]
    neighbours = np.triu(np.abs(step).max(axis=2) == 1)
    probability = np.where(np.abs(step).sum(axis=2) == 1, 0.75, rng.uniform(0, 0.25))
    first, second = np.nonzero(
        neighbours & (((step[..., :2] == 0).all(axis=2)) | (rng.random(probability.shape) < probability))
    )
    points = (joints - (counts - 1) * (0.5, 0.5, 0)) * bay_size - (0, 0, 0.3)
    radius = bay_size.mean() * sample_log_uniform(rng, 0.025, 0.08) * rng.uniform(0.6, 1.4, len(first))
    _place_structure(
        site, shapes.make_tubes(points[first], points[second], radius, rows=16), min_distance, fouling=0.012
    )


def add_blocks(site: Site, min_distance: float = 1.5) -> None:
    for _ in range(site.rng.integers(1, 7)):
        radii = sample_log_uniform(site.rng, 0.15, 0.9) * site.rng.uniform(0.5, 1.3, (1, 3))
        _place_structure(
            site, shapes.make_ellipsoids(radii, 32, 16) + radii * (0, 0, 0.6), min_distance, tilt=0.35, fouling=0.005
        )


def add_pipes(site: Site) -> None:
    """Add one to three parallel flanged pipes, on the seabed or on supports, which may end in risers."""
    rng = site.rng
    radius = sample_log_uniform(site.rng, 0.03, 0.4)
    height = radius + rng.choice([0, rng.uniform(0.1, 1)])
    end = rng.choice([12, rng.uniform(0, 3)])
    parts: list[tuple[Any, ...]] = []  # Each is a start point, an end point and a radius.
    for y in np.arange(rng.integers(1, 4)) * radius * rng.uniform(2.2, 7):
        parts.append((-12, y, height, end, y, height, radius))
        parts.append((end, y, height - radius, end, y, height + rng.uniform(0, 4), radius))
        for x in np.arange(-12, end, rng.uniform(1.2, 4)):
            parts.append((x, y, height, x + 0.5 * radius, y, height, 1.4 * radius))
            parts.append((x + 0.4, y, -0.5, x + 0.4, y, height, 0.5 * radius))
    table = np.array(parts)
    _place_structure(
        site, shapes.make_tubes(table[:, :3], table[:, 3:6], table[:, 6], 60, 12), 0.5, 0.02, min(0.01, radius / 8)
    )


def add_piles(site: Site, min_distance: float = 1.0) -> None:
    """Add rows of jetty piles that extend above the field of view."""
    rng = site.rng
    bases = np.indices(rng.integers(1, (6, 3, 2)).tolist()).reshape(3, -1).T * rng.uniform(1.2, 3.5) - (0, 0, 1)
    tops = bases + rng.normal((0, 0, 9), rng.choice([0.05, 1]), bases.shape)
    _place_structure(
        site, shapes.make_tubes(bases, tops, sample_log_uniform(rng, 0.06, 0.4), 90, 16), min_distance, 0.02, 0.02
    )


def add_tyres(site: Site) -> None:
    for _ in range(site.rng.integers(1, 5)):
        radius = site.rng.uniform(0.2, 0.5)
        _place_structure(
            site, shapes.make_tori(1, radius, 0.35 * radius, rows=33, sides=13) + (0, 0, 0.4 * radius), 0.5, 0.5, 0.004
        )


def add_wall(site: Site) -> None:
    """Add a quay, dam or ship's side: flat, tiled or corrugated, and often nearly textureless."""
    rng = site.rng
    z, x = np.meshgrid(
        np.linspace(-3, rng.choice([rng.uniform(1, 3), 15]), 40), np.linspace(-14, 14, 400), indexing="ij"
    )
    corrugation = rng.choice([0, 0, 0.12]) * np.clip(2 * np.sin(x * rng.uniform(4, 9)), -1, 1)
    y = corrugation - rng.uniform(2.5, 4.5) + rng.choice([0, 0.03]) * z**2
    grids = shapes.transform_grids(
        np.stack([x, y, z], axis=-1)[None], from_euler_angles(rng.uniform(0, 7)), site.sample_ground_points(1, 0.1)
    )
    texture = int(rng.choice([textures.TILES, textures.SAND, site.sample_texture_index()]))
    site.add_subject(
        grids, site.sample_albedo(sample_log_uniform(rng, 0.1, 0.7), 0.15), texture, sample_log_uniform(rng, 0.02, 0.5)
    )


def add_chain(site: Site) -> None:
    """Add a mooring chain that rises from the seabed."""
    rng = site.rng
    radius = sample_log_uniform(site.rng, 0.02, 0.09)
    count = int(1.5 / radius)
    links = shapes.make_tori(count, radius, 0.35 * radius, elongation=1.7)
    offsets = np.arange(count)[:, None] * (2.7 * radius, 0, 0)
    links = shapes.transform_grids(links, from_euler_angles(0, 0, np.arange(count) * np.pi / 2), offsets)
    _place_structure(
        site,
        shapes.transform_grids(links, from_euler_angles(0, -rng.uniform(0.1, 1.5)), np.zeros(3)),
        0.5,
        fouling=0.002,
    )


def add_hull(site: Site) -> None:
    """Add a wreck with exposed ribs on the seabed, or a ship's hull overhead."""
    rng = site.rng
    radii = np.array([[4.5, 1.2, 1.3]]) * sample_log_uniform(rng, 0.6, 2)
    body = shapes.make_ellipsoids(radii, 48, 3)
    if rng.random() < 0.3:
        _place_structure(site, body + radii * (0, 0, 1) + (0, 0, 2), min_distance=0)
        return
    keel = np.linspace(-0.8, 0.8, 14)[:, None] * radii * (1, 0, 0)
    ribs = shapes.make_tubes(keel, keel + radii * (0, 1, 1.6) * rng.normal(1, 0.2, (14, 3)), 0.07, 47, 94)
    _place_structure(site, np.concatenate([body[:, :47], ribs[:, 1:-1]]), min_distance=4, tilt=0.25, fouling=0.025)


def add_ropes(site: Site) -> None:
    """Add rising mooring lines, and survey tapes on the seabed."""
    rng = site.rng
    for anchor in site.sample_ground_points(int(rng.integers(1, 5)), 2.5):
        end = (
            site.sample_ground_points(1, 3) + (0, 0, 0.1)
            if rng.random() < 0.5
            else anchor + rng.normal((0, 0, 7), 1.2, (1, 3))
        )
        if rng.random() < 0.3:  # Suspended above the seabed.
            anchor = anchor + (0, 0, rng.uniform(0.3, 2))
            end = site.sample_ground_points(1, 4) + (0, 0, rng.uniform(0.3, 2))
        radius = sample_log_uniform(rng, 0.006, 0.04)
        grids = shapes.make_tubes(anchor[None], end, radius, rows=60, sides=5, sag=rng.uniform(0, 0.4))
        ground = site.compute_terrain(grids[0, :, :1, 0], grids[0, :, :1, 1])[0]
        grids[0, ..., 2] += np.maximum(ground + 0.03 - grids[0, :, :1, 2], 0)
        site.add_subject(
            grids, site.sample_albedo(sample_log_uniform(rng, 0.06, 0.8), 0.15), contrast=rng.uniform(0.05, 0.4)
        )


def add_moorings(site: Site) -> None:
    """Add thin vertical lines on both sides of a dive's circular path, and net panels beside it."""
    rng = site.rng
    count = 36
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    radii = rng.choice([2.3, 2.7, 4.2, 4.6], count)
    anchors = site.project_to_ground(radii * np.cos(angles), radii * np.sin(angles))
    tops = anchors + rng.normal((0, 0, 5), 0.15, (count, 3))
    site.add_surface(
        shapes.make_tubes(anchors, tops, rng.uniform(0.004, 0.01, count), sides=5), site.sample_albedo(0.1, 0.3, count)
    )
    for angle in angles[::9]:
        ends = site.project_to_ground(
            2.0 * np.cos(angle + np.array([0, 0.9])), 2.0 * np.sin(angle + np.array([0, 0.9]))
        )
        posts = np.linspace(ends[0], ends[1], 12)
        heights = np.linspace(0, 2, 12)[:, None] * (0, 0, 1)
        starts = np.r_[posts, ends[0] + heights]
        stops = np.r_[posts + heights[-1], ends[1] + heights]
        site.add_surface(shapes.make_tubes(starts, stops, 0.004, sides=4), site.sample_albedo(0.08, 0.1))


def add_net(site: Site) -> None:
    spacing = sample_log_uniform(site.rng, 0.04, 0.4)
    steps = np.arange(0, 5, spacing)[:, None]
    starts = np.r_[steps * (1, 0, 0), steps * (0, 0, 1)] - (2.5, 0, 0.3)
    ends = starts + np.repeat([[0, 0, 5], [5, 0, 0]], len(steps), axis=0)
    _place_structure(
        site,
        shapes.make_tubes(starts, ends, spacing / site.rng.uniform(8, 25), sides=4),
        min_distance=2,
        tilt=0.2,
        fouling=0.002,
    )


def add_markers(site: Site) -> None:
    """Add colour charts and slates: bright or patterned, with almost no relief."""
    rng = site.rng
    count = 8
    grids = shapes.make_ellipsoids(rng.uniform((0.08, 0.08, 0.01), (0.3, 0.2, 0.015), (count, 3)), 12, 16)
    rotation = from_euler_angles(rng.uniform(0, 7, count), rng.choice([0, 0, 1.2], count))
    site.add_surface(
        shapes.transform_grids(grids, rotation, site.sample_ground_points(count, 3) + (0, 0, 0.04)),
        site.sample_albedo(0.6, 0.2, count),
        textures.TILES,
    )


def add_pool(site: Site) -> None:
    """Add a tank's floor and walls, as a replacement for the terrain."""
    rng = site.rng
    radii = rng.uniform((3.5, 3, 8), (10, 6, 9), (1, 3))
    grids = (shapes.make_ellipsoids(radii, 200, 40) + radii * (0, 0, 1))[:, 55:, ::-1]
    albedo = site.sample_albedo(0.55, 0.15)
    site.add_surface(
        grids, albedo, int(rng.choice([textures.TILES, textures.SAND])), sample_log_uniform(rng, 0.02, 0.3)
    )
