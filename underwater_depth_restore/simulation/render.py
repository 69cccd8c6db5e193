"""Rendering of a scene without water."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..common.arrays import Array
from ..common.compiled import compiled
from ..geometry.camera import Camera, get_ray_grid
from .noise import interpolate_noise
from .scene import Scene
from .textures import MIP_LEVEL_COUNT, TEXTURE_SIZE, TILES


@dataclass(frozen=True)
class Lighting:
    sun_direction: Array  # Unit vector towards the sun, in the world frame.
    direct_fraction: float  # Fraction of the light that is directional and casts shadows.
    ambient: float  # Light that reaches fully occluded surfaces.
    caustics: float  # Strength, from 0 to 1.
    lamp_offset: Array | None = None  # Position in the camera frame, in metres, of a lamp that replaces the sun.

    @classmethod
    def from_rng(cls, rng: Generator, lamp_probability: float = 0.1) -> "Lighting":
        # Refraction at the surface limits the sun's zenith angle.
        sun_direction = np.array([*rng.normal(0, 0.4, 2), 1])
        if rng.random() < lamp_probability:
            return cls(sun_direction, 0.9, 0.1, 0.0, rng.normal(0, 0.25, 3) * (1, 1, 0))
        direct_fraction = rng.uniform(0, 0.75) * (rng.random() < 0.7)
        return cls(
            sun_direction / np.linalg.norm(sun_direction),
            direct_fraction,
            rng.uniform(0.03, 0.3),
            rng.random() * (rng.random() < 0.3),
        )


def render_scene(
    scene: Scene, camera: Camera, pose: Array, lighting: Lighting, time_s: float = 0.0
) -> tuple[Array, Array]:
    """Return 3 x H x W linear RGB and H x W z in metres, which is +inf where a ray intersects nothing.

    `pose` is 4 x 4 world-from-camera. `time_s` animates the caustics.
    """
    rays = get_ray_grid(camera).reshape(-1, 3) @ pose[:3, :3].T.astype(np.float32)
    z, faces, barycentrics = scene.trace_rays(pose[:3, 3], rays)
    indices = np.flatnonzero(faces >= 0)
    points = (pose[:3, 3] + rays[indices] * z[indices, None]).astype(np.float32)
    light_directions = np.tile(lighting.sun_direction.astype(np.float32), (len(indices), 1))
    direct_gain = np.ones(len(indices), np.float32)
    if lighting.lamp_offset is not None:
        lamp = pose[:3, 3] + pose[:3, :3] @ lighting.lamp_offset
        direct_gain *= scene.trace_rays(lamp, points - lamp)[0] > 0.99
        light_directions[:] = (lamp - points) / np.linalg.norm(lamp - points, axis=1, keepdims=True)
    elif lighting.direct_fraction and len(indices):
        direct_gain *= scene.is_unoccluded(points + 0.02 * light_directions, light_directions)
    if lighting.caustics and len(indices):
        x, y = ((points[:, :2] - points[:, 2:] * lighting.sun_direction[:2]) / 5).T[..., None]
        ripple = interpolate_noise(scene.caustics, x + 0.05 * time_s, y) + interpolate_noise(
            scene.caustics, y - 0.04 * time_s, x
        )
        direct_gain *= 1 + lighting.caustics * (ripple.ravel() / 2 - 1) / (1 + (z[indices] / 8) ** 2)
    sky_visibility = scene.compute_sky_visibility(faces[indices])
    colour = np.zeros((3, len(rays)), np.float32)
    vertex_indices = scene.faces[faces[indices]]
    colour[:, indices] = _shade_points(
        scene.vertices,
        sky_visibility,
        vertex_indices,
        barycentrics[indices],
        rays[indices],
        z[indices] / camera.fx,
        light_directions,
        direct_gain,
        scene.atlas,
        lighting.direct_fraction,
        lighting.ambient,
    )
    return colour.reshape(3, camera.height, camera.width), z.astype(np.float32).reshape(camera.height, camera.width)


@compiled(fastmath=True, inline="always")
def _sample_texture(texture: Array, x: float, y: float, footprint: float) -> tuple[float, float, float]:
    """Sample the mipmapped, mirror-repeated `texture` at (`x`, `y`) over `footprint`, all in units of tiles."""
    level = min(max(int(np.log2(footprint * TEXTURE_SIZE + 1e-6) + 0.7), 0), MIP_LEVEL_COUNT - 1)
    max_coordinate = (TEXTURE_SIZE >> level) - 1.001
    x, y = abs(x - 2 * np.floor(x / 2) - 1) * max_coordinate, abs(y - 2 * np.floor(y / 2) - 1) * max_coordinate
    i, j = int(y), int(x)
    a = (1 - y + i) * (1 - x + j)
    b = (1 - y + i) * (x - j)
    c = (y - i) * (1 - x + j)
    d = (y - i) * (x - j)
    texels = texture[level]
    return (
        a * texels[i, j, 0] + b * texels[i, j + 1, 0] + c * texels[i + 1, j, 0] + d * texels[i + 1, j + 1, 0],
        a * texels[i, j, 1] + b * texels[i, j + 1, 1] + c * texels[i + 1, j, 1] + d * texels[i + 1, j + 1, 1],
        a * texels[i, j, 2] + b * texels[i, j + 1, 2] + c * texels[i + 1, j, 2] + d * texels[i + 1, j + 1, 2],
    )


@compiled(fastmath=True)
def _shade_points(
    vertices: Array, sky_visibility: Array, vertex_indices: Array, barycentrics: Array, rays: Array, pixel_m: Array,
    light_directions: Array, direct_gain: Array, atlas: Array, direct_fraction: float, ambient: float,
) -> Array:  # fmt: skip
    colour = np.empty((3, len(vertex_indices)), np.float32)
    attributes = np.empty(10, np.float32)
    for n in range(len(vertex_indices)):
        a, b, c = vertex_indices[n]
        wb, wc = barycentrics[n]
        wa = 1 - wb - wc
        for k in range(10):
            attributes[k] = wa * vertices[a, k] + wb * vertices[b, k] + wc * vertices[c, k]
        nx, ny, nz = attributes[3], attributes[4], attributes[5]
        # Project the texture along the dominant axis of the normal.
        u_axis, v_axis = (0, 1) if abs(nz) >= max(abs(nx), abs(ny)) else (1, 2) if abs(nx) > abs(ny) else (0, 2)
        texture_index = int(vertices[a, 10])
        tile_m = vertices[a, 11]
        x, y = attributes[u_axis] / tile_m, attributes[v_axis] / tile_m
        incidence_cosine = abs(nx * rays[n, 0] + ny * rays[n, 1] + nz * rays[n, 2])
        footprint = pixel_m[n] / tile_m / np.sqrt(max(incidence_cosine, 0.05))
        fine = _sample_texture(atlas[texture_index], x, y, footprint)
        coarse = _sample_texture(atlas[texture_index], 0.19 * x + 0.13 * y, 0.19 * y - 0.13 * x, 0.23 * footprint)
        step = max(footprint, 1.5 / TEXTURE_SIZE)
        bump = (
            fine[1]
            - _sample_texture(
                atlas[texture_index],
                x + step * light_directions[n, u_axis],
                y + step * light_directions[n, v_axis],
                footprint,
            )[1]
        )
        lambertian = max(
            nx * light_directions[n, 0]
            + ny * light_directions[n, 1]
            + nz * light_directions[n, 2]
            + attributes[9] * bump,
            0,
        )
        diffuse = (wa * sky_visibility[a] + wb * sky_visibility[b] + wc * sky_visibility[c]) * (0.62 + 0.38 * nz)
        light = ambient + (1 - direct_fraction) * diffuse + direct_fraction * lambertian * direct_gain[n]
        for k in range(3):
            detail = fine[k] + (0.0 if texture_index == TILES else 0.55 * coarse[k])
            colour[k, n] = attributes[6 + k] * light * np.exp(attributes[9] * min(detail, 2.5))
    return colour
