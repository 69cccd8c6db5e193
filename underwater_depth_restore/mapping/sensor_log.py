"""A whole recording's sensor readings as tables, which a map is compared with after its adjustment."""

import io
from collections import defaultdict
from pathlib import Path

import numpy as np

from ..common.arrays import Array, get_image_size, subsample_rows
from ..common.files import write_atomic
from ..geometry.camera import make_pixel_grid, rescale_pixels
from ..inputs.validation import CameraFrame, validate_depth, validate_priors
from ..io.recording import Frame
from ..scale.measurements import PriorSet

MAX_PRIORS_PER_FRAME = 48  # From each source.
MAX_INDEPENDENT_RAYS = 8  # In one section of the path: the map's errors are correlated between nearby rays.
DEPTH_SAMPLE_SIDE = 64

# Each table's rows start with a frame index. Times are seconds from that frame's stamp, and lengths are metres.
PRIORS = "priors"  # Then u and v in the input's pixels, z, and sigma or NaN.
CUES = "cues"  # As PRIORS, with z and sigma divided by the focal length in pixels, which the map may estimate.
GROUND = "ground"  # Then a range return's x, y and z, and the unit vector of up, both in the optical frame.
ODOMETRY = "odometry"  # Then time, position variance, whether the camera's mount is known, and the pose's 16 values.
VEHICLE_DEPTH = "vehicle_depth"  # Then time and depth.
GRAVITY = "gravity"  # Then the unit vector of down in the optical frame.


class SensorLog:
    def __init__(self) -> None:
        self._chunks: dict[tuple[str, str], list[Array]] = defaultdict(list)  # By table name and source.
        self._stamps: dict[str, float | None] = {}  # Of each source's latest reading.

    def add_rows(self, table_name: str, source: str, frame_index: int, rows: Array | list[list[float]]) -> None:
        if len(rows):
            self._chunks[table_name, source].append(np.column_stack([np.full(len(rows), frame_index), rows]))

    def add_frame(self, frame_index: int, frame: Frame, camera_frame: CameraFrame) -> None:
        """Add every reading that `frame` has. Raise InputError for invalid priors or depth."""
        measured = frame.measurements
        stamp = frame.stamp or 0.0
        size = camera_frame.size
        priors = {"priors": validate_priors(frame.priors, size, size), "given depth": _sample_depth(frame)}
        for prior_set in measured.priors:
            # Priors that odometry positioned repeat earlier readings, with its errors added.
            if prior_set.needs_odometry != "confirmed" and self._is_new(prior_set.source, prior_set.stamp):
                priors[prior_set.source] = _include_shared_sigma(prior_set)
        for source, rows in priors.items():
            self.add_rows(PRIORS, source, frame_index, _select_spread_rows(rows))
        if (ground := measured.ground) and self._is_new(f"{GROUND} {ground.source}", ground.stamp):
            self.add_rows(GROUND, ground.source, frame_index, [[*hit, *ground.up] for hit in ground.hits])
        for sample in measured.odometry_samples[-1:]:
            row = [sample.stamp - stamp, sample.variance, sample.is_mounted, *sample.pose.ravel()]
            self.add_rows(ODOMETRY, "odometry", frame_index, [row])
        for reading in {reading.source: reading for reading in measured.vehicle_depths}.values():
            self.add_rows(VEHICLE_DEPTH, reading.source, frame_index, [[reading.stamp - stamp, reading.depth_m]])
        if measured.gravity is not None:
            self.add_rows(GRAVITY, "imu", frame_index, measured.gravity[None])
        elif measured.pose is not None and measured.down is not None:
            self.add_rows(GRAVITY, "odometry", frame_index, measured.down[None])

    def add_cues(self, frame_index: int, prior_sets: list[PriorSet], focal_length_px: float) -> None:
        for priors in prior_sets:
            rows = _select_spread_rows(_include_shared_sigma(priors)) / (1, 1, focal_length_px, focal_length_px)
            self._chunks.setdefault((CUES, priors.source), [np.empty((0, 5))])  # To report one that is never detected.
            self.add_rows(CUES, priors.source, frame_index, rows)

    def get_tables(self, table_name: str) -> dict[str, Array]:
        """Return each source's rows, in frame order."""
        return {source: np.concatenate(chunks) for (name, source), chunks in self._chunks.items() if name == table_name}

    def list_scale_sources(self) -> set[str]:
        return {source for table_name, source in self._chunks if table_name != GRAVITY}

    def save(self, path: Path) -> None:
        tables = {f"{name}:{source}": np.concatenate(chunks) for (name, source), chunks in self._chunks.items()}
        np.savez(buffer := io.BytesIO(), **tables)  # type: ignore[arg-type]
        write_atomic(path, buffer.getbuffer())

    @classmethod
    def load(cls, path: Path) -> "SensorLog":
        log = cls()
        with np.load(path) as tables:
            for key, rows in tables.items():
                table_name, source = key.split(":", 1)
                log._chunks[table_name, source] = [rows]
        return log

    def _is_new(self, source: str, stamp: float | None) -> bool:
        """Whether `source`'s reading at `stamp` was not given with an earlier frame, which is nearer to it in time."""
        is_new = stamp is None or stamp != self._stamps.get(source)
        self._stamps[source] = stamp
        return is_new


def _include_shared_sigma(priors: PriorSet) -> Array:
    """Return `priors.rows`, with sigmas whose mean over MAX_INDEPENDENT_RAYS still covers the error that they share."""
    rows = priors.rows.copy()
    rows[:, 3] = np.hypot(rows[:, 3], MAX_INDEPENDENT_RAYS**0.5 * priors.shared_sigma * rows[:, 2])
    return rows


def _sample_depth(frame: Frame) -> Array:
    """Return N x 4 priors on a grid over `frame.depth`, or none without one."""
    if frame.depth is None:
        return np.empty((0, 4))
    grid_size = DEPTH_SAMPLE_SIDE, DEPTH_SAMPLE_SIDE
    size = get_image_size(frame.rgb)
    pixels = rescale_pixels(make_pixel_grid(grid_size), grid_size, size)
    return validate_priors(np.column_stack([pixels, validate_depth(frame.depth, grid_size).ravel()]), size, size)


def _select_spread_rows(rows: Array) -> Array:
    """Return at most MAX_PRIORS_PER_FRAME of `rows`. They are shuffled, since a stride aliases with an image's rows."""
    return subsample_rows(np.random.default_rng(0).permutation(rows), MAX_PRIORS_PER_FRAME)
