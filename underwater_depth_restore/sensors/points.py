"""Sensors that measure 3D points, which become depth priors where they project into the image."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.clock import MAX_REORDER_S
from ..common.errors import InputError
from ..common.stamped_buffer import StampedBuffer
from ..geometry.transforms import from_mount, transform_points
from ..inputs.units import MAX_VISIBLE_RANGE_M, exceeds_visible_range
from ..messages.header import Message, get_frame_id, get_stamp_s
from ..scale.measurements import PriorSet
from .base import STAMP_TOLERANCE_S, Observation, Sensor
from .projection import project_points
from .vehicle import CameraView, Vehicle

MAX_REUSE_AGE_S = 0.09  # Without odometry, a reading is reused for further frames only up to this age.
MAX_IMAGE_DELAY_S = 1.0  # Maximum delay of an image relative to the readings with the same stamp.


@dataclass(frozen=True)
class Reading:
    stamp: float
    frame: str
    values: Array  # The output of `PointSensor.decode`.


class ProjectedReading(NamedTuple):
    """A reading transformed to the camera frame at an image's stamp."""

    points: Array  # N x 3, metres, camera frame.
    camera_from_sensor: Array  # 4 x 4.
    priors: Array  # M x 4 (u, v, z, sigma), for the points in view.


class PointSensor(Sensor):
    max_reading_count: ClassVar[int] = 100  # Capacity of the reading buffer.

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle)
        self._readings: StampedBuffer[Reading] = StampedBuffer(self.max_reading_count, MAX_REORDER_S)
        self._last_used_reading: Reading | None = None

    @abstractmethod
    def decode(self, message: Message) -> Array:
        """Return the points of `message` as N x 3 metres, in the message's frame."""

    @property
    @abstractmethod
    def relative_sigma(self) -> float:
        """The standard deviation as a fraction of range."""

    @property
    def mount(self) -> tuple[float, ...]:
        """The mount setting (x, y, z, roll, pitch, yaw), or () to use tf."""
        return ()

    def store_message(self, message: Message) -> None:
        reading = Reading(get_stamp_s(message), get_frame_id(message), self.decode(message))
        self._readings.insert(reading.stamp, reading)
        self._readings.drop_before(reading.stamp - (self.vehicle.settings.prior_max_age + MAX_IMAGE_DELAY_S))

    def observe_frame(self, view: CameraView, observation: Observation) -> None:
        reading = self._find_latest_reading(view.stamp)
        if reading is None or self._is_stale(reading, view, observation):
            return
        self._last_used_reading = reading
        projected = self._project_reading(reading, view, observation.pose)
        is_in_world = reading.frame == self.vehicle.world_frame and not self.mount
        observation.measurements.priors.append(
            PriorSet(self.topic, projected.priors, reading.stamp, "uncontradicted" if is_in_world else "")
        )
        if not self.use_reading(reading, projected, observation):
            raise InputError("no point of the newest reading is in the camera's field of view")
        observation.used_topics.append(self.topic)

    def use_reading(self, reading: Reading, projected: ProjectedReading, observation: Observation) -> bool:
        """Hook called once `observation` has the priors of `reading`. Returns whether the reading was used."""
        return len(projected.priors) > 0

    def get_points(self, reading: Reading, view: CameraView) -> tuple[Array, str]:
        """Return the N x 3 points of `reading` in metres, and the name of their frame."""
        if self.mount and reading.frame != view.frame:
            self.vehicle.set_mount(reading.frame, from_mount(self.mount))
        return reading.values, reading.frame

    def _find_latest_reading(self, stamp: float) -> Reading | None:
        """Return the newest reading at or before `stamp` and within `prior_max_age` of it.

        Without one, return None, or raise InputError if the newest reading is also further than that from `stamp`.
        """
        max_age = self.vehicle.settings.prior_max_age
        reading = next(
            (candidate for candidate in reversed(self._readings) if candidate.stamp <= stamp + STAMP_TOLERANCE_S), None
        )
        if reading is not None and stamp - reading.stamp <= max_age:
            return reading
        if self._readings and abs(self._readings[-1].stamp - stamp) > max_age:
            raise InputError(
                f"the newest stamp is {self._readings[-1].stamp - stamp:+.1f} s from the image stamp, "
                f"and prior_max_age is {max_age:g} s"
            )
        return None

    def _is_stale(self, reading: Reading, view: CameraView, observation: Observation) -> bool:
        """Whether to skip a reused `reading`.

        Without odometry, its points all have the same motion error, and the tracked landmarks are more accurate.
        """
        return (
            observation.pose is None
            and reading is self._last_used_reading
            and view.stamp - reading.stamp > MAX_REUSE_AGE_S
        )

    def _project_reading(self, reading: Reading, view: CameraView, pose: Array | None) -> ProjectedReading:
        points, frame = self.get_points(reading, view)
        if not len(points):
            raise InputError("the newest message contains no valid reading")
        camera_from_sensor, drift_m_per_s = self.vehicle.lookup_camera_from_source(frame, reading.stamp, view, pose)
        points = transform_points(camera_from_sensor, points)
        sigmas = self.relative_sigma * np.abs(points[:, 2]) + drift_m_per_s * abs(view.stamp - reading.stamp)
        priors = project_points(points, sigmas, view.camera)
        if exceeds_visible_range(priors[:, 2]):
            raise InputError(
                f"most points exceed the maximum visible range of {MAX_VISIBLE_RANGE_M:g} m; "
                "expected metres, not millimetres"
            )
        return ProjectedReading(points, camera_from_sensor, priors)
