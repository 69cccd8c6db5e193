"""Odometry. Its displacement gives scale, and its pose compensates other readings for vehicle motion."""

import math
from contextlib import suppress

import numpy as np

from ...common.clock import MAX_REORDER_S
from ...common.errors import InputError
from ...common.stamped_buffer import StampedBuffer
from ...geometry.transforms import BODY_FROM_OPTICAL
from ...messages.header import Message, get_frame_id, get_stamp_s
from ...scale.measurements import OdometrySample
from ..base import Observation, Sensor
from ..reading_queue import MAX_STAMP_OFFSET_S, ReadingQueue
from ..transforms import MissingTransformError, decode_pose
from ..vehicle import CameraView, Vehicle
from .pressure import Height

UNKNOWN_VARIANCE = 1e6  # Square metres; replaces a position variance that is negative or NaN.
WORLD_FRAME_NAMES = ("odom", "map", "world")


class Odometry(Sensor):
    name = topic = description = "odometry"
    message_type = "nav_msgs/msg/Odometry"
    bag_topic_pattern = f"^(?!.*{Height.bag_topic_pattern})"
    interpolates = True

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle)
        self._variances: ReadingQueue[float] = ReadingQueue()
        # Images for which tf has no transform yet. They are evicted by age, which also handles a bag loop.
        self._pending_frames: StampedBuffer[None] = StampedBuffer(max_backward_step=math.inf)

    def store_message(self, message: Message) -> None:
        vehicle = self.vehicle
        pose = decode_pose(message.pose.pose.position, message.pose.pose.orientation)
        world_frame = get_frame_id(message) or "odom"
        body_frame = message.child_frame_id.lstrip("/") or "base_link"
        if world_frame == body_frame:  # One of the two frames is misnamed.
            world_frame, body_frame = (
                (world_frame, "base_link")
                if any(name in world_frame for name in WORLD_FRAME_NAMES)
                else ("odom", body_frame)
            )
        vehicle.odometry_frame = world_frame
        vehicle.body_frame = body_frame
        vehicle.transforms.add_transform("odometry", world_frame, body_frame, pose, get_stamp_s(message))
        variances = np.asarray(message.pose.covariance)[[0, 7, 14]]
        is_known = ((variances >= 0) & (variances < UNKNOWN_VARIANCE)).all()
        self._variances.add_reading(get_stamp_s(message), float(variances.max()) if is_known else UNKNOWN_VARIANCE)

    def observe_frame(self, view: CameraView, observation: Observation) -> None:
        vehicle = self.vehicle
        if not vehicle.world_frame:
            return
        with suppress(MissingTransformError):
            observation.pose = vehicle.transforms.lookup_transform(vehicle.world_frame, view.frame, view.stamp)
        if vehicle.world_frame == vehicle.odometry_frame:
            observation.measurements.odometry_samples = [
                self._make_sample(view, *reading) for reading in self._variances.pop_readings(view.stamp)
            ]
        else:
            observation.measurements.odometry_samples = self._make_samples_from_tf(view)
        observation.used_topics.append(self.topic)

    def _make_sample(self, view: CameraView, stamp: float, variance: float) -> OdometrySample:
        lookup_transform = self.vehicle.transforms.lookup_transform
        world_frame = self.vehicle.world_frame
        body_frame = self.vehicle.body_frame
        try:
            body_from_camera = lookup_transform(body_frame, view.frame, stamp)
        except MissingTransformError:
            return OdometrySample(
                stamp, lookup_transform(world_frame, body_frame, stamp) @ BODY_FROM_OPTICAL, variance, is_mounted=False
            )
        return OdometrySample(
            stamp, lookup_transform(world_frame, body_frame, stamp) @ body_from_camera, variance, True, body_from_camera
        )

    def _make_samples_from_tf(self, view: CameraView) -> list[OdometrySample]:
        """Return a sample at each pending image stamp for which tf now has the camera pose."""
        self._pending_frames.retain_by_age(view.stamp, -MAX_REORDER_S, MAX_STAMP_OFFSET_S)
        self._pending_frames.insert(view.stamp, None)
        samples = []
        last_error = None
        for stamp, _ in self._pending_frames.pop_until(view.stamp):
            try:
                pose = self.vehicle.transforms.lookup_transform(self.vehicle.world_frame, view.frame, stamp)
                samples.append(OdometrySample(stamp, pose))
            except MissingTransformError as error:
                self._pending_frames.insert(stamp, None)
                last_error = error
        if last_error and not samples:
            raise InputError(str(last_error))
        return samples
