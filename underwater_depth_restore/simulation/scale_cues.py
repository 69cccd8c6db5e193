"""Fiducial markers and laser dots in a simulated dive's images."""

import cv2
import numpy as np
from numpy.random import Generator

from ..common.arrays import Array
from ..cues.markers import add_border, get_family_codes
from ..geometry.camera import Camera, get_ray_grid
from ..geometry.transforms import make_transform, transform_points
from ..water.model import Water
from .scene import Scene

MARKER_FAMILY = "APRILTAG_36h11"
MARKER_ALBEDOS = np.array([0.02, 0.6], np.float32)  # Black and white.
MARKER_TEXELS_PER_CELL = 32
LASER_MIDPOINT = np.array([0.02, 0.08, 0.0])  # In the camera's frame, in metres.
LASER_COLOURS = {"red": (1.0, 0.06, 0.04), "green": (0.06, 1.0, 0.15)}  # The sensor's response.
LASER_RADIUS_M = 0.003
LASER_BLOOM_PX = 0.8
LASER_PEAK = 10.0  # In clear water at zero range, as a multiple of the sensor's saturation.


class Marker:
    """A flat plate on a surface in view of `world_from_camera`, tilted up to halfway towards that camera."""

    def __init__(self, rng: Generator, scene: Scene, world_from_camera: Array, marker_size: float) -> None:
        cells = add_border(rng.choice(get_family_codes(MARKER_FAMILY)[:, 0]))
        self._texture = np.kron(MARKER_ALBEDOS[cells], np.ones((MARKER_TEXELS_PER_CELL,) * 2, np.float32))
        self._side_m = marker_size * len(cells) / (len(cells) - 2)
        direction = world_from_camera[:3, :3] @ (rng.uniform(-0.3, 0.3), rng.uniform(0, 0.2), 1)
        direction /= np.linalg.norm(direction)
        distance = min(float(scene.trace_rays(world_from_camera[None, :3, 3], direction)[0][0]), 4.0)
        z_axis = rng.uniform(0.5, 1) * direction - (0, 0, 1) + rng.normal(0, 0.1, 3)  # Into the plate.
        x_axis = np.cross(z_axis, rng.normal(size=3))
        axes = np.column_stack([x_axis, np.cross(z_axis, x_axis), z_axis])
        position = world_from_camera[:3, 3] + (distance - self._side_m) * direction
        self._pose = make_transform(axes / np.linalg.norm(axes, axis=0), position)

    def draw_plate(self, colour: Array, z: Array, camera: Camera, camera_from_world: Array) -> None:
        """Draw into the 3 x H x W linear `colour` and the H x W `z`, as seen by the pinhole `camera`."""
        pose = camera_from_world @ self._pose
        normal = pose[:3, 2]
        if pose[2, 3] < self._side_m or normal @ pose[:3, 3] <= 0:
            return
        side_px = int(np.clip(3 * camera.fx * self._side_m / pose[2, 3], 8, len(self._texture)))
        texture = cv2.resize(self._texture, (side_px, side_px), interpolation=cv2.INTER_AREA)
        texel_m = self._side_m / side_px
        origin_m = (texel_m - self._side_m) / 2
        plate_from_texture = np.array([[texel_m, 0, origin_m], [0, texel_m, origin_m], [0, 0, 1]])
        supersampled = camera.resize((2 * camera.width, 2 * camera.height))
        homography = supersampled.matrix @ pose[:3, [0, 1, 3]] @ plate_from_texture
        layers = cv2.warpPerspective(np.dstack([texture, np.ones_like(texture)]), homography, supersampled.size)
        albedo, alpha = cv2.split(cv2.resize(layers, camera.size, interpolation=cv2.INTER_AREA))
        rows, columns = np.nonzero(alpha)
        plate_z = normal @ pose[:3, 3] / (get_ray_grid(camera)[rows, columns] @ normal)
        is_nearer = (plate_z > 0) & (plate_z < z[rows, columns])
        rows, columns, plate_z = rows[is_nearer], columns[is_nearer], plate_z[is_nearer]
        colour[:, rows, columns] = colour[:, rows, columns] * (1 - alpha[rows, columns]) + albedo[rows, columns]
        z[rows, columns] = np.where(alpha[rows, columns] > 0.5, plate_z, z[rows, columns])


def trace_lasers(scene: Scene, world_from_camera: Array, laser_spacing: float) -> Array:
    """Return the N x 3 world points that two lasers, parallel to the optical axis, illuminate."""
    origins = transform_points(world_from_camera, LASER_MIDPOINT + np.outer([-0.5, 0.5], [laser_spacing, 0, 0]))
    direction = world_from_camera[:3, 2]
    distances = scene.trace_rays(origins, direction)[0]
    return np.asarray(origins[np.isfinite(distances)] + np.outer(distances[np.isfinite(distances)], direction))


def render_laser_dots(points: Array, z: Array, camera: Camera, water: Water, colour: str) -> Array:
    """Return the H x W x 3 light, where 1 is saturation, of dots at N x 3 camera-frame `points` that `z` shows."""
    light = np.zeros((*z.shape, 3), np.float32)
    pixels, is_visible = camera.project(points)
    for (u, v), dot_z in zip(pixels[is_visible], points[is_visible, 2], strict=True):
        if z[min(round(v), camera.height - 1), min(round(u), camera.width - 1)] > 0.95 * dot_z:
            sigma = np.hypot(LASER_RADIUS_M * camera.fx / dot_z, LASER_BLOOM_PX)
            vertical = np.exp(-0.5 * np.square((np.arange(camera.height) - v) / sigma))
            horizontal = np.exp(-0.5 * np.square((np.arange(camera.width) - u) / sigma))
            transmission = water.compute_transmission(np.array(2 * dot_z))[np.argmax(LASER_COLOURS[colour])]
            light += np.outer(vertical, horizontal)[..., None] * LASER_COLOURS[colour] * LASER_PEAK * transmission
    return light
