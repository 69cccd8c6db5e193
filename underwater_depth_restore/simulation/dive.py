"""A simulated dive: the vehicle's trajectory and its camera images."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from ..common import srgb
from ..common.arrays import Array
from ..geometry.camera import Camera, get_ray_lengths
from ..geometry.stereo_camera import StereoCamera
from ..geometry.transforms import BODY_FROM_OPTICAL, from_euler_angles, from_mount, make_transform, transform_points
from ..water.model import Water
from .dive_settings import DiveSettings
from .render import Lighting, render_scene
from .scale_cues import Marker, render_laser_dots, trace_lasers
from .scene import Scene

CIRCUIT_RADIUS_M = 3.5
CLEARANCE_M = 1.0
HEAVE_PERIOD_S = 8.0
PARTICLE_COUNT = 400
FISH_COUNT = 10
MARKER_INTERVAL_M = 2.0
RIGHT_FROM_LEFT_ROTATION = from_euler_angles(*np.radians([1.0, 2.0, -0.7]))


@dataclass(frozen=True)
class RenderedFrame:
    rgb: Array  # H x W x 3 8-bit sRGB.
    depth: Array  # Exact z in metres, +inf in open water.


class Dive:
    """The vehicle circles the scene's centre at a constant clearance, or hovers, with optional heave."""

    def __init__(self, settings: DiveSettings, scene: Scene | None = None, fish_count: int = FISH_COUNT) -> None:
        self.settings = settings
        self._rng = rng = np.random.default_rng(settings.seed)
        self.scene = scene or Scene(rng, settings.scene)
        self.camera = Camera.from_field_of_view(72, (settings.width, settings.height))
        self.body_from_camera = from_mount(settings.camera_mount) @ BODY_FROM_OPTICAL
        self._lighting = Lighting(np.array([0.3, 0.2, 0.93]), 0.5, 0.15, 0.4)
        self._water = Water.from_type(settings.water, 4)
        if settings.lamp:
            self._lighting = replace(
                self._lighting, direct_fraction=0.9, caustics=0, lamp_offset=np.array([0.25, -0.15, 0])
            )
            self._water = replace(
                self._water, light=np.ones(3), veiling_light=0.05 * self._water.veiling_light, lamp=1.0
            )
        self._angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
        self._heights = self._plan_heights()
        self._start_angle = self._angles[np.argmin(np.convolve(np.tile(self._heights, 2), np.ones(15), "valid")[:120])]
        self._phases = rng.uniform(0, 7, 6)
        start = self.compute_body_pose(0)[:3, 3]
        self._particles = start + rng.uniform(-3, 3, (PARTICLE_COUNT, 3))
        self._fish = start + rng.uniform((-4, -4, -0.6), (4, 4, 0.3), (fish_count, 3)), rng.uniform(0, 7, fish_count)
        self._exposure: float | None = None
        self._markers = self._create_markers() if settings.marker_size else []

    @property
    def stereo_camera(self) -> StereoCamera:
        translation = RIGHT_FROM_LEFT_ROTATION @ (-self.settings.baseline, 0, 0)
        return StereoCamera.from_cameras(self.camera, self.camera, RIGHT_FROM_LEFT_ROTATION, translation)

    def _create_markers(self) -> list[Marker]:
        settings = self.settings
        rng = np.random.default_rng([settings.seed, 4])
        path_length_m = min(settings.speed * settings.seconds, 2 * np.pi * CIRCUIT_RADIUS_M)
        distances = np.arange(0, path_length_m, MARKER_INTERVAL_M)
        return [
            Marker(rng, self.scene, self.compute_body_pose(time_s) @ self.body_from_camera, settings.marker_size)
            for time_s in (distances / settings.speed if settings.speed else [0.0])
        ]

    def _plan_heights(self) -> Array:
        """Return a smooth height in metres for each of `_angles`, CLEARANCE_M above the nearby surfaces."""
        radii = CIRCUIT_RADIUS_M + np.linspace(-0.4, 0.4, 5)[:, None]
        origins = np.stack(
            np.broadcast_arrays(radii * np.cos(self._angles), radii * np.sin(self._angles), 40.0), axis=-1
        )
        distances = self.scene.trace_rays(origins.reshape(-1, 3), np.array([0, 0, -1.0]))[0].clip(max=60)
        surface_heights = (40 - distances).reshape(5, -1).max(axis=0)
        envelope = np.max([np.roll(surface_heights, offset) - 0.04 * abs(offset) for offset in range(-30, 31)], axis=0)
        return np.asarray(np.mean([np.roll(envelope, offset) for offset in range(-4, 5)], axis=0) + CLEARANCE_M)

    def compute_body_pose(self, time_s: float) -> Array:
        """Return the 4 x 4 world-from-body pose at `time_s`, including the sway of a small vehicle."""
        sway = np.sin(time_s * np.array([0.9, 0.7, 1.1, 0.6, 1.3, 0.8]) + self._phases)
        angle = self._start_angle + self.settings.speed * time_s / CIRCUIT_RADIUS_M
        height = np.interp(angle, self._angles, self._heights, period=2 * np.pi)
        height += self.settings.heave * np.sin(np.pi * time_s / HEAVE_PERIOD_S) ** 2
        position = (
            np.array([CIRCUIT_RADIUS_M * np.cos(angle), CIRCUIT_RADIUS_M * np.sin(angle), height]) + 0.01 * sway[:3]
        )
        return make_transform(
            from_euler_angles(angle + np.pi / 2 + 0.25 + 0.08 * sway[3], 0.02 * sway[4], 0.03 * sway[5]), position
        )

    def render_frame(self, time_s: float, is_right: bool = False) -> RenderedFrame:
        """Render the view at `time_s` with water, marine snow, blur and noise. The first call sets the exposure."""
        pose = left_pose = self.compute_body_pose(time_s) @ self.body_from_camera
        lighting = self._lighting
        if is_right:
            right_from_left = make_transform(self.stereo_camera.rotation, self.stereo_camera.translation)
            pose = left_pose @ np.linalg.inv(right_from_left)
            if lighting.lamp_offset is not None:
                lamp_offset = transform_points(right_from_left, lighting.lamp_offset[None])[0]
                lighting = replace(lighting, lamp_offset=lamp_offset)
        colour, z = render_scene(self.scene, self.camera, pose, lighting, time_s)
        for marker in self._markers:
            marker.draw_plate(colour, z, self.camera, np.linalg.inv(pose))
        self._draw_overlays(colour, z, np.linalg.inv(pose), time_s)
        ranges = z * get_ray_lengths(self.camera)
        image = cv2.merge(list(self._water.render_image(colour, ranges)))
        self._exposure = self._exposure or 0.7 / float(np.percentile(image[::4, ::4], 99.5))
        drifted = self._particles + time_s * np.array([0.03, 0.02, -0.02])
        wrapped = pose[:3, 3] + (drifted - pose[:3, 3] + 3) % 6 - 3
        for u, v, distance in self._project_visible(wrapped, np.linalg.inv(pose)):
            if distance < min(z[v, u], 3):
                image[v : v + 2, u : u + 2] += 0.15 / self._exposure
        if self.settings.laser_spacing:
            dots = transform_points(
                np.linalg.inv(pose), trace_lasers(self.scene, left_pose, self.settings.laser_spacing)
            )
            image += render_laser_dots(dots, z, self.camera, self._water, self.settings.laser_colour) / self._exposure
        encoded = 255 * srgb.from_linear(cv2.GaussianBlur(image, (0, 0), 0.7) * self._exposure)
        noisy = encoded + self._rng.standard_normal(encoded.shape, np.float32)
        return RenderedFrame(
            np.rint(noisy).clip(0, 255).astype(np.uint8),
            np.where(ranges < self._water.visibility, z, np.float32(np.inf)),
        )

    def _project_visible(self, points: Array, camera_from_world: Array) -> list[tuple[int, int, float]]:
        camera_points = transform_points(camera_from_world, points)
        pixels, is_visible = self.camera.project(camera_points)
        return [
            (int(u), int(v), float(z))
            for (u, v), z in zip(pixels[is_visible], camera_points[is_visible, 2], strict=True)
            if z > 0.5
        ]

    def _draw_overlays(self, colour: Array, z: Array, camera_from_world: Array, time_s: float) -> None:
        """Draw circling fish as flat sprites into `colour` and `z`: moving objects that tracking must reject."""
        centres, phases = self._fish
        angles = phases + 0.4 * time_s
        for u, v, distance in self._project_visible(
            centres + 0.8 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]), camera_from_world
        ):
            size = 0.07 * self.camera.fx / distance
            silhouette = np.zeros(z.shape, np.uint8)
            cv2.ellipse(silhouette, (u, v), (int(size), int(0.4 * size)), 0, 0, 360, (1,), -1)
            cv2.fillPoly(
                silhouette, [(np.array([[0.8, 0], [1.5, 0.4], [1.5, -0.4]]) * size + (u, v)).astype(np.int32)], (1,)
            )
            fish_mask = (silhouette > 0) & (z > distance)
            colour[:, fish_mask] = np.array([[0.5], [0.3], [0.05]])
            z[fish_mask] = distance
