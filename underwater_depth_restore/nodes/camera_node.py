"""The base class of the depth and restoration nodes: camera input, on-demand outputs and diagnostics."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import cv2
import numpy as np
from rclpy.qos_overriding_options import QoSOverridingOptions

from ..common.arrays import Array, get_image_size
from ..common.errors import InputError
from ..geometry.camera import Camera
from ..geometry.stereo_camera import StereoCamera
from ..inputs.mask import check_mask
from ..inputs.validation import CameraFrame, RightView
from ..messages.backlog import FRAME_QUEUE_DEPTH
from ..messages.camera_info import RIGHT_INFO_TOPIC, CalibratedViews, add_right_view, calibrate_views
from ..messages.header import Message, get_stamp_ns, get_stamp_s
from ..messages.images import decode_image
from ..messages.outputs import CAMERA_INFO, COMPRESSED, IMAGE, Outputs
from ..settings import ASSUMED_FIELD_OF_VIEW, SharedSettings
from .base import IDLE_WAIT_S, SettingsNode
from .dds import enlarge_receive_buffers
from .diagnostics import MESSAGE_TIMEOUT_S, Diagnostics
from .frame_loss import FrameLossMonitor
from .ros import import_message_class, to_message
from .settings import DepthNodeSettings, RestorationNodeSettings
from .subscription import resolve_topic

NICENESS = 10
WARM_UP_FRAME_COUNT = 8
SettingsType = TypeVar("SettingsType", DepthNodeSettings, RestorationNodeSettings)


def make_warm_up_frame(frame_index: int) -> CameraFrame:
    """Return a small synthetic frame for JIT compilation: open water above a texture that moves with `frame_index`."""
    rng = np.random.default_rng(0)
    scene = np.roll(cv2.resize(rng.integers(60, 200, (20, 25, 3), np.uint8), (200, 160)), 4 * frame_index, axis=1)
    scene += rng.integers(0, 40, scene.shape, np.uint8)
    scene[:40] = 120
    camera = Camera.from_field_of_view(ASSUMED_FIELD_OF_VIEW, get_image_size(scene))
    return CameraFrame.from_image(scene, camera, frame_index, SharedSettings())


class CameraNode(SettingsNode[SettingsType]):
    invalid_exposure_message = ""  # Appended to the warning for a black or saturated image.
    # Topic -> message type, in order of preference, for use while raw images are being lost.
    fallback_image_topics: ClassVar[dict[str, str]] = {"image/compressed": COMPRESSED}

    def __init__(self, name: str, settings_type: type[SettingsType]) -> None:
        super().__init__(name, settings_type)  # type: ignore[arg-type]
        check_mask(self.settings.mask)
        # Affects only this thread and its future children. DDS threads must keep their priority, or fragments are lost.
        os.nice(NICENESS)
        cv2.setNumThreads(1)  # OpenCV's threads gain nothing at these sizes, and compete with the network's.

    def connect_topics(self, topics: dict[str, str]) -> None:
        """Create publishers for `topics` (topic -> message type) and subscribe to the camera. Call it after warm-up."""
        self.diagnostics = Diagnostics(self, self.get_diagnostic_values, self.get_timeout_reason)
        self.create_timer(1.0, self.diagnostics.publish_report, clock=self.steady_clock)
        overrides = QoSOverridingOptions.with_default_policies()
        self._output_publishers: dict[str, Any] = {
            topic: self.create_publisher(
                import_message_class(message_type), resolve_topic(self, topic), 2, qos_overriding_options=overrides
            )
            for topic, message_type in topics.items()
        }
        self._camera_info: Message | None = None
        self.subscribe("camera_info", {"camera_info": CAMERA_INFO}, self._on_camera_info, FRAME_QUEUE_DEPTH)
        self._right_info: Message | None = None
        self.subscribe(RIGHT_INFO_TOPIC, {RIGHT_INFO_TOPIC: CAMERA_INFO}, self._on_right_info, FRAME_QUEUE_DEPTH)
        self._subscribe_to_images(self.settings)

    def apply_settings(self, settings: SettingsType) -> None:
        if (settings.compressed, settings.receive_buffer) != (self.settings.compressed, self.settings.receive_buffer):
            self._subscribe_to_images(settings)

    def _subscribe_to_images(self, settings: SettingsType) -> None:
        self._set_image_topics({"image/compressed": COMPRESSED} if settings.compressed else {"image": IMAGE})
        self._buffer_bytes = enlarge_receive_buffers(round(settings.receive_buffer * 2**20))

    def _set_image_topics(self, topic_types: dict[str, str]) -> None:
        self.subscribe("image", topic_types, self._receive_image, FRAME_QUEUE_DEPTH)
        self._loss_monitor = FrameLossMonitor()

    def _on_lost_images(self, lost_fraction: float) -> None:
        """Report `lost_fraction`, and switch to a fallback topic for as long as that has a publisher."""
        topic = self.inputs["image"].topic
        if topic == resolve_topic(self, "depth/input"):  # By design, it has only the frames with depth.
            return
        warning = f"{lost_fraction:.0%} of the images on {topic} are lost, though their camera_info arrives"
        if self._buffer_bytes < (requested_bytes := round(self.settings.receive_buffer * 2**20)):
            warning += f"; the kernel limits the UDP receive buffer to {self._buffer_bytes // 1024} kB"
            warning += f": run sudo sysctl -w net.core.rmem_max={requested_bytes}"
        fallbacks = {
            name: message_type
            for name, message_type in self.fallback_image_topics.items()
            if self.count_publishers(resolve_topic(self, name))
        }
        if fallbacks and topic == resolve_topic(self, "image"):
            self._set_image_topics(fallbacks | {"image": IMAGE})
            self.get_logger().warning(f"{warning}. Using {self.inputs['image'].topic} instead")
        else:
            self.diagnostics.set_warning("lost images", warning)

    def _receive_image(self, message: Message) -> None:
        self._loss_monitor.add_image(get_stamp_ns(message))
        if self.diagnostics.is_idle:
            self.diagnostics.record_ignored()
        else:
            self.diagnostics.record_received(get_stamp_s(message))
            self.on_image(message)

    def process_pending(self) -> float:
        """Process the next frame, or idle while there is no subscriber. Only this method changes the idle state."""
        if (is_idle := not self._has_any_subscriber) != self.diagnostics.is_idle:
            self.diagnostics.is_idle = is_idle
            self.on_idle_changed(is_idle)
        return IDLE_WAIT_S if is_idle else self.process_next_frame()

    def process_next_frame(self) -> float:
        """Implement `process_pending` for a node that is not idle."""
        raise NotImplementedError

    def on_idle_changed(self, is_idle: bool) -> None:
        """Called when the node enters or leaves the idle state."""

    def on_image(self, message: Message) -> None:
        raise NotImplementedError

    def _on_camera_info(self, message: Message) -> None:
        self._camera_info = message
        lost_fraction = self._loss_monitor.add_camera_info(get_stamp_ns(message))
        if lost_fraction and self.inputs["image"].has_publisher:
            self._on_lost_images(lost_fraction)

    def _on_right_info(self, message: Message) -> None:
        self._right_info = message

    def decode_frame(self, image: Message) -> CameraFrame:
        """Decode `image` and attach its intrinsics. Warns of a missing calibration or an invalid exposure."""
        views = calibrate_views(decode_image(image), self._camera_info, self._right_info, self.settings.rectified)
        self._report_calibration_warnings(views)
        frame = CameraFrame.from_image(views.rgb, views.camera, get_stamp_s(image), self.settings, right=views.right)
        if frame.scene_mask.invalid_exposure:
            self.diagnostics.set_warning(
                "exposure", f"the image is {frame.scene_mask.invalid_exposure}: {self.invalid_exposure_message}"
            )
        return frame

    def attach_right_image(self, frame: CameraFrame, right_rgb: Array) -> CameraFrame:
        """Return `frame` with the right image, or unchanged with a warning if there is no stereo calibration."""
        if not frame.is_calibrated:
            return frame
        left = CalibratedViews(frame.rgb, frame.camera, None, {})
        views = add_right_view(left, right_rgb, self._camera_info, self._right_info, self.settings.rectified)
        self._report_calibration_warnings(views)
        return (
            replace(frame, right=RightView(right_rgb, views.camera))
            if isinstance(views.camera, StereoCamera)
            else frame
        )

    def _report_calibration_warnings(self, views: CalibratedViews) -> None:
        if views.camera is None:
            reason = views.warnings.get("camera_info") or f"no camera_info on {self.inputs['camera_info'].topic}"
            self.diagnostics.set_warning(
                "camera_info", f"{reason}: assuming a field of view of {self.settings.field_of_view:g} degrees"
            )
        elif warning := views.warnings.get(RIGHT_INFO_TOPIC):
            self.diagnostics.set_warning(RIGHT_INFO_TOPIC, warning)

    @property
    def _has_any_subscriber(self) -> bool:
        """Whether any output has a subscriber. /diagnostics counts, because it reports the scale and the water."""
        publishers = *self._output_publishers.values(), self.diagnostics.publisher
        return any(publisher.get_subscription_count() for publisher in publishers)

    def has_subscriber(self, topic: str) -> bool:
        return bool(self._output_publishers[topic].get_subscription_count())

    def publish(self, outputs: Outputs) -> None:
        for topic, make_fields in outputs.items():
            if self.has_subscriber(topic):
                publisher = self._output_publishers[topic]
                publisher.publish(to_message(publisher.msg_type, make_fields()))

    @contextmanager
    def skip_invalid_frame(self, topic: str) -> Iterator[None]:
        try:
            yield
        except (InputError, cv2.error) as error:
            self.report_skipped_message(topic, error)

    def report_skipped_message(self, topic: str, error: Exception) -> None:
        super().report_skipped_message(topic, error)
        self.diagnostics.set_warning(f"skipped {topic}", f"skipping messages on {topic}: {error}")

    def get_diagnostic_values(self) -> dict[str, object]:
        """Return the key-value pairs of the last frame for /diagnostics."""
        raise NotImplementedError

    def get_timeout_reason(self) -> str:
        """Return the most likely reason that the node has published no output for MESSAGE_TIMEOUT_S."""
        if time.monotonic() - self.diagnostics.last_received_time > MESSAGE_TIMEOUT_S:
            return self.inputs["image"].get_timeout_reason()
        return "images arrive, but none can be processed"
