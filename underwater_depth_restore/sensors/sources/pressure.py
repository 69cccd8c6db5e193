"""Vehicle depth from a pressure sensor or an autopilot's height estimate. With an IMU, vertical motion gives scale."""

import math
from abc import abstractmethod

from ...common.errors import InputError
from ...messages.header import Message, get_stamp_s
from ...scale.measurements import VehicleDepth
from ..base import Observation, Sensor
from ..reading_queue import ReadingQueue
from ..vehicle import CameraView, Vehicle

PASCALS_PER_METRE = 10_050  # In sea water.


class VehicleDepthSensor(Sensor):
    skip_if_ambiguous = True

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle)
        self._readings: ReadingQueue[float] = ReadingQueue()

    @abstractmethod
    def decode_depth_m(self, message: Message) -> float:
        """Return the vehicle depth in metres, positive down, relative to an arbitrary constant level."""

    def store_message(self, message: Message) -> None:
        if not math.isfinite(depth_m := self.decode_depth_m(message)):
            raise InputError(f"vehicle depth is {depth_m} m; expected a finite value")
        self._readings.add_reading(get_stamp_s(message), depth_m)

    def observe_frame(self, view: CameraView, observation: Observation) -> None:
        observation.measurements.vehicle_depths += [
            VehicleDepth(self.topic, *reading) for reading in self._readings.pop_readings(view.stamp)
        ]
        if self._readings:
            observation.used_topics.append(self.topic)


class Pressure(VehicleDepthSensor):
    name = topic = "pressure"
    message_type = "sensor_msgs/msg/FluidPressure"
    description = "water pressure"
    bag_topic_pattern = "^(?!.*imu/(static|diff)_pressure)"  # In mavros, those are the hull's air pressure.

    def decode_depth_m(self, message: Message) -> float:
        return float(message.fluid_pressure) / PASCALS_PER_METRE


class Height(VehicleDepthSensor):
    name = topic = "height"
    message_type = "nav_msgs/msg/Odometry"
    description = "positions in which only z (positive up) is valid"
    bag_topic_pattern = "(^|/)(height|global_position/local)$"

    def decode_depth_m(self, message: Message) -> float:
        return -float(message.pose.pose.position.z)
