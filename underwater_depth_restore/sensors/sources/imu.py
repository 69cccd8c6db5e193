"""An IMU, used for the direction of gravity and the camera's rotation."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...common.clock import MAX_REORDER_S
from ...common.errors import InputError
from ...common.options import ValidatedConfig
from ...geometry.transforms import from_mount, from_quaternion, make_transform
from ...messages.header import Message, get_frame_id, get_stamp_s
from ...scale.measurements import OdometrySample
from ...settings import FloatTuple
from ..base import Observation, Sensor, make_mount_option
from ..orientation import OrientationIntegrator
from ..reading_queue import ReadingQueue
from ..vehicle import CameraView, Vehicle

MIN_UP_COSINE = 0.8  # Between the up vectors from the orientation and from the accelerometer.
MAX_EXTRAPOLATION_S = 0.15
MAX_READING_AGE_S = 0.5
MAX_ANGULAR_SPEED_RAD_S = 35.0  # 2000 degrees per second, the range of common gyroscopes.
NO_GRAVITY_ERROR = "the message has neither a valid orientation nor a linear_acceleration of about 9.8 m/s²"


@dataclass(frozen=True)
class ImuSettings(ValidatedConfig):
    imu_mount: FloatTuple = make_mount_option("IMU")


class Imu(Sensor):
    name = topic = "imu"
    message_type = "sensor_msgs/msg/Imu"
    description = "rotation and the direction of gravity"
    settings_type = ImuSettings
    bag_topic_pattern = "^(?!.*data_raw$)"
    skip_if_ambiguous = True

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle)
        self._readings: ReadingQueue[Array] = ReadingQueue()
        self._last_two_readings: deque[tuple[float, Array]] = deque(maxlen=2)
        self._integrator = OrientationIntegrator()
        self._frame = ""

    def store_message(self, message: Message) -> None:
        orientation, up = _decode_attitude(message)
        angular_velocity = _decode_angular_velocity(message)
        if up is None and angular_velocity is None:
            raise InputError(NO_GRAVITY_ERROR)
        self._frame = get_frame_id(message)
        self._integrator.add_reading(get_stamp_s(message), orientation, angular_velocity)
        self.warning = f"gravity is unknown, because {NO_GRAVITY_ERROR}" if up is None else ""
        if up is not None:
            self._readings.add_reading(get_stamp_s(message), -up)

    def observe_frame(self, view: CameraView, observation: Observation) -> None:
        samples = self._integrator.pop_samples(view.stamp)
        down = self._estimate_down_direction(view.stamp)
        if down is None and not samples:
            return
        frame = self._frame
        if mount := self.vehicle.settings.imu_mount:
            self.vehicle.set_mount(frame := "imu mount", from_mount(mount))
        camera_from_imu = self.vehicle.transforms.lookup_transform(view.frame, frame, view.stamp)[:3, :3]
        observation.measurements.orientations = [
            OdometrySample(stamp, make_transform(world_from_imu @ camera_from_imu.T, 0))
            for stamp, world_from_imu in samples
        ]
        if down is not None:
            down = camera_from_imu @ down
            observation.measurements.gravity = down / np.linalg.norm(down)
        observation.used_topics.append(self.topic)

    def _estimate_down_direction(self, stamp: float) -> Array | None:
        """Return the down vector in the IMU frame at `stamp`, not normalised, or None without a recent reading."""
        self._last_two_readings.extend(self._readings.pop_readings(stamp))
        if not self._last_two_readings:
            return None
        previous_stamp, previous_down = self._last_two_readings[0]
        last_stamp, down = self._last_two_readings[-1]
        if not -MAX_REORDER_S <= stamp - last_stamp < MAX_READING_AGE_S:
            return None
        if last_stamp > previous_stamp:  # Extrapolate the rotation since the last reading.
            interval_s = last_stamp - previous_stamp
            extrapolation_s = max(min(stamp - last_stamp, MAX_EXTRAPOLATION_S, interval_s), -interval_s)
            down = down + (down - previous_down) * extrapolation_s / interval_s
        return down


def _decode_attitude(message: Message) -> tuple[Array | None, Array | None]:
    """Return the 3 x 3 world-from-IMU orientation and the unit up vector in the IMU frame. Each is None if unknown.

    For the up vector the orientation is less noisy, but only the accelerometer is independent of the world frame's
    convention.
    """
    quaternion = message.orientation
    specific_force = message.linear_acceleration
    xyzw = np.array([quaternion.x, quaternion.y, quaternion.z, quaternion.w])
    acceleration = np.array([specific_force.x, specific_force.y, specific_force.z])
    has_acceleration = message.linear_acceleration_covariance[0] != -1 and 5 < np.linalg.norm(acceleration) < 15
    if has_acceleration:
        acceleration /= np.linalg.norm(acceleration)
    if message.orientation_covariance[0] != -1 and abs(np.linalg.norm(xyzw) - 1) < 0.1:
        orientation = from_quaternion(xyzw / np.linalg.norm(xyzw))
        up = orientation[2]
        is_identity = not xyzw[:3].any()  # Drivers with no orientation often send the identity.
        if not has_acceleration:
            return None if is_identity else orientation, up
        if abs(up @ acceleration) > MIN_UP_COSINE and not is_identity:
            return orientation, -up if up @ acceleration < 0 else up
    return None, acceleration if has_acceleration else None


def _decode_angular_velocity(message: Message) -> Array | None:
    """Return the angular velocity in rad/s, or None if it is marked as missing, all zero or out of range."""
    rates = message.angular_velocity.x, message.angular_velocity.y, message.angular_velocity.z
    is_valid = message.angular_velocity_covariance[0] != -1 and 0 < math.hypot(*rates) < MAX_ANGULAR_SPEED_RAD_S
    return np.array(rates, float) if is_valid else None
