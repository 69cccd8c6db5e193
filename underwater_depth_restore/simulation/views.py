"""Still views of random scenes, for training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator

from ..common import srgb
from ..common.arrays import Array, Size
from ..geometry.camera import Camera, get_ray_grid
from ..geometry.transforms import BODY_FROM_OPTICAL, from_euler_angles, make_transform
from .dive_settings import FOV_RANGE_DEG
from .noise import sample_log_uniform
from .render import Lighting, render_scene
from .scene import Scene

VIEW_SIZE = (544, 352)
SCENE_SCALE_RANGE = (0.6, 1.5)  # Factor on a whole scene's depth, because rocks and corals occur at any size.
LAMP_PROBABILITY = 0.22
SUBJECT_VIEW_PROBABILITY = 0.35  # In a scene that has `Site.subject_points`.


@dataclass(frozen=True)
class ViewDistribution:
    photo_paths: Sequence[Path] = ()  # Sources of surface textures.
    scene_type: str | None = None  # None selects a random type for each scene.
    fov_range_deg: tuple[float, ...] = FOV_RANGE_DEG
    pitch_deg: float | None = None  # Mean downward pitch of the cameras. None samples all angles.
    size: Size = VIEW_SIZE


def generate_views(seed: int, count: int, distribution: ViewDistribution) -> Iterator[tuple[Array, Array, Camera]]:
    """Yield up to `count` views of scene `seed`.

    Each is an H x W x 3 sRGB image without water, H x W z in metres, and the camera, which is the same for all views.
    """
    rng = np.random.default_rng(seed)
    scene = Scene(rng, distribution.scene_type, distribution.photo_paths)
    camera = Camera.from_field_of_view(sample_log_uniform(rng, *distribution.fov_range_deg), distribution.size)
    poses = (_sample_pose(rng, scene, distribution.pitch_deg) for _ in range(20 * count))
    scene_scale = sample_log_uniform(np.random.default_rng([seed, 1]), *SCENE_SCALE_RANGE)
    for _, pose in zip(range(count), (pose for pose in poses if _is_usable(rng, scene, camera, pose)), strict=False):
        colour, z = render_scene(scene, camera, pose, Lighting.from_rng(rng, LAMP_PROBABILITY))
        colour /= np.percentile(colour[:, ::4, ::4], 99.7) + 1e-3
        yield srgb.encode_uint8(colour).transpose(1, 2, 0), scene_scale * z, camera


def _sample_pose(rng: Generator, scene: Scene, mean_pitch_deg: float | None) -> Array:
    """Return a 4 x 4 world-from-camera pose close to the scene, as underwater visibility requires."""
    if mean_pitch_deg is None and scene.site.subject_points and rng.random() < SUBJECT_VIEW_PROBABILITY:
        position, yaw, pitch = _sample_subject_view(rng, scene)
    else:
        position, yaw, pitch = _sample_terrain_view(rng, scene, mean_pitch_deg)
    roll = rng.normal(0, rng.choice([0.06, 0.2, 1.2], p=[0.55, 0.4, 0.05]))
    return np.asarray(make_transform(from_euler_angles(yaw, pitch, roll), position) @ BODY_FROM_OPTICAL)


def _sample_terrain_view(rng: Generator, scene: Scene, mean_pitch_deg: float | None) -> tuple[Array, float, float]:
    """Return a position above the terrain in metres, and a yaw and a pitch in radians."""
    x, y = rng.normal(0, 1.8, (2, 1))
    position = scene.site.project_to_ground(x, y * (0.4 if scene.scene_type == "canyon" else 1))[0]
    pitches = rng.normal(18, 11), rng.uniform(30, 65), rng.uniform(65, 95), rng.uniform(-60, 5)
    pitch: float = pitches[rng.choice(len(pitches), p=[0.56, 0.18, 0.2, 0.06])]
    pitch = pitch if mean_pitch_deg is None else rng.normal(mean_pitch_deg, 8)
    # Altitude increases with downward pitch, so that the range to the seabed stays similar.
    typical_altitude = 0.85 + 1.3 * np.sin(np.radians(max(pitch, 0))) ** 2
    position[2] += np.clip(rng.lognormal(np.log(typical_altitude), 0.45), 0.25, 8)
    yaw = rng.normal(0, 0.5) + np.pi * rng.integers(2) if scene.scene_type == "canyon" else rng.uniform(0, 2 * np.pi)
    return position, yaw, np.radians(pitch)


def _sample_subject_view(rng: Generator, scene: Scene) -> tuple[Array, float, float]:
    """Return a position, yaw and pitch that aim approximately at one of `Site.subject_points`."""
    subject_points = np.concatenate(scene.site.subject_points)
    weights = np.exp(-np.linalg.norm(subject_points - scene.site.sample_ground_points(1, 0.1), axis=1) / 2)
    yaw = rng.uniform(0, 2 * np.pi)
    pitch = rng.normal(0.15, 0.3)
    position = rng.choice(subject_points, p=weights / weights.sum()) - from_euler_angles(yaw, pitch)[
        :, 0
    ] * sample_log_uniform(rng, 0.7, 4)
    position[2] = max(position[2], scene.site.project_to_ground(position[:1], position[1:2])[0, 2] + 0.3)
    return position, yaw + rng.normal(0, 0.15), pitch + rng.normal(0, 0.1)


def _is_usable(rng: Generator, scene: Scene, camera: Camera, pose: Array) -> bool:
    """Return False if the camera is inside or too near a surface, and for 70 % of nearly empty or flat views."""
    rays = get_ray_grid(camera.resize((16, 12))).reshape(-1, 3) @ pose[:3, :3].T
    z, faces, _ = scene.trace_rays(pose[:3, 3], rays)
    is_backface = (faces >= 0) & ((scene.vertices[scene.faces[faces, 0], 3:6] * rays).sum(axis=1) > 0.3)
    if is_backface.mean() > 0.08 or (z < 0.35).mean() > 0.03:
        return False
    inverse_depth = (1 / z.clip(max=30)).reshape(12, 16)
    relief = np.abs(np.diff(inverse_depth, 2, axis=1)).mean() / inverse_depth.mean()
    is_uninformative = (z < 12).mean() < 0.2 or relief < 0.03 or np.median(z) < 0.7
    return bool(not is_uninformative or rng.random() < 0.3)
