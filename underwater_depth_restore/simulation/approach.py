"""A straight run over a level seabed towards one obstacle, or towards open water."""

from collections.abc import Iterator

import numpy as np

from ..common.arrays import Array
from ..geometry.camera import get_ray_grid, get_ray_lengths
from ..geometry.transforms import from_euler_angles, make_transform
from . import nature, shapes
from .dive import Dive
from .dive_settings import DiveSettings
from .scene import Scene
from .site import Site

TARGETS = ("wall", "textureless wall", "pile", "rope", "net")
# Distances from the camera to the target.
START_DISTANCE_M = 7.0
END_DISTANCE_M = 0.7
SPEED_M_S = 0.6
FRAME_RATE_HZ = 10.0
ALTITUDE_M = 1.5
PITCH_DEG = 10.0
PILE_RADIUS_M = 0.15
ROPE_RADIUS_M = 0.01
TWINE_RADIUS_M = 0.002
NET_SPACING_M = 0.05
# In the world frame. The terrain is finest there, so it is at the run's midpoint.
SITE_ORIGIN = np.array([START_DISTANCE_M / 2, 0, 0])


class Approach(Dive):
    """A run towards `target`, or towards no obstacle if that is not in TARGETS, in the Jerlov type `water`.

    The world frame has x along the run, from 0 at the start. `target_yaw` rotates a mesh target about the vertical,
    anticlockwise in radians.
    """

    def __init__(self, target: str, water: str, seed: int, target_yaw: float = 0.0) -> None:
        rng = np.random.default_rng(seed)
        site = Site(rng, relief=0.03)
        site.remove_slope()
        site.add_ground()
        nature.add_boulders(site, 200, 0.1, 8, spread=5)
        # Drawn for every target, so that one seed gives the same terrain and lighting.
        appearance = site.sample_albedo(0.25, 0.15), site.sample_texture_index()
        self._target_normal = from_euler_angles(target_yaw)[:, 0]
        self._is_textureless = target == "textureless wall"
        if target in TARGETS and not self._is_textureless:
            grids = shapes.transform_grids(_make_target_grids(target), from_euler_angles(target_yaw), SITE_ORIGIN)
            site.add_surface(grids, *appearance, 0.3)
        settings = DiveSettings(seed, water=water, width=480, height=360, pitch=PITCH_DEG)
        super().__init__(settings, Scene(rng, site), fish_count=0)

    def compute_body_pose(self, time_s: float) -> Array:
        sway = np.sin(np.arange(3) + time_s * np.array([0.9, 1.3, 0.7]))
        position = (SPEED_M_S * time_s, 0.05 * sway[0], ALTITUDE_M + 0.03 * sway[1])
        return make_transform(
            from_euler_angles(0.02 * sway[2], 0.02 * sway[0]),
            position - SITE_ORIGIN - (self.body_from_camera[0, 3], 0, 0),
        )

    def compute_nearest_point(self, pose: Array) -> Array:
        """Return the nearest point of a wall's or a net's plane, in the camera frame of `generate_frames`'s `pose`."""
        distance = self._target_normal @ ((START_DISTANCE_M, 0, 0) - pose[:3, 3])
        return np.asarray(distance * self._target_normal @ pose[:3, :3])

    def _draw_overlays(self, colour: Array, z: Array, camera_from_world: Array, time_s: float) -> None:
        """Draw the textureless wall, with the albedo that makes it identical to open water in the image."""
        if self._is_textureless:
            pose = np.linalg.inv(camera_from_world)
            wall_z = ((SITE_ORIGIN[0] - pose[0, 3]) / (get_ray_grid(self.camera) @ pose[0, :3])).astype(np.float32)
            is_wall = wall_z < z
            z[is_wall] = wall_z[is_wall]
            ranges = (z * get_ray_lengths(self.camera))[is_wall]
            water = self._water
            colour[:, is_wall] = (
                water.veiling_light[:, None] - water.compute_backscatter(ranges)
            ) / water.compute_direct_signal(ranges)

    def generate_frames(self, first_index: int = 0) -> Iterator[tuple[float, Array, Array]]:
        """Yield the stamp in seconds, 4 x 4 world-from-camera pose and H x W x 3 sRGB image, from `first_index` on."""
        for time_s in np.arange(0, (START_DISTANCE_M - END_DISTANCE_M) / SPEED_M_S, 1 / FRAME_RATE_HZ)[
            first_index:
        ].tolist():
            yield (
                time_s,
                make_transform(np.eye(3), SITE_ORIGIN) @ self.compute_body_pose(time_s) @ self.body_from_camera,
                self.render_frame(time_s).rgb,
            )


def _make_target_grids(target: str) -> Array:
    """Return `target`'s geometry: upright at the origin, and perpendicular to the run."""
    if target == "wall":
        return shapes.make_ellipsoids(np.array([[0.2, 12, 8]]), 60, 20) + (0.2, 0, 0)
    if target == "net":
        steps = np.arange(0, 8, NET_SPACING_M)[:, None]
        starts = np.r_[steps * (0, 1, 0), steps * (0, 0, 1)] - (0, 4, 1)
        return shapes.make_tubes(
            starts, starts + np.repeat([[0, 0, 8], [0, 8, 0]], len(steps), axis=0), TWINE_RADIUS_M, sides=4
        )
    radius = PILE_RADIUS_M if target == "pile" else ROPE_RADIUS_M
    return shapes.make_tubes(np.array([[radius, 0, -1]]), np.array([[radius, 0.01, 9]]), radius, 60, 16)
