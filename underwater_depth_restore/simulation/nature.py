"""Natural objects: rocks, rubble, coral, weed and animals. Each function adds random instances to `site`."""

import numpy as np

from ..geometry.transforms import from_euler_angles
from . import shapes
from .noise import sample_log_uniform
from .site import Site


def add_boulders(site: Site, count: int, size: float, rows: int, spread: float = 6.0) -> None:
    """Add `count` rocks with a radius of about `size` metres, partly buried or stacked into overhangs.

    `rows` is the mesh resolution, and `spread` is as in `Site.sample_ground_points`.
    """
    rng = site.rng
    radius = size * np.exp(rng.normal(0, 0.4, count))
    grids = shapes.make_ellipsoids(
        radius[:, None] * rng.uniform(0.6, 1.3, (count, 3)) * (1, 1, rng.uniform(0.5, 1.2)), rows, rng.uniform(1.8, 3.5)
    )
    position = site.sample_ground_points(count, spread, min_distance=size if size > 0.5 else 0)
    position[:, 2] += radius * rng.uniform(-0.3, 0.6, count)
    grids = shapes.transform_grids(
        grids, from_euler_angles(rng.uniform(0, 7, count), *rng.normal(0, 0.3, (2, count))), position
    )
    grids = site.displace_surfaces(grids, radius * rng.uniform(0.05, 0.17), size * rng.uniform(1.5, 3))
    uses_ground_texture = rng.random() < 0.7
    colour = (site.rock_albedo if rng.random() < 0.7 else site.sand_albedo) * site.sample_albedo(
        1, rng.uniform(0.03, 0.2), count
    )
    site.add_surface(grids, colour, site.rock_texture if uses_ground_texture else None)


def add_rubble(site: Site) -> None:
    add_boulders(
        site, int(sample_log_uniform(site.rng, 1500, 9000)), sample_log_uniform(site.rng, 0.015, 0.06), 4, spread=4
    )


def add_coral_heads(site: Site, count: int) -> None:
    """Add `count` mounds covered with lobes and plates."""
    rng = site.rng
    lobe_count = 36
    radius = sample_log_uniform(rng, 0.25, 0.9) * np.exp(rng.normal(0, 0.4, (count, 1)))
    centres = site.sample_ground_points(count, 6, min_distance=0.8)
    site.add_surface(
        shapes.make_ellipsoids(radius * (0.9, 0.9, 1.1), 8) + centres[:, None, None], 0.6 * site.rock_albedo
    )
    directions = rng.normal(size=(count, lobe_count, 3))
    directions[..., 2] = np.abs(directions[..., 2])
    directions *= (1, 1, 1.3) / np.linalg.norm(directions, axis=2, keepdims=True)
    position = (centres[:, None] + radius[:, None] * directions).reshape(-1, 3)
    size = (radius * rng.uniform(0.12, 0.42, (count, lobe_count))).reshape(-1, 1)
    radii = size * np.where(rng.random(size.shape) < rng.uniform(0, 0.3), (1.6, 1.6, 0.2), 1)
    grids = site.displace_surfaces(shapes.make_ellipsoids(radii, 8) + position[:, None, None], 0.14 * size, 0.3)
    site.add_surface(
        grids, site.rock_albedo * site.sample_albedo(1.1, 0.25, len(grids)), contrast=rng.uniform(0.35, 0.7)
    )


def add_bushes(site: Site, count: int) -> None:
    """Add `count` clumps of branching coral or tall weed."""
    rng = site.rng
    branch_count = 30
    is_weed = rng.random() < 0.3
    height = sample_log_uniform(rng, 0.3, 1.5) if is_weed else sample_log_uniform(rng, 0.12, 0.5)
    roots = np.repeat(site.sample_ground_points(count, 4), branch_count, axis=0) + rng.normal(
        0, 0.15 * height, (count * branch_count, 3)
    )
    tips = roots + height * (rng.normal(0, 0.2 if is_weed else 0.45, roots.shape) + np.array([0, 0, 0.8]))
    grids = shapes.make_tubes(roots, tips, height * (0.015 if is_weed else 0.06), rows=3, sides=4)
    site.add_surface(grids, np.repeat(site.sample_albedo(0.2, 0.3, count), branch_count, axis=0))


def add_fish(site: Site, count: int) -> None:
    """Add a school of `count` fish. Up to 12 may be as large as a diver."""
    rng = site.rng
    length = sample_log_uniform(rng, 0.05, 0.2 if count > 12 else 0.7) * np.exp(rng.normal(0, 0.25, (count, 1)))
    grids = shapes.make_ellipsoids(length * (1, 0.18, rng.uniform(0.25, 0.6)), 11)
    axial_position = grids[..., 0] / length[:, None]
    # Narrow the body, then widen it into a tail fin.
    grids[..., 2] *= np.interp(axial_position, [-1, -0.9, -0.6, 0], [4, 2.2, 0.3, 1])
    position = site.sample_ground_points(count, 3) + rng.uniform(0.3, 2.5, (count, 1)) * (0, 0, 1)
    rotation = from_euler_angles(rng.uniform(0, 7) + rng.normal(0, 0.8, count), rng.normal(0, 0.25, count))
    site.add_surface(
        shapes.transform_grids(grids, rotation, position),
        site.sample_albedo(sample_log_uniform(rng, 0.04, 0.6), 0.35, count),
    )


def add_large_animal(site: Site) -> None:
    """Add a shark, dolphin, turtle, ray or diver: a curved, countershaded body with fins or limbs."""
    rng = site.rng
    length = sample_log_uniform(site.rng, 0.3, 1.5)
    girth = [(0.17, 0.2), (0.17, 0.2), (0.7, 0.3), (0.9, 0.1), (0.22, 0.15)][rng.integers(5)]
    body = shapes.make_ellipsoids(np.array([[1, *girth]]), 20)
    body[..., 1:] *= np.interp(body[..., :1], [-1, -0.6, 0.3], [0.5, 0.6, 1])
    # Two pectoral fins, one dorsal fin and two tail fins, each with a root position and a roll angle.
    roots = np.array([0.35, 0.35, 0, -0.9, -0.9])[:, None] * (1, 0, 0)
    roll_angles = np.array([1.9, -1.9, 0, 0, np.pi]) + rng.choice([0, np.pi / 2]) * np.array([0, 0, 0, 1, 1])
    spans = np.array([1.2 * girth[0] + 0.1] * 2 + [girth[1]] + [0.2] * 2) * rng.uniform(0.7, 1.2, 5)
    fins = shapes.make_ellipsoids(np.column_stack([np.full(5, 0.11), np.full(5, rng.uniform(0.02, 0.06)), spans]), 20)
    fins[..., 2] += 0.8 * spans[:, None, None]
    fins[..., 0] -= rng.uniform(0.2, 0.9) * fins[..., 2]
    grids = np.concatenate([body, shapes.transform_grids(fins, from_euler_angles(0, 0, roll_angles), roots)])
    grids[..., 1] += rng.normal(0, 0.15) * grids[..., 0] ** 2
    countershading = np.exp(-rng.uniform(0, 0.7) * np.tanh(8 * grids[..., 2:]))
    position = site.sample_ground_points(1, 2.5) + (0, 0, rng.uniform(0.4, 3))
    grids = shapes.transform_grids(
        length * grids, from_euler_angles(rng.uniform(0, 7), *rng.normal(0, 0.3, 2)), position
    )
    site.add_subject(
        grids,
        countershading * site.sample_albedo(sample_log_uniform(rng, 0.03, 0.4), 0.1),
        contrast=sample_log_uniform(rng, 0.02, 0.4),
    )
