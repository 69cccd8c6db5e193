"""A node that plays a bag, a video, an image directory or a stream onto the input topics, and publishes /clock."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile

from ...common.errors import InputError
from ...common.options import option
from ...io.readers.playback import Playback, Record
from ...io.recording import SourceSettings
from ...io.streams import parse_source
from ...messages.header import Message, make_time_fields
from ...messages.outputs import CAMERA_INFO
from ..base import SettingsNode, run_node
from ..ros import import_message_class, to_message

START_TIMEOUT_S = 90.0  # Allows for JIT compilation on the nodes' first run.
OUTPUT_TIMEOUT_S = 20.0


@dataclass(frozen=True)
class PlayerSettings(SourceSettings):
    bag: str = option("", "The bag, video, directory, image or stream to play.")
    speed: float = option(1.0, "Playback speed as a multiple of real time.", 0.001, 1000)
    loop: bool = option(False, "Restart playback at the end.")
    every_frame: bool = option(False, "Wait for each restored frame before publishing the next, so none is dropped.")
    subscribers: int = option(2, "Number of image subscribers to wait for before playback starts.", 0, 100)


class Player(SettingsNode[PlayerSettings]):
    def __init__(self) -> None:
        super().__init__("player", PlayerSettings)
        if not self.settings.bag:
            raise InputError("parameter bag is empty; expected the recording to play")
        self._playback = Playback(parse_source(self.settings.bag), self.settings)
        for note in self._playback.telemetry_notes:
            self.get_logger().info(note)
        self._topic_publishers: dict[str, Any] = {}
        for topic, message_type in {**self._playback.topics, "/clock": "rosgraph_msgs/msg/Clock"}.items():
            durability = DurabilityPolicy.TRANSIENT_LOCAL if topic == "/tf_static" else DurabilityPolicy.VOLATILE
            if message_class := import_message_class(message_type):
                self._topic_publishers[topic] = self.create_publisher(
                    message_class,
                    topic,
                    QoSProfile(depth=5 if message_type.endswith("Image") else 100, durability=durability),
                )
            else:
                self.get_logger().warning(f"not playing {topic}: {message_type.split('/')[0]} is not installed")
        self._is_output_pending = False
        self.subscribe("restored/camera_info", {"restored/camera_info": CAMERA_INFO}, self._on_output, 5)
        self._steps = self._play()

    def _on_output(self, _: Message) -> None:
        self._is_output_pending = False

    def process_pending(self) -> float:
        wait_s = next(self._steps, None)
        self.is_finished = wait_s is None
        return wait_s or 0.0

    def _play(self) -> Iterator[float]:
        """Play the recording as a generator that yields the seconds to wait before its next step."""
        deadline = time.monotonic() + START_TIMEOUT_S
        while (
            self._topic_publishers["image"].get_subscription_count() < self.settings.subscribers
            and time.monotonic() < deadline
        ):
            yield 0.1
        yield from _wait_until(time.monotonic() + 1.0)  # For the other topics to be matched.
        while True:
            yield from self._play_once(self._playback.read_records())
            if not self.settings.loop:
                break
        yield from self._wait_for_output(2.0)
        yield from _wait_until(time.monotonic() + 0.5)
        self.get_logger().info("finished")

    def _play_once(self, records: Iterator[Record]) -> Iterator[float]:
        clock_offset_s = math.nan
        clock_ns = -1
        for topic, time_ns, fields in records:
            if topic not in self._topic_publishers:
                continue
            message = to_message(self._topic_publishers[topic].msg_type, fields)
            playback_time_s = time_ns / 1e9 / self.settings.speed
            is_stalled = time.monotonic() > clock_offset_s + playback_time_s + 0.25
            # After a stall, resynchronise instead of catching up. A live stream needs no pacing.
            if is_stalled or math.isnan(clock_offset_s) or self._playback.is_live:
                clock_offset_s = time.monotonic() - playback_time_s
            yield from _wait_until(clock_offset_s + playback_time_s)
            if time_ns - clock_ns >= 10_000_000:
                clock_ns = time_ns
                self._topic_publishers["/clock"].publish(
                    to_message(self._topic_publishers["/clock"].msg_type, {"clock": make_time_fields(time_ns)})
                )
            if topic == "image" and self.settings.every_frame:
                yield from self._wait_for_output(OUTPUT_TIMEOUT_S)
            self._topic_publishers[topic].publish(message)
            if topic == "image":
                self._is_output_pending = True
                yield 0.0

    def _wait_for_output(self, timeout_s: float) -> Iterator[float]:
        deadline = time.monotonic() + timeout_s
        while self._is_output_pending and time.monotonic() < deadline:
            yield 0.1


def _wait_until(deadline: float) -> Iterator[float]:
    while (remaining_s := deadline - time.monotonic()) > 0.001:
        yield min(remaining_s, 0.2)


def main() -> int:
    return run_node(Player)


if __name__ == "__main__":
    raise SystemExit(main())
