"""The depth node. Inputs: images and scale sensors. Outputs: metric depth, sigma, a point cloud, pose and obstacles."""

from __future__ import annotations

import time
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ..inputs.mask import check_mask
from ..messages.backlog import FRAME_QUEUE_DEPTH, select_next_frame
from ..messages.diagnostics import get_scale_values, get_scale_warnings
from ..messages.header import Fields, Message, copy_header, get_frame_id, get_stamp_s
from ..messages.obstacles import encode_obstacle_transforms
from ..messages.outputs import (
    COMPRESSED,
    DEPTH_TOPICS,
    OBSTACLE_TOPICS,
    POSE_TOPICS,
    STANDOFF_TOPIC,
    STANDOFF_TOPICS,
    make_depth_outputs,
    make_obstacle_outputs,
    make_pose_outputs,
    make_standoff_outputs,
)
from ..messages.poses import WorldTransformEncoder, get_world_frame
from ..obstacles.cloud import get_sparse_cloud_warning
from ..obstacles.obstacles import Obstacles
from ..obstacles.standoff import StandoffTracker
from ..scale.measurements import Measurements, PriorSet
from ..sensors.base import Observation
from ..sensors.hub import SensorHub
from ..sensors.table import INPUT_MESSAGE_TYPES, SENSORS, TF_TOPICS
from .base import IDLE_WAIT_S, run_node
from .camera_node import WARM_UP_FRAME_COUNT, CameraNode, make_warm_up_frame
from .ros import import_message_class, to_message
from .settings import DepthNodeSettings
from .subscription import describe_type_error

if TYPE_CHECKING:
    from ..depth.estimator import DepthEstimate, DepthEstimator

ESTIMATOR_REBUILD_SETTINGS = ("model", "device", "threads", "features")
TF_QUEUE_DEPTH = 100


class DepthNode(CameraNode[DepthNodeSettings]):
    invalid_exposure_message = "depth is unknown (NaN); check the lights, the exposure and the lens"

    def __init__(self) -> None:
        super().__init__("depth_node", DepthNodeSettings)
        self._estimator = self._create_estimator(self.settings)
        self._sensors = SensorHub(self.settings)
        self._images: deque[Message] = deque(maxlen=FRAME_QUEUE_DEPTH)
        self._pending_frame: tuple[Message, float] | None = None  # An image awaiting sensors, and its deadline.
        self._diagnostic_values: dict[str, object] = {}
        self._warning_keys: set[str] = set()  # Of the last frame's warnings.
        for sensor in SENSORS:
            self._subscribe_to_sensor(
                sensor.topic, sensor.message_type, sensor.queue_depth, sensor.compressed_transport
            )
        for topic in TF_TOPICS:
            self._subscribe_to_sensor(topic, INPUT_MESSAGE_TYPES[topic], TF_QUEUE_DEPTH)
        tf_class = import_message_class(INPUT_MESSAGE_TYPES["/tf"])
        self._tf_publisher = self.create_publisher(tf_class, "/tf", TF_QUEUE_DEPTH) if tf_class else None
        self._world_encoder = WorldTransformEncoder(get_world_frame(self.get_namespace()))
        self._standoff_tracker = StandoffTracker()
        self._last_depth: DepthEstimate | None = None
        self.connect_topics(DEPTH_TOPICS | POSE_TOPICS | OBSTACLE_TOPICS | STANDOFF_TOPICS)

    def _subscribe_to_sensor(self, topic: str, message_type: str, queue_depth: int, transport: str = "") -> None:
        if import_message_class(message_type):
            topic_types = {topic: message_type} | ({f"{topic}/{transport}": COMPRESSED} if transport else {})
            if transport == "compressed" and self.settings.compressed:
                topic_types = dict(reversed(topic_types.items()))
            self.subscribe(topic, topic_types, partial(self._sensors.add_message, topic), queue_depth)
        else:
            self.get_logger().info(f"not subscribing to {topic}: {message_type.split('/')[0]} is not installed")

    @staticmethod
    def _create_estimator(settings: DepthNodeSettings) -> DepthEstimator:
        """Return a warmed-up estimator, so that loading and JIT compilation delay no real frame."""
        from ..depth.estimator import DepthEstimator  # Imported late, so DDS discovery runs while Numba loads.

        estimator = DepthEstimator(settings)
        priors = np.array([[8, 8, 1, np.nan], [30, 30, 2, np.nan], [50, 20, 3, np.nan]])
        for stamp in range(WARM_UP_FRAME_COUNT):
            estimator.estimate(make_warm_up_frame(stamp), Measurements([PriorSet("", priors, stamp)]))
        estimator.reset()
        return estimator

    def apply_settings(self, settings: DepthNodeSettings) -> None:
        check_mask(settings.mask)
        if any(getattr(settings, name) != getattr(self.settings, name) for name in ESTIMATOR_REBUILD_SETTINGS):
            self._estimator = self._create_estimator(settings)
        self._estimator.settings = settings
        self._sensors.configure(settings)
        super().apply_settings(settings)

    def on_image(self, message: Message) -> None:
        self._images.append(message)

    def process_next_frame(self) -> float:
        """Process the next image, after waiting up to `sensor_wait` seconds for any expected sensor message."""
        now = time.monotonic()
        if self._pending_frame is None:
            if not self._images:
                return IDLE_WAIT_S
            for _ in range(select_next_frame([get_stamp_s(image) for image in self._images])):
                self._images.popleft()
            self._pending_frame = (self._images.popleft(), now + self.settings.sensor_wait)
        message, deadline = self._pending_frame
        can_wait = not self._images and now < deadline
        if can_wait and self._sensors.is_message_expected(get_stamp_s(message), self.settings.sensor_wait):
            return deadline - now
        self._pending_frame = None
        with self.skip_invalid_frame("image"):
            self._process_image(message)
        return 0.0

    def _process_image(self, message: Message) -> None:
        frame = self.decode_frame(message)
        stamp = get_stamp_s(message)
        observation = self._sensors.observe_frame(stamp, get_frame_id(message), frame.camera)
        if observation.right_rgb is not None:
            frame = self.attach_right_image(frame, observation.right_rgb)
        depth = self._estimator.estimate(frame, observation.measurements, is_behind=bool(self._images))
        header = copy_header(message)
        self._publish_pose_and_obstacles(header, depth, observation.measurements)
        window = self._standoff_tracker.add_frame(depth, stamp, observation.measurements.down, frame.is_calibrated)
        if self.has_subscriber(STANDOFF_TOPIC):  # Before depth, on whose arrival the restoration node draws it.
            self.publish(make_standoff_outputs(header, window.standoff))
        self.publish(make_depth_outputs(header, frame.rgb, depth.depth_map, depth.sigma, depth.camera, self.settings))
        self.diagnostics.record_processed(stamp)
        self._update_diagnostics(depth, observation)

    def _publish_pose_and_obstacles(self, header: Fields, depth: DepthEstimate, measurements: Measurements) -> None:
        """Publish the frame's transforms in one message, and then the outputs that refer to them."""
        transforms = self._world_encoder.encode_transforms(header, depth.pose, measurements.down)
        outputs = make_pose_outputs(header, self._world_encoder.world_frame, depth.pose)
        if measurements.mount or any(map(self.has_subscriber, OBSTACLE_TOPICS)):
            obstacles = Obstacles(
                depth.depth_map, depth.sigma, depth.camera, measurements.down, self.settings, depth.evidence
            )
            transforms += encode_obstacle_transforms(header, obstacles, measurements.mount)["transforms"]
            outputs |= make_obstacle_outputs(header, obstacles)
        if self._tf_publisher and transforms:
            self._tf_publisher.publish(to_message(self._tf_publisher.msg_type, {"transforms": transforms}))
        self.publish(outputs)

    def get_diagnostic_values(self) -> dict[str, object]:
        depth = self._last_depth
        self._last_depth = None
        if (
            depth
            and depth.scale_source != "guess"
            and (warning := get_sparse_cloud_warning(depth.depth_map, depth.sigma, self.settings))
        ):
            self.diagnostics.set_warning("cloud", warning)
        for sensor in SENSORS:
            if error := describe_type_error(self, sensor.topic, sensor.message_type):
                self.diagnostics.set_warning(f"{sensor.topic} type", error)
        return self._diagnostic_values

    def _update_diagnostics(self, depth: DepthEstimate, observation: Observation) -> None:
        self._last_depth = depth
        self._diagnostic_values = get_scale_values(
            depth.scale_source, depth.scale_error, observation.used_topics, depth.sensor_prior_count
        )
        if depth.camera_delay_s is not None:
            self._diagnostic_values["camera_delay_ms"] = round(1000 * depth.camera_delay_s)
        warnings = {topic: f"{topic} is unused: {error}" for topic, error in observation.errors.items()}
        warnings |= {topic: f"{topic}: {warning}" for topic, warning in observation.warnings.items()} | depth.warnings
        warnings |= get_scale_warnings(depth.scale_source, depth.scale_error, depth.blind)
        for key in self._warning_keys - warnings.keys():
            self.diagnostics.clear_warning(key)
        for key, text in warnings.items():
            self.diagnostics.set_warning(key, text)
        self._warning_keys = set(warnings)


def main() -> int:
    return run_node(DepthNode)


if __name__ == "__main__":
    raise SystemExit(main())
