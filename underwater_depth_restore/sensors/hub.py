"""Conversion of all connected sensors' messages to a frame's measurements, for both the nodes and the bag reader."""

import re

from ..common.errors import InputError
from ..geometry.camera import Camera
from ..geometry.transforms import BODY_FROM_OPTICAL, from_mount
from ..inputs.units import MAX_VISIBLE_RANGE_M
from ..inputs.validation import validate_priors
from ..messages.header import Message
from ..scale.measurements import CameraMount, PriorSet
from .base import Observation
from .beams import project_cached_returns
from .table import SENSORS, TF_TOPICS, SensorSettings
from .transforms import MissingTransformError
from .vehicle import CameraView, Vehicle

Z_DOWN_FRAME = re.compile(r"(?<![a-z])(ned|frd)(?![a-z])", re.IGNORECASE)  # Suffixes of REP 103 and mavros.


class SensorHub:
    def __init__(self, settings: SensorSettings) -> None:
        self._vehicle = Vehicle(settings)
        self._sensors = {sensor.topic: sensor(self._vehicle) for sensor in SENSORS}

    def configure(self, settings: SensorSettings) -> None:
        """Apply `settings` without discarding buffered readings."""
        self._vehicle.settings = settings
        self._vehicle.transforms.remove_source("mount")

    def add_message(self, topic: str, message: Message) -> None:
        """Store `message` for `topic`, a key of INPUT_MESSAGE_TYPES. Raises InputError if the message is invalid."""
        if topic in TF_TOPICS:
            self._vehicle.transforms.add_tf_message(message, is_static=topic == "/tf_static")
        else:
            self._sensors[topic].add_message(message)

    def is_message_expected(self, stamp: float, timeout_s: float) -> bool:
        """Whether the frame at `stamp` (seconds) should wait up to `timeout_s` for any sensor's next message."""
        return any(sensor.is_message_expected(stamp, timeout_s) for sensor in self._sensors.values())

    def observe_frame(self, stamp: float, frame_id: str, camera: Camera) -> Observation:
        """Return the measurements for the image at `stamp` (seconds) in the optical frame `frame_id`.

        A sensor that cannot be used is skipped, and reported in `Observation.errors`.
        """
        view = CameraView(stamp, self._resolve_camera_frame(frame_id), camera)
        observation = Observation()
        for topic, sensor in self._sensors.items():
            try:
                sensor.observe_frame(view, observation)
            except InputError as error:
                observation.errors[topic] = str(error)
            if sensor.warning and topic in observation.used_topics:
                observation.warnings[topic] = sensor.warning
        cached_priors = PriorSet(
            "cached range returns", project_cached_returns(self._vehicle, view, observation.pose), stamp, "confirmed"
        )
        observation.measurements.priors = [
            priors._replace(
                rows=validate_priors(priors.rows[priors.rows[:, 2] <= MAX_VISIBLE_RANGE_M], camera.size, camera.size)
            )
            for priors in (*observation.measurements.priors, cached_priors)
            if len(priors.rows)
        ]
        observation.measurements.pose = observation.pose
        if self._vehicle.settings.camera_mount:
            body_frame = self._vehicle.body_frame
            body_from_camera = from_mount(self._vehicle.settings.camera_mount) @ BODY_FROM_OPTICAL
            observation.measurements.mount = CameraMount(
                body_frame, body_from_camera, self._vehicle.transforms.has_tf_parent(frame_id, body_frame)
            )
        if observation.measurements.gravity is None:
            self._observe_mounted_down(view, observation)
        return observation

    def _observe_mounted_down(self, view: CameraView, observation: Observation) -> None:
        """Set `mounted_down` assuming an upright vehicle, with body z up unless a frame name matches Z_DOWN_FRAME."""
        vehicle = self._vehicle
        try:
            down = -vehicle.transforms.lookup_transform(vehicle.body_frame, view.frame, view.stamp)[2, :3]
        except MissingTransformError:
            return
        if view.frame == vehicle.body_frame:  # The driver or odometry misnames its frame: the mount is unknown.
            return
        if not observation.measurements.mount:
            down *= -1 if Z_DOWN_FRAME.search(f"{vehicle.body_frame} {vehicle.world_frame}") else 1
            if down[1] < -abs(down[0]) - 0.5:
                observation.warnings["/tf"] = (
                    f"the camera is upside down on {vehicle.body_frame!r}; "
                    "if that frame has z down instead, connect imu or set camera_mount"
                )
        if observation.pose is not None:
            world_z = observation.pose[2, :3]
            down = world_z if world_z @ down > 0 else -world_z
        observation.measurements.mounted_down = down

    def _resolve_camera_frame(self, frame_id: str) -> str:
        """Return the name of the camera's optical frame, and attach it to the body if `camera_mount` is set."""
        if mount := self._vehicle.settings.camera_mount:
            if frame_id in ("", self._vehicle.body_frame):  # The driver sets no separate camera frame.
                frame_id = "camera_mount"
            self._vehicle.set_mount(frame_id, from_mount(mount) @ BODY_FROM_OPTICAL)
        return frame_id
