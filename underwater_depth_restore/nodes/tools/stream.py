"""A camera driver for an RTP, RTSP or MPEG-TS stream. Its images are stamped on the ROS clock."""

import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensor_msgs.msg import CameraInfo, Image

from ...common.arrays import get_image_size
from ...common.errors import InputError, require_extra
from ...common.options import ValidatedConfig, option
from ...geometry.calibration_file import read_calibration
from ...io.streams import format_source, parse_stream_url
from ...messages.camera_info import RIGHT_INFO_TOPIC, encode_calibration
from ...messages.header import make_header
from ...messages.images import encode_image
from ..base import IDLE_WAIT_S, SettingsNode, run_node
from ..ros import to_message

QUEUE_DEPTH = 2


@dataclass(frozen=True)
class StreamSettings(ValidatedConfig):
    stream: str = option("", "An rtsp:// URL, or udp://ADDRESS:PORT to listen for H.264 in RTP or for MPEG-TS.")
    camera: str = option("", "A calibration file, to publish as stream/camera_info.")
    frame_id: str = option("camera", "The images' optical frame.")
    stream_delay: float = option(0.0, "The known delay from exposure to reception, in seconds.", 0, 10)


class StreamNode(SettingsNode[StreamSettings]):
    """A thread decodes every frame. The main thread converts and publishes only the newest."""

    def __init__(self) -> None:
        super().__init__("stream_node", StreamSettings)
        self._url = parse_stream_url(self.settings.stream)
        camera_path = self.settings.camera
        self._calibration = read_calibration(Path(camera_path).expanduser()) if camera_path else None
        with require_extra("offline", "receiving a stream"):
            from ...io.video.decoding import FrameConverter
            from ...io.video.live import receive_frames
        self._converter = FrameConverter()
        self._image_publisher = self.create_publisher(Image, "stream/image", QUEUE_DEPTH)
        self._info_publishers: dict[str, Any] = {}  # By the depth node's topic.
        if self._calibration:
            self._info_publishers["camera_info"] = self.create_publisher(CameraInfo, "stream/camera_info", QUEUE_DEPTH)
        if self._calibration and self._calibration.right:
            self._info_publishers[RIGHT_INFO_TOPIC] = self.create_publisher(CameraInfo, RIGHT_INFO_TOPIC, QUEUE_DEPTH)
        self._status = ""
        self._newest_item: deque[Any] = deque(maxlen=1)  # A LiveFrame, or an exception.
        self._wake_condition = self.create_guard_condition(lambda: None)
        self._stop_event = threading.Event()
        self._stop_lock = threading.Lock()  # Prevents a trigger of `_wake_condition` after `close`.
        clock = self.get_clock()
        self._items = receive_frames(self._url, lambda: clock.now().nanoseconds / 1e9, self._stop_event)
        self.get_logger().info(f"waiting for {format_source(self._url)}")
        threading.Thread(target=self._receive_items, daemon=True).start()  # Not joined: FFmpeg may block for seconds.

    def _receive_items(self) -> None:
        try:
            for item in self._items:
                self._newest_item.append(item)
                with self._stop_lock:
                    if not self._stop_event.is_set():
                        self._wake_condition.trigger()
        except Exception as error:
            self._newest_item.append(error)

    def process_pending(self) -> float:
        if not self._newest_item:
            return IDLE_WAIT_S
        item = self._newest_item.pop()
        if isinstance(item, InputError):
            if self._update_status(str(item)):
                self.get_logger().warning(f"{item}; retrying")
        elif isinstance(item, Exception):
            raise item
        else:
            self._publish_frame(item.stamp, item.video_frame)
        return 0.0

    def _update_status(self, status: str) -> bool:
        """Return whether `status` differs from the previous one."""
        has_changed = status != self._status
        self._status = status
        return has_changed

    def _publish_frame(self, stamp: float, video_frame: Any) -> None:
        rgb = self._converter.to_rgb(video_frame)
        size = get_image_size(rgb)
        if self._update_status(f"receiving {size[0]}x{size[1]} video from {format_source(self._url)}"):
            self.get_logger().info(self._status)
        header = make_header(max(round((stamp - self.settings.stream_delay) * 1e9), 0), self.settings.frame_id)
        if self._calibration:
            for topic, fields in encode_calibration(header, self._calibration, size).items():
                self._info_publishers[topic].publish(to_message(CameraInfo, fields))
        self._image_publisher.publish(to_message(Image, encode_image(header, rgb)))

    def close(self) -> None:
        with self._stop_lock:
            self._stop_event.set()


def main() -> int:
    return run_node(StreamNode)


if __name__ == "__main__":
    raise SystemExit(main())
