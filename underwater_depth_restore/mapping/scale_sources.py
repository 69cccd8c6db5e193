"""Local measurements of a map's scale, from each sensor's log and from known lengths.

A sensor is compared with the map in sections of the path, so that drift of the map's scale can be corrected.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from ..common.arrays import SIGMA_PER_MAD, Array, interpolate_rows, subsample_rows
from ..common.errors import InputError
from ..common.image_utils import compute_fitted_size, resize_nearest
from ..scale.ground import Ground, measure_ground_scale
from ..scale.odometry import fit_odometry_scale
from ..scale.pressure import fit_pressure_scale
from ..scale.types import Scale
from ..tracking.trajectory import TrajectorySegment
from . import sensor_log
from .ray_casting import RayCaster
from .sensor_log import MAX_INDEPENDENT_RAYS, SensorLog
from .surface_sources import normalise_frame_name
from .types import PosedFrame, Reconstruction

KNOWN_LENGTH_SOURCE = "known length"
SECTION_LENGTH = 1.5  # In scene depths.
MAX_SECTION_FRAMES = 40  # Whose rays are cast, for each source.
MAX_SECTION_RAYS = 500
MAX_SECTION_SAMPLES = 100  # Of a motion sensor.
MIN_SECTION_SAMPLES = 4
MAX_SIGMA = 0.3  # Of a measurement's log scale. A poorer one is meaningless, whatever its sigma says.
DEFAULT_RANGE_SIGMA = 0.03  # As a fraction of a range that has no sigma.
MIN_RAY_SIGMA = 0.02  # For its weight, so that one ray cannot outweigh all the others.
PATH_LENGTH_SIGMA = 0.005  # Of a section's length, relative to the scene's depth.
PLANE_FIT_SIDE = 72
END_POINT_SIGMA_PX = 1.0


class LocalScale(NamedTuple):
    source: str
    keyframe_index: int  # Where in the part it applies.
    scale: Scale  # The factor from the adjustment's unit to metres.


@dataclass(frozen=True)
class KnownLength:
    frame_name: str
    pixels: tuple[float, ...]  # u and v of one end, then of the other, in the input's pixels.
    length_m: float

    def matches_frame(self, name: str) -> bool:
        """Frames are named as for `uwdr measure`."""
        return normalise_frame_name(self.frame_name) in map(normalise_frame_name, (name, PurePosixPath(name).name))


def _compute_weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    return float(values[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)])


class ScaleMeasurer:
    def __init__(self, part: Reconstruction, scene_depths: Array, path_lengths: Array) -> None:
        """For each keyframe, `scene_depths` is its median z, and `path_lengths` the path so far in scene depths."""
        self._part = part
        self._scene_depths = scene_depths
        self._path_lengths = path_lengths
        self._frames = {frame.frame_index: frame for frame in part.frames}
        self._keyframe_frame_indices = np.array([keyframe.frame_index for keyframe in part.keyframes])
        self._ray_caster = RayCaster(part.keyframes, scene_depths)

    def measure_sensors(self, log: SensorLog) -> Iterator[LocalScale]:
        for table_name, measure_section in (
            (sensor_log.PRIORS, self._measure_priors),
            (sensor_log.CUES, partial(self._measure_priors, is_per_focal_length=True)),
            (sensor_log.GROUND, self._measure_ground),
            (sensor_log.ODOMETRY, self._measure_odometry),
            (sensor_log.VEHICLE_DEPTH, self._measure_vehicle_depth),
        ):
            for source, rows in log.get_tables(table_name).items():
                for section in self._split_sections(rows[np.isin(rows[:, 0], list(self._frames))]):
                    if (scale := measure_section(section)) and scale.sigma < MAX_SIGMA:
                        yield LocalScale(source, self._find_keyframe(section[len(section) // 2, 0]), scale)

    def measure_known_length(self, known: KnownLength, frame: PosedFrame) -> LocalScale:
        """Raise InputError if either end has no mapped surface."""
        camera = self._part.get_frame_camera(frame.name)
        pixels = np.reshape(known.pixels, (2, 2))
        if not camera.contains(pixels).all():
            raise InputError(f"--known-length: {known.pixels} is outside the {camera.width}x{camera.height} frame")
        rays = camera.rays(pixels)
        log_depths, sigmas = self._cast_rays(frame, rays)
        if np.isnan(log_depths).any():
            u, v = pixels[np.isnan(log_depths)][0]
            raise InputError(f"--known-length: the map has no surface at pixel {u:g}, {v:g} of frame {frame.name}")
        points = rays * np.exp(log_depths)[:, None]
        difference = points[0] - points[1]
        length = float(np.linalg.norm(difference))
        lateral_sigmas = END_POINT_SIGMA_PX * points[:, 2] / camera.fx
        sigma = float(np.linalg.norm([sigmas * (points @ difference) / length, lateral_sigmas])) / length
        scale = Scale(math.log(known.length_m / length), sigma)
        return LocalScale(KNOWN_LENGTH_SOURCE, self._find_keyframe(frame.frame_index), scale)

    def _find_keyframe(self, frame_index: float) -> int:
        return int(np.abs(self._keyframe_frame_indices - frame_index).argmin())

    def _split_sections(self, rows: Array) -> list[Array]:
        if not len(rows):
            return []
        lengths = np.interp(rows[:, 0], self._keyframe_frame_indices, self._path_lengths)
        boundaries = np.linspace(lengths[0], lengths[-1], round(np.ptp(lengths) / SECTION_LENGTH) + 1)[1:-1]
        return [section for section in np.split(rows, np.searchsorted(lengths, boundaries)) if len(section)]

    def _cast_rays(self, frame: PosedFrame, directions: Array) -> tuple[Array, Array]:
        pose = frame.world_from_camera
        return self._ray_caster.cast_rays(pose[:3, 3], directions @ pose[:3, :3].T)

    def _iterate_frames(self, rows: Array) -> Iterator[tuple[PosedFrame, Array]]:
        """Yield frames with their `rows`, without the first column. The sample is random, as faults may be periodic."""
        frame_indices = np.random.default_rng(0).permutation(np.unique(rows[:, 0]))
        count = min(math.ceil(MAX_SECTION_RAYS * len(frame_indices) / len(rows)), MAX_SECTION_FRAMES)
        for frame_index in np.sort(frame_indices[:count]):
            yield self._frames[int(frame_index)], rows[rows[:, 0] == frame_index, 1:]

    def _measure_priors(self, rows: Array, is_per_focal_length: bool = False) -> Scale | None:
        ranges = []
        for frame, priors in self._iterate_frames(rows):
            camera = self._part.get_frame_camera(frame.name)
            points = camera.rays(priors[:, :2]) * priors[:, 2:3] * (camera.fx if is_per_focal_length else 1)
            ranges.append((frame, points, np.nan_to_num(priors[:, 3] / priors[:, 2], nan=DEFAULT_RANGE_SIGMA)))
        return self._measure_ranges(ranges)

    def _measure_ground(self, rows: Array) -> Scale | None:
        """If the camera never saw the seabed below it, a plane through the seabed in view stands for it."""
        readings = list(self._iterate_frames(rows))
        if scale := self._measure_ranges([(frame, hits[:, :3], DEFAULT_RANGE_SIGMA) for frame, hits in readings]):
            return scale
        scales = []
        for frame, hits in readings:
            keyframe = self._part.keyframes[self._find_keyframe(frame.frame_index)]
            rotation = frame.world_from_camera[:3, :3].T @ keyframe.world_from_camera[:3, :3]
            depth_map = resize_nearest(
                keyframe.load_depth()[0], compute_fitted_size(keyframe.camera.size, PLANE_FIT_SIDE)
            )
            ground = Ground(hits[:, :3] @ rotation, hits[0, 3:] @ rotation)
            open_water = np.where(np.isfinite(depth_map), -1, 1)
            scales.append(measure_ground_scale(np.log(depth_map), open_water, keyframe.camera, ground))
        measured = [scale for scale in scales if scale]
        return Scale(*np.median(measured, axis=0).tolist()) if measured else None

    def _measure_ranges(self, ranges: Sequence[tuple[PosedFrame, Array, Array | float]]) -> Scale | None:
        """`ranges` has a frame, N x 3 surface points in its optical frame in metres, and their relative sigmas."""
        results = []
        for frame, points, range_sigmas in ranges:
            log_factors, sigmas = self._cast_rays(frame, points)
            results.append(np.column_stack([-log_factors, np.hypot(sigmas, range_sigmas)]))
        log_scales, sigmas = np.concatenate(results)[np.isfinite(np.concatenate(results)).all(axis=1)].T
        if not len(log_scales):
            return None
        weights = sigmas.clip(MIN_RAY_SIGMA) ** -2
        log_scale = _compute_weighted_median(log_scales, weights)
        deviation = _compute_weighted_median(np.abs(log_scales - log_scale), weights)
        spread = max(SIGMA_PER_MAD * deviation, _compute_weighted_median(sigmas, weights))
        return Scale(log_scale, spread / math.sqrt(min(weights.sum() / weights.max(), MAX_INDEPENDENT_RAYS)))

    def _measure_odometry(self, rows: Array) -> Scale | None:
        rows, segment = self._interpolate_path(rows)
        if len(rows) < MIN_SECTION_SAMPLES:
            return None
        poses = rows[:, 4:].reshape(-1, 4, 4)
        fit = fit_odometry_scale(poses, rows[:, 2], bool(rows[:, 3].all()), segment, PATH_LENGTH_SIGMA)
        return fit[0] if fit else None

    def _measure_vehicle_depth(self, rows: Array) -> Scale | None:
        rows, segment = self._interpolate_path(rows)
        if len(rows) < MIN_SECTION_SAMPLES or self._part.up is None:
            return None
        sigma, factor = fit_pressure_scale(rows[:, 2], segment, np.tile(-self._part.up, (len(rows), 1)))
        return Scale(math.log(factor), sigma) if factor > 0 else None

    def _interpolate_path(self, rows: Array) -> tuple[Array, TrajectorySegment]:
        """Return a sample of a motion sensor's `rows`, and the camera's poses at their times."""
        times, poses = self._path
        frame_positions = np.searchsorted(list(self._frames), rows[:, 0])
        row_times = times[frame_positions] + rows[:, 1]
        indices = subsample_rows(
            np.flatnonzero((row_times >= times[0]) & (row_times <= times[-1])), MAX_SECTION_SAMPLES
        )
        centroids = np.outer(np.interp(rows[indices, 0], self._keyframe_frame_indices, self._scene_depths), (0, 0, 1))
        row_poses = interpolate_rows(row_times[indices], times, poses).reshape(-1, 4, 4)
        return rows[indices], TrajectorySegment(row_poses, centroids, np.zeros(len(indices)))

    @cached_property
    def _path(self) -> tuple[Array, Array]:
        """Each posed frame's time in seconds, which increases even if a bag loops, and its pose's 16 values."""
        stamps = np.array([frame.stamp for frame in self._part.frames])
        times = np.cumsum(np.diff(stamps, prepend=stamps[0]).clip(1e-6))
        return times, np.array([frame.world_from_camera.ravel() for frame in self._part.frames])
