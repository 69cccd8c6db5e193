"""Obstacles for a planner: the nearest visible surface, and a horizontal scan.

Each surface is reported at the lower confidence bound of its depth. A direction is free only as far as there is
`FreeSpaceEvidence` along or below it, and only as far as a net would be detected. As in REP 117, +inf is free to the
maximum range and NaN is unknown.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, get_image_size, subsample_rows
from ..common.image_utils import resize_nearest
from ..depth.free_space import NO_POINTS, FreeSpaceEvidence
from ..geometry.camera import Camera, compute_nearest_indices, get_ray_grid
from ..geometry.transforms import BODY_FROM_OPTICAL, compute_level_axes
from ..settings import ObstacleSettings
from .net_detection import MIN_PERIOD_PX, detect_mesh

GRID_SIZE = (288, 96)  # As wide as the network's input, so that no vertical rope falls between its columns.
BOUND_SIGMAS = 2.0  # The lower confidence bound is this many sigmas below the depth.
MIN_RANGE_M = 0.1
RANGE_MARGIN_M = 0.02  # Between a scan's largest range and its `range_max`, which consumers exclude.
MIN_CELLS = 4  # A range needs this many cells at or nearer than it. Fewer may be a particle.
MAX_BEAMS = 72  # The capacity of MAVLink's OBSTACLE_DISTANCE message.
MIN_ANGLE_STEP = math.radians(1)
HORIZON_SLOPE = 0.05  # Rays with a smaller absolute slope count as horizontal.
CAMERA_FROM_NEAREST = BODY_FROM_OPTICAL[:3, :3].T  # A Range measures along x.
MIN_KNOWN_FRACTION = 0.5  # Of the rays in a beam, or in the whole view.
EVIDENCE_ANGLE = math.radians(6)  # A beam needs tracked points within this bearing on each side.
MIN_SIDE_POINTS = 2  # On each side of a beam.
MIN_VIEW_POINTS = 8  # In the whole view, for `nearest`.
MIN_TRACKED_POINTS = 20  # With fewer, the camera's pose is too poorly constrained for reliable depths.
MAX_SENSED_POINTS = 1000
MESH_SLOPES = (0.0, 0.25)  # Nets are searched for at the horizon, and above it, where no seabed masks a faint one.


class Scan(NamedTuple):
    """A level scan. Its frame is forward, right and down, so its angles run clockwise."""

    angles: Array  # N bearings in radians, evenly spaced.
    ranges: Array  # N ranges in metres. +inf is free as far as `range_max`, and NaN is unknown.
    range_max: float  # In metres.


class Obstacles:
    """One frame's obstacle outputs, each computed on first access."""

    def __init__(
        self,
        depth_map: Array,
        sigma: Array,
        camera: Camera,
        down: Array | None,
        settings: ObstacleSettings,
        evidence: FreeSpaceEvidence,
    ) -> None:
        """`depth_map` and `sigma` are H x W z and its sigma, in metres.

        `down` is gravity's unit vector in the optical frame. If it is None, the camera is assumed to be level.
        """
        self.settings = settings
        self._depth_map = depth_map
        self._sigma = sigma
        self._camera = camera
        self._down = np.array([0, 1.0, 0]) if down is None else down
        self._evidence = evidence

    @cached_property
    def camera_from_scan(self) -> Array:
        """The 3 x 3 rotation of the scan's frame, whose x is the way that the camera faces, or its top if vertical."""
        return compute_level_axes(self._down)

    @cached_property
    def field_of_view(self) -> float:
        """The horizontal field of view, in radians."""
        return float(np.ptp(np.arctan(self._rays.reshape(GRID_SIZE[1], -1, 3)[GRID_SIZE[1] // 2, :, 0])))

    @cached_property
    def angles(self) -> Array:
        """The beams' bearings in radians."""
        step = max(self.field_of_view / MAX_BEAMS, MIN_ANGLE_STEP)
        count = max(int(self.field_of_view / step + 1e-6), 2)
        return np.asarray(step * (np.arange(count) + (1 - count) / 2))

    @cached_property
    def detections(self) -> Array:
        """Each beam's range in metres to a surface within `obstacle_range`, or NaN. It implies no free space."""
        beams, level, below = self._grid_in_scan
        with np.errstate(invalid="ignore"):
            indices = np.flatnonzero((beams >= 0) & (np.abs(below * self._near_z) <= self.settings.obstacle_height))
        ranges = _select_kth_smallest(beams[indices], self._near_z[indices] * level[indices], len(self.angles))
        return np.where(ranges < self.settings.obstacle_range, np.maximum(ranges, MIN_RANGE_M), np.nan)

    @cached_property
    def scan(self) -> Scan:
        """Level ranges to whatever is within `obstacle_height` of the camera's own level."""
        free_ranges, detection_limits = self._compute_evidence_ranges()
        is_detected = (self.detections < self._max_range) & (detection_limits > 0)
        detected_ranges = np.maximum(np.minimum(self.detections, detection_limits), MIN_RANGE_M)
        is_clear = self._is_horizon_visible & ~(self.detections < self._max_range) & (free_ranges > 2 * MIN_RANGE_M)
        # All beams have one `range_max`: that which maximises the total free length and excludes no detection.
        candidates = -np.sort(-np.minimum(free_ranges[is_clear], self._max_range))
        best = candidates[np.argmax(candidates * np.arange(1, len(candidates) + 1))] if len(candidates) else 0.0
        range_max = max(best, detected_ranges[is_detected].max(initial=-np.inf) + RANGE_MARGIN_M) or self._max_range
        is_free = is_clear & (free_ranges >= range_max)
        return Scan(
            self.angles, np.where(is_detected, detected_ranges, np.where(is_free, np.inf, np.nan)), float(range_max)
        )

    @cached_property
    def nearest(self) -> float:
        """The range in metres to the nearest visible surface: +inf past `nearest_range_max`, and NaN if unknown."""
        ranges = self._near_z * np.sqrt(np.einsum("ij,ij->i", self._rays, self._rays))
        nearest = np.fmin.reduce(self.scan.ranges, initial=np.partition(ranges, MIN_CELLS - 1)[MIN_CELLS - 1])
        is_net_unmeasured = (self._is_mesh & np.isnan(self.scan.ranges)).mean() > 1 - MIN_KNOWN_FRACTION
        if is_net_unmeasured or self._view_range <= MIN_RANGE_M:
            return math.nan
        if nearest < self.nearest_range_max:
            return max(float(nearest), MIN_RANGE_M)
        return math.inf if np.isnan(ranges).mean() < 1 - MIN_KNOWN_FRACTION else math.nan

    @property
    def nearest_range_max(self) -> float:
        """The range in metres up to which `nearest` has evidence."""
        has_evidence = self._view_range > MIN_RANGE_M
        return min(self._view_range + RANGE_MARGIN_M, self._max_range) if has_evidence else self._max_range

    @cached_property
    def _max_range(self) -> float:
        """`obstacle_range`, or the range in metres at which a mesh of `net_mesh_size` is no longer detected."""
        grey = self._evidence.grey
        camera = self._camera if grey is None else self._camera.resize(get_image_size(grey))
        net_range = self.settings.net_mesh_size * min(camera.fx, camera.fy) / MIN_PERIOD_PX
        return max(min(self.settings.obstacle_range, net_range), 2 * MIN_RANGE_M)

    @cached_property
    def _rays(self) -> Array:
        return get_ray_grid(self._camera.resize(GRID_SIZE)).reshape(-1, 3)

    @cached_property
    def _near_z(self) -> Array:
        """Each ray's lower bound on z in metres: +inf in open water, and NaN where unknown."""
        return _compute_near_z(
            *(resize_nearest(values, GRID_SIZE).ravel() for values in (self._depth_map, self._sigma))
        )

    @cached_property
    def _grid_in_scan(self) -> tuple[Array, Array, Array]:
        """For each ray: its beam's index or -1, and its level and downward components."""
        ahead, right, below = self.camera_from_scan.T.astype(np.float32) @ self._rays.T
        step = self.angles[1] - self.angles[0]
        beams = np.floor(np.arctan2(right, ahead) / step + len(self.angles) / 2).astype(int)
        return np.where((beams >= 0) & (beams < len(self.angles)), beams, -1), np.hypot(ahead, right), below

    @cached_property
    def _is_horizon_visible(self) -> Array:
        """For each beam: whether most of its level rays are in the image and have a depth."""
        beams, level, below = self._grid_in_scan
        on_horizon = (beams >= 0) & (np.abs(below) < HORIZON_SLOPE * level)
        ray_counts = np.bincount(beams[on_horizon], minlength=len(self.angles))
        known_counts = np.bincount(beams[on_horizon & ~np.isnan(self._near_z)], minlength=len(self.angles))
        return np.asarray(known_counts > MIN_KNOWN_FRACTION * ray_counts)

    @cached_property
    def _is_mesh(self) -> Array:
        """For each beam: whether it looks through a periodic pattern."""
        is_mesh = np.zeros(len(MESH_SLOPES) * len(self.angles), bool)
        if (grey := self._evidence.grey) is not None:
            angles, slopes = (values.ravel() for values in np.meshgrid(self.angles, MESH_SLOPES))
            directions = np.column_stack([np.cos(angles), np.sin(angles), -slopes]) @ self.camera_from_scan.T
            pixels, is_visible = self._camera.resize(get_image_size(grey)).project(directions)
            is_mesh[is_visible] = detect_mesh(grey, pixels[is_visible])
        return np.asarray(is_mesh.reshape(len(MESH_SLOPES), -1).any(axis=0))

    @cached_property
    def _evidence_points(self) -> tuple[Array, Array]:
        """The sensed and the tracked points, each N x 3 in the scan's frame, at their lower confidence bounds."""
        evidence = self._evidence
        sensed = self._unproject(subsample_rows(evidence.sensed, MAX_SENSED_POINTS), 0.0)
        if evidence.measured_mask is not None:
            is_measured = resize_nearest(evidence.measured_mask, GRID_SIZE).ravel() & np.isfinite(self._near_z)
            surface = self._rays[is_measured] * self._near_z[is_measured, None]
            sensed = np.concatenate([sensed, subsample_rows(surface, MAX_SENSED_POINTS)])
        groups = evidence.tracked, evidence.select_surface_features(self._camera.size)
        points = np.concatenate([NO_POINTS, *(group for group in groups if len(group) >= MIN_TRACKED_POINTS)])
        tracked = self._unproject(points, evidence.scale_error)
        return sensed @ self.camera_from_scan, tracked @ self.camera_from_scan

    def _unproject(self, points: Array, scale_error: float) -> Array:
        """Return M x 3 in the optical frame from N x 4 `points` (see `FreeSpaceEvidence`), limited to the depth map."""
        pixels = compute_nearest_indices(points[:, :2], self._camera.size, self._camera.size)
        sigma = np.hypot(np.nan_to_num(points[:, 3]), scale_error * np.nan_to_num(points[:, 2], posinf=0))
        z = np.fmin(_compute_near_z(points[:, 2], sigma), _compute_near_z(self._depth_map[pixels], self._sigma[pixels]))
        is_finite = np.isfinite(z)
        return np.asarray(self._camera.rays(points[is_finite, :2]) * z[is_finite, None])

    @cached_property
    def _view_range(self) -> float:
        """The largest range in metres with evidence, in any direction."""
        sensed, tracked = (np.linalg.norm(points, axis=1) for points in self._evidence_points)
        return float(max(sensed.max(initial=0), _select_kth_largest(tracked[None], MIN_VIEW_POINTS)[0]))

    def _compute_evidence_ranges(self) -> tuple[Array, Array]:
        """Return for each beam, in metres or 0: its free range, and the largest range at which it may report a surface.

        A narrow obstacle has points on only one side of a beam, so a detection needs less evidence than free space.
        """
        sensed, tracked = self._evidence_points
        offsets, ranges, _ = self._compare_with_beams(sensed)
        sensed_ranges = _select_kth_largest(ranges * (np.abs(offsets) <= EVIDENCE_ANGLE / 2), 1)
        offsets, ranges, is_level = self._compare_with_beams(tracked)
        is_adjacent = np.abs(offsets) <= EVIDENCE_ANGLE
        left, right, centre = (
            _select_kth_largest(ranges * (is_adjacent & is_selected), MIN_SIDE_POINTS)
            for is_selected in (offsets <= 0, offsets >= 0, np.abs(offsets) <= EVIDENCE_ANGLE / 2)
        )
        free_ranges = np.maximum(sensed_ranges, np.minimum(left, right))
        detection_limits = np.maximum(free_ranges, centre)
        # The seabed is visible through a net, so there only the nearest level points are evidence.
        inverse_net_ranges = _select_kth_largest((is_adjacent & is_level) / ranges.clip(MIN_RANGE_M), MIN_SIDE_POINTS)
        net_ranges = np.divide(1, inverse_net_ranges, out=sensed_ranges.copy(), where=inverse_net_ranges > 0)
        return np.where(self._is_mesh, 0, free_ranges), np.where(self._is_mesh, net_ranges, detection_limits)

    def _compare_with_beams(self, points: Array) -> tuple[Array, Array, Array]:
        """Select the M of N x 3 `points` (in the scan's frame) that are within or below `obstacle_height`.

        Returns beams x M bearings relative to each beam, M horizontal ranges, and M booleans: within `obstacle_height`.
        """
        ahead, right, below = points[points[:, 2] >= -self.settings.obstacle_height].T
        offsets = np.arctan2(right, ahead) - self.angles[:, None]
        return offsets, np.hypot(ahead, right), below <= self.settings.obstacle_height


def _compute_near_z(z: Array, sigma: Array) -> Array:
    """Return the lower confidence bound of `z`, or NaN where `z` is not positive."""
    with np.errstate(all="ignore"):
        return np.where(z > 0, z * np.exp(-BOUND_SIGMAS * np.nan_to_num(sigma / z).clip(0, 2)), np.float32(np.nan))


def _select_kth_largest(values: Array, k: int) -> Array:
    """Return the `k`-th largest of each row of non-negative `values`, or 0 if there are fewer than `k` columns."""
    return np.partition(values, -k, axis=1)[:, -k] if values.shape[1] >= k else np.zeros(len(values))


def _select_kth_smallest(groups: Array, values: Array, count: int) -> Array:
    """Return the MIN_CELLS-th smallest of `values` in each of `count` `groups`, or +inf if it has fewer."""
    sizes = np.bincount(groups, minlength=count)
    ordered = np.append(values[np.argsort(groups + values / (values + 1.0))], np.inf)  # By group, and then by value.
    return np.where(
        sizes >= MIN_CELLS, ordered[np.minimum(sizes.cumsum() - sizes + MIN_CELLS - 1, len(values))], np.inf
    )
