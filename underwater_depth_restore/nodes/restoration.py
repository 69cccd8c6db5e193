"""The restoration node. Inputs: an image and registered depth from any source. Output: the colour-restored image."""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..common.options import build_config
from ..geometry.camera import Camera
from ..inputs.mask import check_mask
from ..inputs.validation import validate_depth
from ..messages.backlog import FRAME_QUEUE_DEPTH
from ..messages.camera_info import decode_camera
from ..messages.header import Message, copy_header, get_stamp_ns, get_stamp_s
from ..messages.images import decode_depth
from ..messages.obstacles import decode_standoff
from ..messages.outputs import (
    CAMERA_INFO,
    COMPRESSED,
    IMAGE,
    OVERLAY_TOPIC,
    RESTORED_TOPICS,
    STANDOFF_TOPIC,
    STANDOFF_TOPICS,
    make_restored_outputs,
)
from ..messages.pairing import LiveStampMatcher, MatchedMessages
from ..overlay import draw_overlay
from ..settings import RestorationSettings
from ..water.jerlov import find_nearest_type
from ..water.model import Water
from ..water.water_file import write_water
from .base import IDLE_WAIT_S, run_node
from .camera_node import WARM_UP_FRAME_COUNT, CameraNode, make_warm_up_frame
from .diagnostics import MESSAGE_TIMEOUT_S
from .settings import RestorationNodeSettings

if TYPE_CHECKING:
    from ..restoration.restorer import Restorer

STANDOFF_QUEUE_DEPTH = 10


class RestorationNode(CameraNode[RestorationNodeSettings]):
    invalid_exposure_message = "there is nothing to restore"
    # depth/input has the frames that the depth node processed, so both nodes use the same ones.
    fallback_image_topics: ClassVar[dict[str, str]] = {"image/compressed": COMPRESSED, "depth/input": IMAGE}

    def __init__(self) -> None:
        super().__init__("restoration_node", RestorationNodeSettings)
        if self.settings.save_water:
            raise InputError(
                f"save_water is {self.settings.save_water!r} at startup; set it at run time, after the water is fitted"
            )
        self._restorer = self._create_restorer(self.settings)
        self._matcher = LiveStampMatcher()
        self._water: Water | None = None
        self._last_depth_time = 0.0
        # The water fit needs only a few thousand sigma samples, which depth/sigma/coarse provides.
        sigma_topics = {"depth/sigma/coarse": IMAGE, "depth/sigma": IMAGE}
        self.subscribe("depth/sigma", sigma_topics, partial(self._matcher.add_message, "sigma"), FRAME_QUEUE_DEPTH)
        self._subscribe_to_depth(self.settings.compressed_depth)
        self._depth_info: Message | None = None
        self.subscribe("depth/camera_info", {"depth/camera_info": CAMERA_INFO}, self._on_depth_info, 1)
        self._standoff_messages: deque[Message] = deque(maxlen=STANDOFF_QUEUE_DEPTH)
        self.subscribe(STANDOFF_TOPIC, STANDOFF_TOPICS, self._standoff_messages.append, STANDOFF_QUEUE_DEPTH)
        self.connect_topics(RESTORED_TOPICS)

    @staticmethod
    def _create_restorer(settings: RestorationNodeSettings) -> Restorer:
        """Return a warmed-up restorer, so that loading and JIT compilation delay no real frame."""
        from ..restoration.restorer import Restorer  # Imported late, so DDS discovery runs while Numba loads.

        restorer = Restorer(settings)
        for stamp in range(WARM_UP_FRAME_COUNT):
            frame = make_warm_up_frame(stamp)
            depth_map = np.ones(frame.size[::-1], np.float32)
            depth_map[: len(depth_map) // 4] = np.inf
            restorer.fit(frame, depth_map, depth_map)
            restorer.restore(frame, depth_map)
        restorer.reset()
        return restorer

    def _subscribe_to_depth(self, compressed: bool) -> None:
        topic_types = [("depth/image", IMAGE), ("depth/image/compressedDepth", COMPRESSED)]
        preferred_types = dict(reversed(topic_types) if compressed else topic_types)
        self.subscribe("depth/image", preferred_types, self._on_depth, FRAME_QUEUE_DEPTH)

    def apply_settings(self, settings: RestorationNodeSettings) -> None:
        check_mask(settings.mask)
        # Changing only `strength` preserves the water and lamp estimates.
        new_config, old_config = (
            build_config(RestorationSettings, vars(config) | {"strength": 1}) for config in (settings, self.settings)
        )
        restorer = self._restorer if new_config == old_config else self._create_restorer(settings)
        if settings.save_water and settings.save_water != self.settings.save_water:
            if self._water is None:
                raise InputError("save_water: no water to save until images arrive and an output has a subscriber")
            if (path := Path(settings.save_water).expanduser()).exists():
                raise InputError(f"save_water: {path} already exists; choose another path")
            write_water(path, self._water)
        self._restorer = restorer
        restorer.settings = settings
        if settings.compressed_depth != self.settings.compressed_depth:
            self._subscribe_to_depth(settings.compressed_depth)
            self.inputs["depth/image"].set_paused(self.diagnostics.is_idle)
        super().apply_settings(settings)

    def on_image(self, message: Message) -> None:
        self._matcher.add_message("image", message)

    def _on_depth(self, message: Message) -> None:
        self._last_depth_time = time.monotonic()
        self._matcher.add_message("depth", message)

    def _on_depth_info(self, message: Message) -> None:
        self._depth_info = message

    def on_idle_changed(self, is_idle: bool) -> None:
        for name in ("depth/sigma", "depth/image", "depth/camera_info"):
            self.inputs[name].set_paused(is_idle)  # So that the depth node can idle too.
        self._water = None

    def process_pending(self) -> float:
        self.inputs[STANDOFF_TOPIC].set_paused(not self.has_subscriber(OVERLAY_TOPIC))
        return super().process_pending()

    def process_next_frame(self) -> float:
        match = self._matcher.pop_next_match(self.settings.stamp_tolerance, self.inputs["depth/sigma"].has_publisher)
        if match is None:
            return IDLE_WAIT_S
        with self.skip_invalid_frame("image or depth/image"):
            self._process_match(match)
        return 0.0

    def _process_match(self, match: MatchedMessages) -> None:
        frame = self.decode_frame(match.image)
        depth_map = frame.scene_mask.invalidate_occluded(validate_depth(decode_depth(match.depth), frame.size))
        sigma = np.zeros((1, 1), np.float32) if match.sigma is None else decode_depth(match.sigma)
        self._water = self._restorer.fit(frame, depth_map, sigma)
        restore = partial(self._restorer.restore, frame, depth_map)
        camera = frame.camera
        # Use the depth node's estimated intrinsics, so that depth and image are rectified identically.
        if self._depth_info and not frame.is_calibrated:
            with suppress(InputError):
                camera = decode_camera(self._depth_info, frame.size)
        draw = partial(self._draw_overlay, get_stamp_ns(match.depth), depth_map, sigma, camera)
        self.publish(make_restored_outputs(copy_header(match.image), restore, draw, camera, self.settings.jpeg_quality))
        self.diagnostics.record_processed(get_stamp_s(match.image))

    def _draw_overlay(self, stamp_ns: int, depth_map: Array, sigma: Array, camera: Camera, restored: Array) -> Array:
        """`stamp_ns` is the depth's. A stand-off from another frame is never drawn."""
        self.inputs[STANDOFF_TOPIC].take_pending_messages()
        messages = [message for message in self._standoff_messages if get_stamp_ns(message) == stamp_ns]
        return draw_overlay(restored, depth_map, sigma, camera, decode_standoff(messages[-1]) if messages else None)

    def get_diagnostic_values(self) -> dict[str, object]:
        if (water := self._water) is None:
            return {}

        def format_rgb(values: Array) -> str:
            return "{:.3f} {:.3f} {:.3f}".format(*values)

        metric_values = {
            "water_type": find_nearest_type(water.attenuation),
            "visibility_m": f"{water.visibility:.1f}",
            "attenuation": format_rgb(water.attenuation),
            "backscatter": format_rgb(water.backscatter),
        }
        if not water.metric:
            water_type = self.settings.water_type
            metric_values = dict.fromkeys(metric_values, "unknown") | (
                {} if water_type == "auto" else {"water_type": water_type}
            )
        return {**metric_values, "veiling_light": format_rgb(water.veiling_light), "lamp_share": f"{water.lamp:.2f}"}

    def get_timeout_reason(self) -> str:
        now = time.monotonic()
        if now - self.diagnostics.last_received_time > MESSAGE_TIMEOUT_S:
            return super().get_timeout_reason()
        if now - self._last_depth_time > MESSAGE_TIMEOUT_S:
            return self.inputs["depth/image"].get_timeout_reason()
        return self._matcher.describe_missing_match(self.settings.stamp_tolerance) or super().get_timeout_reason()


def main() -> int:
    return run_node(RestorationNode)


if __name__ == "__main__":
    raise SystemExit(main())
