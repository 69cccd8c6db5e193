"""Synthetic video with exact depth: a textured floor 1 m below the camera, and a wall 3 m ahead of its start."""

import cv2
import numpy as np

from underwater_depth_restore import Camera
from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.geometry.transforms import from_mount

PINHOLE = Camera.from_field_of_view(70, (320, 240))
TEXTURE = cv2.resize(np.random.default_rng(0).integers(40, 215, (300, 300), np.uint8), (1500, 1500))


def render_view(pose, camera=PINHOLE, rope=None):
    """A grey image and its z. `rope` is the x and z of a dark, vertical rope."""
    rays = get_ray_grid(camera) @ pose[:3, :3].T
    position = pose[:3, 3]
    z = np.minimum((3 - position[2]) / rays[..., 2], (1 - position[1]) / rays[..., 1].clip(1e-6))
    points = position + rays * z[..., None]
    coordinates = np.dstack([points[..., 0], points[..., 1] - points[..., 2] + 2])
    grey = cv2.remap(TEXTURE, (750 + 110 * coordinates).astype(np.float32), None, cv2.INTER_LINEAR)
    if rope:
        rope_z = (rope[1] - position[2]) / rays[..., 2]
        alpha = (1.5 - np.abs(position[0] + rays[..., 0] * rope_z - rope[0]) * camera.fx / rope_z).clip(0, 1)
        grey = np.uint8((128 + 0.2 * (grey - 128.0)) * (1 - alpha))
        z = np.where(alpha > 0.5, rope_z, z)
    return grey, z.astype(np.float32)


def make_lateral_poses(count, yaw_step=0.004):
    return [from_mount((0.04 * n, 0.01 * np.sin(n / 2), 0, 0, yaw_step * n, 0)) for n in range(count)]
