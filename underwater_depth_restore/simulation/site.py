"""Scene geometry before triangulation: the terrain, and the surfaces on it."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ..common.arrays import Array
from . import shapes, textures
from .noise import interpolate_noise, interpolate_noise_3d, make_fractal_noise, sample_log_uniform

GROUND_GRID_SIZE = 330
RADIUS_M = 45.0


@dataclass(frozen=True)
class Surface:
    grids: Array  # As in `shapes`.
    colour: Array  # Albedo, broadcast over the grids.
    texture: Array | int  # Index into the texture atlas: one for all points, or one for each.
    tile_m: float  # Width of one texture tile.
    contrast: Array | float  # The texture's standard deviation in log brightness.


class Site:
    """Sand and bedrock terrain around the origin, with slopes, ledges about `relief` metres high, or a canyon."""

    def __init__(self, rng: Generator, relief: float, canyon: bool = False) -> None:
        self.rng = rng
        self.surfaces: list[Surface] = []
        self.subject_points: list[Array] = []  # Points on structures and animals, which training views may aim at.
        self.roughness_noise = make_fractal_noise(rng, 512, rng.uniform(1.7, 2.2), 1 / 8)
        self._smooth_noise = make_fractal_noise(rng, 256, 2.8, 1 / 3)
        self._ledge_noise = make_fractal_noise(rng, 512, rng.uniform(2.3, 2.9), 1 / 9)
        self._relief = relief
        self._scale = sample_log_uniform(rng, 14, 40) * max(relief, 1)
        self._slope = rng.normal(0, rng.choice([0.03, 0.15]), 2)
        self._rock_threshold = rng.uniform(-0.8, 1.0)  # The value of `_smooth_noise` at which sand changes to rock.
        self._steepness = sample_log_uniform(rng, 1.5, 8)
        self._canyon = (rng.uniform(0.7, 3.5), rng.uniform(1.5, 6)) if canyon else (1.0, 0.0)
        self._bump_amplitude = sample_log_uniform(rng, 0.004, 0.03)
        self.sand_albedo = self.sample_albedo(sample_log_uniform(rng, 0.2, 0.65), 0.08) * (1.08, 1, 0.85)
        self.rock_albedo = self.sample_albedo(sample_log_uniform(rng, 0.13, 0.45), 0.12) * (1.1, 1, 0.8)
        self.rock_texture = self.sample_texture_index()

    def remove_slope(self) -> None:
        """Set the terrain's slope to zero. Call it before adding any surface."""
        self._slope = np.zeros(2)

    def sample_albedo(self, brightness: float, spread: float, count: int = 1) -> Array:
        """Return `count` x 1 x 1 x 3 log-normal RGB albedos about `brightness`, with per-channel sigma `spread`."""
        log_factor = self.rng.normal(0, spread, (count, 1, 1, 3)) + self.rng.normal(0, 1.5 * spread, (count, 1, 1, 1))
        return np.asarray(brightness * np.exp(log_factor))

    def sample_texture_index(self) -> int:
        return int(self.rng.choice(textures.NATURAL))

    def compute_terrain(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Return the terrain's height in metres and its rock weight from 0 to 1, at 2D arrays `x` and `y` in metres."""
        u, v = x / self._scale, y / self._scale
        smooth = interpolate_noise(self._smooth_noise, u, v)
        ledges = interpolate_noise(self._ledge_noise, u, v)
        rock_weight = 0.5 + 0.5 * np.tanh(self._steepness * (smooth + 0.35 * ledges - self._rock_threshold))
        half_width, wall_height = self._canyon
        wall = 0.5 + 0.5 * np.tanh(1.6 * (np.abs(y + 0.9 * smooth) + 0.25 * ledges - half_width - 0.8))
        rock_weight = np.maximum(rock_weight, wall * (wall_height > 0))
        height = (
            self._slope[0] * x
            + self._slope[1] * y
            + 0.15 * interpolate_noise(self._smooth_noise, v / 2, u / 2)
            + wall * wall_height
        )
        height += self._relief * rock_weight * (0.8 + 0.25 * ledges + 0.2 * smooth)
        return height + self._bump_amplitude * (0.4 + 1.5 * rock_weight) * interpolate_noise(
            self.roughness_noise, x / 5, y / 5
        ), rock_weight

    def sample_ground_points(self, count: int, spread: float, min_distance: float = 0.0) -> Array:
        """Return `count` x 3 random terrain points, at least `min_distance` metres from the origin.

        Their density falls off over `spread` metres.
        """
        radius = min_distance + np.abs(self.rng.normal(0, spread, count)) + self.rng.uniform(0, spread / 2, count)
        angle = self.rng.uniform(0, 2 * np.pi, count)
        return self.project_to_ground(radius * np.cos(angle), radius * np.sin(angle))

    def project_to_ground(self, x: Array, y: Array) -> Array:
        return np.column_stack([x, y, self.compute_terrain(x[:, None], y[:, None])[0]])

    def displace_surfaces(self, grids: Array, amplitude_m: Array | float, feature_m: float) -> Array:
        """Displace `grids` along their normals by noise of about `amplitude_m`, with features up to `feature_m`."""
        displacement = np.reshape(amplitude_m, (-1, 1, 1)) * interpolate_noise_3d(
            self.roughness_noise, grids / (8 * feature_m)
        )
        return np.asarray(grids + shapes.compute_normals(grids) * displacement[..., None])

    def add_surface(
        self, grids: Array, colour: Array, texture: int | None = None, contrast: float | None = None
    ) -> None:
        """Add `grids` with the albedo `colour`. `texture` and `contrast` are as in `Surface`, and random if None."""
        texture = self.sample_texture_index() if texture is None else texture
        contrast = self.rng.uniform(0.15, 0.55) if contrast is None else contrast
        self.surfaces.append(Surface(grids, colour, texture, sample_log_uniform(self.rng, 0.5, 2.5), contrast))

    def add_subject(
        self, grids: Array, colour: Array, texture: int | None = None, contrast: float | None = None
    ) -> None:
        """Add a surface as `add_surface` does, and register points on it in `subject_points`."""
        self.add_surface(grids, colour, texture, contrast)
        self.subject_points.append(self.rng.choice(grids.reshape(-1, 3), 8))

    def add_ground(self) -> None:
        rng = self.rng
        steps = RADIUS_M * np.sinh(np.linspace(-3.3, 3.3, GROUND_GRID_SIZE)) / np.sinh(3.3)  # Finest at the centre.
        x, y = np.meshgrid(steps, steps, indexing="ij")
        height, rock_weight = self.compute_terrain(x, y)
        grids = np.stack([x, y, height], axis=-1)[None]
        displacement = (
            rng.uniform(0.02, 0.12)
            * min(self._relief + self._canyon[1], 1)
            * rock_weight
            * interpolate_noise_3d(self.roughness_noise, grids / 10)
        )
        grids = grids + shapes.compute_normals(grids) * displacement[..., None]
        rock_weight = (rock_weight + 0.15 * interpolate_noise(self.roughness_noise, y / 7, x / 7) > 0.45)[None]
        albedo_variation = np.exp(
            rng.uniform(0, 0.35) * np.tanh(2 * interpolate_noise(self.roughness_noise, y / 23, x / 23))
        )[..., None]
        colour = np.where(rock_weight[..., None], self.rock_albedo, self.sand_albedo) * albedo_variation
        is_gravel = rng.random() < 0.5
        texture = np.where(rock_weight, self.rock_texture, self.sample_texture_index() if is_gravel else textures.SAND)
        contrast = np.where(
            rock_weight, rng.uniform(0.25, 0.6), rng.uniform(0.15, 0.55) if is_gravel else rng.uniform(0.04, 0.25)
        )
        self.surfaces.append(Surface(grids, colour, texture, sample_log_uniform(rng, 0.8, 3), contrast))
