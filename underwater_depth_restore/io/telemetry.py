"""A vehicle's logged depth and attitude, and their conversion to each frame's measurements."""

import math
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, interpolate_rows
from ..geometry.transforms import from_euler_angles, make_transform, solve_procrustes
from ..scale.measurements import Measurements, OdometrySample, VehicleDepth

SOURCE_NAME = "telemetry"
REPLACED_TOPICS = ("imu", "pressure", "height")  # A bag's inputs that are not read with telemetry.
MAX_GAP_S = 2.5  # Readings are not interpolated across a longer interval.
MAX_ORIENTATION_GAP_S = 0.35  # Across a longer one, the attitude is accurate enough only for the direction of gravity.


class Series(NamedTuple):
    stamps: Array  # N increasing seconds.
    values: Array  # N x ...

    @staticmethod
    def from_readings(stamps: Array, values: Array) -> "Series":
        """Sort N `stamps` and their N x ... `values`, omitting non-finite readings and repeated stamps."""
        is_valid = np.isfinite(stamps) & np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        unique_stamps, indices = np.unique(stamps[is_valid], return_index=True)
        return Series(unique_stamps, values[is_valid][indices])

    def get_gaps(self, stamps: Array) -> Array:
        """Return the interval between the readings around each of `stamps`. It is infinite outside the series."""
        indices = np.searchsorted(self.stamps, stamps).clip(1, len(self.stamps) - 1)
        is_inside = (stamps >= self.stamps[0]) & (stamps <= self.stamps[-1])
        return np.where(is_inside, self.stamps[indices] - self.stamps[indices - 1], np.inf)

    def interpolate_rotations(self, stamps: Array) -> Array:
        """Return K x 3 x 3 rotations at K increasing `stamps`, if `values` are rotations. The ends are held."""
        start, end = np.searchsorted(self.stamps, stamps[[0, -1]])
        nearby = slice(max(start - 1, 0), end + 1)
        matrices = interpolate_rows(stamps, self.stamps[nearby], self.values[nearby].reshape(-1, 9))
        return solve_procrustes(matrices.reshape(-1, 3, 3))


class Attitude(NamedTuple):
    """One interpretation of a log's angles."""

    description: str
    rotations: Series  # 3 x 3 world-from-platform. Both frames have z up, and the platform has x forward.
    includes_tilt: bool = False  # Whether the platform is the camera's tilt servo instead of the vehicle.


class TelemetryLog(NamedTuple):
    name: str
    attitudes: list[Attitude]  # The camera's motion selects one. On a tie, it is the first.
    depths: Series  # In metres, positive downwards from any fixed level.
    depth_description: str
    start_s: float  # The stamp of the first record, to which a user's offset refers.


def from_ned_angles(roll_pitch_yaw: Array) -> Array:
    """Convert N x 3 aerospace angles in radians (north-east-down, forward-right-down) to rotations as in `Attitude`."""
    roll, pitch, yaw = roll_pitch_yaw.T
    return from_euler_angles(-yaw, -pitch, roll)


class TelemetryTrack:
    """A log on the frames' clock, and in the camera's axes."""

    def __init__(self, rotations: Series, depths: Series, platform_from_camera: Array, time_offset_s: float) -> None:
        """`time_offset_s` is a log stamp minus the stamp of a simultaneous frame."""
        self._rotations = Series(rotations.stamps - time_offset_s, rotations.values @ platform_from_camera)
        self._depths = Series(depths.stamps - time_offset_s, depths.values)
        self._previous_stamp = -math.inf

    def pop_measurements(self, stamp: float) -> Measurements:
        """Return the attitude at `stamp`, and the depths since the previous call's `stamp`."""
        start_stamp = max(self._previous_stamp, stamp - MAX_GAP_S)
        self._previous_stamp = stamp
        indices = slice(*np.searchsorted(self._depths.stamps, [start_stamp, stamp], "right"))
        readings = zip(self._depths.stamps[indices].tolist(), self._depths.values[indices].tolist(), strict=True)
        measurements = Measurements(vehicle_depths=[VehicleDepth(SOURCE_NAME, *reading) for reading in readings])
        if (world_from_camera := self.get_rotation(stamp)) is not None:
            measurements.gravity = -world_from_camera[2]
            if self._rotations.get_gaps(np.array(stamp)) <= MAX_ORIENTATION_GAP_S:
                measurements.orientations = [OdometrySample(stamp, make_transform(world_from_camera, (0, 0, 0)))]
        return measurements

    def get_rotation(self, stamp: float) -> Array | None:
        """Return 3 x 3 world-from-camera at `stamp`, or None if the log does not cover it."""
        stamps = np.array([stamp])
        return (
            self._rotations.interpolate_rotations(stamps)[0] if self._rotations.get_gaps(stamps) <= MAX_GAP_S else None
        )
