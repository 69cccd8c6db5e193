"""The distance along rays to the mapped surface, from the keyframes' depth maps."""

from functools import lru_cache

import numpy as np

from ..common.arrays import Array, get_image_size
from ..geometry.transforms import transform_points
from .types import Keyframe

SAMPLE_DISTANCES = np.geomspace(0.05, 10, 256)  # Along a ray, as multiples of the local scene depth.
MAX_CROSSING_STEP = 0.15  # In log depth, between two samples. At a larger one, the ray passed behind an edge.
MAX_CANDIDATE_COUNT = 24
TARGET_VIEW_COUNT = 3
MAX_RELATIVE_SIGMA = 0.2


class RayCaster:
    def __init__(self, keyframes: tuple[Keyframe, ...], scene_depths: Array) -> None:
        """`scene_depths` is each keyframe's median z."""
        self._keyframes = keyframes
        self._scene_depths = scene_depths
        self._poses = np.array([keyframe.world_from_camera for keyframe in keyframes])
        self._load_depth = lru_cache(maxsize=MAX_CANDIDATE_COUNT)(Keyframe.load_depth)

    def cast_rays(self, origin: Array, directions: Array) -> tuple[Array, Array]:
        """Return the log of the factor on each of N x 3 `directions` that reaches the surface, and its sigma.

        Both arguments are in the world frame. The results are NaN for a ray that meets no mapped surface.
        """
        distances = np.linalg.norm(self._poses[:, :3, 3] - origin, axis=1)
        lengths = np.linalg.norm(directions, axis=1)
        samples = self._scene_depths[distances.argmin()] * SAMPLE_DISTANCES
        points = origin + (directions / lengths[:, None])[:, None] * samples[:, None]
        results = []
        for index in np.argsort(distances)[:MAX_CANDIDATE_COUNT].tolist():
            sample_positions, sigmas = self._intersect_keyframe(self._keyframes[index], points)
            if np.isfinite(sample_positions).any():
                results.append((np.interp(sample_positions, np.arange(len(samples)), np.log(samples)), sigmas))
            if len(results) == TARGET_VIEW_COUNT:
                break
        log_distances, sigmas = np.ma.masked_invalid(np.reshape(results, (-1, 2, len(directions)))).swapaxes(0, 1)
        if not results:
            return np.full(len(directions), np.nan), np.full(len(directions), np.nan)
        # Neighbouring keyframes share their errors, so more of them reject outliers but do not reduce sigma.
        sigma = np.ma.hypot(np.ma.median(sigmas, axis=0), log_distances.std(axis=0))
        return np.ma.median(log_distances, axis=0).filled(np.nan) - np.log(lengths), sigma.filled(np.nan)

    def _intersect_keyframe(self, keyframe: Keyframe, points: Array) -> tuple[Array, Array]:
        """Return the fractional sample at which each row of N x S x 3 `points` first crosses the surface, or NaN.

        Also return the sigma of its log distance.
        """
        depth_map, sigma_map = self._load_depth(keyframe)
        size = get_image_size(depth_map)
        local = transform_points(np.linalg.inv(keyframe.world_from_camera), points.reshape(-1, 3))
        pixels, is_visible = keyframe.camera.resize(size).project(local)
        columns, rows = np.rint(pixels).clip(0, np.subtract(size, 1)).astype(int).T
        with np.errstate(all="ignore"):
            surface_z = np.where(is_visible, depth_map[rows, columns], np.nan)
            relative_sigmas = (sigma_map[rows, columns] / surface_z).reshape(points.shape[:2])
            residuals = np.log(local[:, 2] / surface_z).reshape(points.shape[:2])
            steps = np.diff(residuals)
            is_crossing = (residuals[:, :-1] < 0) & (residuals[:, 1:] >= 0) & (steps < MAX_CROSSING_STEP)
            first = np.arange(len(points)), is_crossing.argmax(axis=1)
            # An error in depth moves the crossing less on a ray that cuts across the keyframe's rays steeply.
            sigmas = relative_sigmas[first] * np.log(SAMPLE_DISTANCES[1] / SAMPLE_DISTANCES[0]) / steps[first]
            is_hit = is_crossing.any(axis=1) & (sigmas < MAX_RELATIVE_SIGMA)
            return np.where(is_hit, first[1] - residuals[first] / steps[first], np.nan), np.where(
                is_hit, sigmas, np.nan
            )
