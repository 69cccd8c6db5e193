"""The sensor measurements that belong to one frame."""

from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from ..common.arrays import Array
from .ground import Ground


class PriorSet(NamedTuple):
    """One sensor's priors."""

    source: str
    rows: Array  # N x 4: u, v, z, and sigma in metres or NaN.
    stamp: float | None  # Of the reading.
    # For priors that were transformed by odometry: how far visual odometry must agree with it for them to be used.
    needs_odometry: Literal["", "uncontradicted", "confirmed"] = ""
    shared_sigma: float = 0.0  # Of the error in log depth that all rows share, in addition to their own sigma.
    # Divided by z, the distance in pixels within which each prior's surface is known to continue, as on a marker.
    surface_radius: float = 0.0


class OdometrySample(NamedTuple):
    """The camera's pose from external odometry, or its orientation from an IMU, with no translation."""

    stamp: float
    pose: Array  # 4 x 4 world-from-camera.
    variance: float = 0.0  # The position variance that the odometry reports, in square metres.
    is_mounted: bool = True  # If False, `pose` is the body's, and the camera's extrinsics are unknown.
    body_from_camera: Array | None = None  # 4 x 4 extrinsics, if known.


class VehicleDepth(NamedTuple):
    """A pressure sensor's reading."""

    source: str
    stamp: float
    depth_m: float  # Positive downwards, from the surface or any other fixed datum.


class CameraMount(NamedTuple):
    """The `camera_mount` setting, for publishing on tf."""

    body_frame: str
    body_from_camera: Array  # 4 x 4, of the optical frame.
    has_tf_parent: bool  # Whether the image's frame already has a parent in tf, which allows only one.


@dataclass
class Measurements:
    """The lists of samples contain those received since the previous frame, in time order."""

    priors: list[PriorSet] = field(default_factory=list)
    odometry_samples: list[OdometrySample] = field(default_factory=list)
    vehicle_depths: list[VehicleDepth] = field(default_factory=list)
    gravity: Array | None = None  # Gravity's unit vector, in the optical frame.
    ground: Ground | None = None
    mounted_down: Array | None = None  # As `gravity`, but from the camera's extrinsics and any odometry.
    pose: Array | None = None  # 4 x 4 world-from-camera at the frame's stamp, by odometry.
    mount: CameraMount | None = None
    orientations: list[OdometrySample] = field(default_factory=list)  # An IMU's. Only their changes are used.

    @property
    def known_down(self) -> Array | None:
        """Gravity's unit vector in the optical frame, from the IMU or else from the extrinsics."""
        return self.mounted_down if self.gravity is None else self.gravity

    @property
    def down(self) -> Array | None:
        """`known_down`, or else the odometry's vertical, assuming that the camera is not upside down."""
        if self.known_down is not None or self.pose is None:
            return self.known_down
        world_z = self.pose[2, :3]  # Up in ENU and down in NED.
        return world_z if world_z[1] + 0.1 * world_z[2] > 0 else -world_z

    @property
    def prior_rows(self) -> Array:
        """All sensors' priors, N x 4 as in `PriorSet.rows`."""
        return np.concatenate([np.empty((0, 4)), *(priors.rows for priors in self.priors)])

    def shift_stamps(self, seconds: float) -> "Measurements":
        """Return a copy with `seconds` added to the stamp of every reading."""
        return replace(
            self,
            priors=[priors._replace(stamp=(priors.stamp or 0.0) + seconds) for priors in self.priors],
            ground=self.ground and self.ground._replace(stamp=(self.ground.stamp or 0.0) + seconds),
            odometry_samples=[sample._replace(stamp=sample.stamp + seconds) for sample in self.odometry_samples],
            vehicle_depths=[reading._replace(stamp=reading.stamp + seconds) for reading in self.vehicle_depths],
            orientations=[sample._replace(stamp=sample.stamp + seconds) for sample in self.orientations],
        )

    def merge(self, other: "Measurements | None") -> "Measurements":
        """Concatenate the lists of both. Single values of `self` take precedence over those of `other`."""
        if other is None:
            return self
        return Measurements(
            self.priors + other.priors,
            self.odometry_samples + other.odometry_samples,
            self.vehicle_depths + other.vehicle_depths,
            other.gravity if self.gravity is None else self.gravity,
            self.ground or other.ground,
            other.mounted_down if self.mounted_down is None else self.mounted_down,
            other.pose if self.pose is None else self.pose,
            self.mount or other.mount,
            self.orientations + other.orientations,
        )
