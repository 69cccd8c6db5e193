"""Odometry, an IMU and a pressure sensor: their priors on the camera's motion, and their measurements of scale."""

import math
from dataclasses import dataclass

from ..common.arrays import Array
from ..geometry.transforms import compute_rotation_angle
from ..tracking.motion_prior import MotionPrior, OdometryStep
from ..tracking.trajectory import Trajectory
from . import extrinsics
from . import filter as scale_filter
from .measurements import Measurements, PriorSet
from .odometry import OdometryScaleEstimator
from .pose_history import PoseHistory
from .pressure import PressureScaleEstimator
from .types import ScaleMeasurement


@dataclass(frozen=True)
class MotionSensorConfig:
    measurement_period_s: float = 0.19  # Between keyframes.
    max_reading_age_s: float = 1.5  # A sensor whose newest reading is older has stopped, although its history fits.
    max_sigma: float = 0.36  # A poorer alignment of two trajectories has no meaningful scale, whatever its sigma says.
    max_warning_sigma: float = 0.1


CONFIG = MotionSensorConfig()


class MotionSensors:
    def __init__(self) -> None:
        self._odometry = OdometryScaleEstimator()
        self._imu = PoseHistory()
        self._pressure = PressureScaleEstimator()
        self._measurement_stamp = -math.inf
        self._units_warning = ""

    def add_measurements(self, stamp: float, measurements: Measurements) -> None:
        self._odometry.history.extend(measurements.odometry_samples)
        self._imu.extend(measurements.orientations)
        self._pressure.add_readings(stamp, measurements.vehicle_depths, measurements.gravity)

    def get_priors(self, stamps: Array) -> list[MotionPrior]:
        """On the motion between K keyframes with these `stamps`."""
        priors = self._imu.get_priors(stamps) + self._odometry.history.get_priors(stamps)
        return [prior for prior in priors if prior.is_rotation or self._odometry.is_consistent is not False]

    def get_motion(self, start: float, end: float) -> OdometryStep | None:
        """The camera's motion between two stamps, if odometry has proved consistent."""
        return self._odometry.get_motion(start, end)

    @property
    def mount_error_rad(self) -> float:
        """The angle by which the camera's motion contradicts the odometry's mount. 0 unless odometry is consistent."""
        fitted = self._odometry.history.extrinsics
        return compute_rotation_angle(fitted.rotation) if fitted and self._odometry.is_consistent else 0.0

    @property
    def camera_delay_s(self) -> float | None:
        """By how much the camera's stamps are later than the IMU's. None until that has been fitted."""
        return -self._imu.extrinsics.time_offset_s if self._imu.extrinsics else None

    def is_usable(self, priors: PriorSet) -> bool:
        """Priors that were positioned by odometry are no better than it is."""
        if priors.needs_odometry and self.mount_error_rad > extrinsics.CONFIG.tolerances[0]:
            return False
        return priors.needs_odometry != "confirmed" or bool(self._odometry.is_consistent)

    def measure_scale(
        self, trajectory: Trajectory, is_keyframe: bool, network_log_scale: float
    ) -> list[ScaleMeasurement]:
        """`network_log_scale` is that of the factor from the map's depths to the network's."""
        if len(trajectory.stamps) < 2:
            return []
        stamp = trajectory.stamps[-1]
        if not is_keyframe and stamp - self._measurement_stamp < CONFIG.measurement_period_s:
            return []
        self._measurement_stamp = stamp
        self._units_warning = ""
        self._imu.update_extrinsics(trajectory, None)
        plausible = []
        for measurement in (
            self._odometry.measure_scale(trajectory, network_log_scale),
            self._pressure.measure_scale(trajectory, self.camera_delay_s or 0.0),
        ):
            if measurement is None or stamp - (measurement.stamp or 0.0) > CONFIG.max_reading_age_s:
                continue
            if measurement.scale.sigma > CONFIG.max_sigma:
                continue
            ratio = math.exp(measurement.scale.log_scale - network_log_scale)
            if max(ratio, 1 / ratio) < scale_filter.CONFIG.max_scale_ratio:
                plausible.append(measurement._replace(label="priors"))
            elif measurement.scale.sigma < CONFIG.max_warning_sigma:
                self._units_warning = f"{measurement.source} gives {ratio:.3g} times the likely depth: check its units"
        return plausible

    def get_warnings(self, is_calibrated: bool) -> dict[str, str]:
        """By subject. Some may be empty."""
        return {
            "units": self._units_warning,
            "odometry's motion": self._odometry.get_warning(is_calibrated),
            "rise and fall": self._pressure.warning,
        }
