"""A node that records the outputs, the input image and any ground-truth depth to a new bag, for `uwdr evaluate`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ...common.errors import InputError
from ...common.options import ValidatedConfig, option
from ...io.bags.writer import BagWriter
from ...io.readers.playback import message_to_fields
from ...messages.diagnostics import DIAGNOSTICS
from ...messages.header import Message, get_stamp_ns
from ...messages.outputs import CAMERA_INFO, COMPRESSED, IMAGE, RECORDED_TOPICS, TRUTH_TOPIC
from ...messages.poses import get_world_frame
from ...sensors.table import INPUT_MESSAGE_TYPES
from ..base import SettingsNode, run_node
from ..ros import import_message_class

QUEUE_DEPTH = 30
TF_QUEUE_DEPTH = 100


@dataclass(frozen=True)
class RecorderSettings(ValidatedConfig):
    bag: str = option("", "The bag to create: a directory, or a .mcap or .db3 file.")
    compressed: bool = option(False, "Record image/compressed instead of image.")


class Recorder(SettingsNode[RecorderSettings]):
    def __init__(self) -> None:
        super().__init__("recorder", RecorderSettings)
        if not self.settings.bag:
            raise InputError("parameter bag is empty; expected the path of the bag to create")
        self._bag_writer = BagWriter(Path(self.settings.bag).expanduser())
        self._last_time_ns: int | None = None  # The log time of the last frame's message.
        image_topic = {"image/compressed": COMPRESSED} if self.settings.compressed else {"image": IMAGE}
        for topic, message_type in {
            **image_topic,
            "camera_info": CAMERA_INFO,
            TRUTH_TOPIC: IMAGE,
            **RECORDED_TOPICS,
        }.items():
            self.subscribe(topic, {topic: message_type}, partial(self._write_message, topic, message_type), QUEUE_DEPTH)
        self.subscribe("/diagnostics", {"/diagnostics": DIAGNOSTICS}, self._write_diagnostics, QUEUE_DEPTH)
        if import_message_class(INPUT_MESSAGE_TYPES["/tf"]):
            self.subscribe("/tf", {"/tf": INPUT_MESSAGE_TYPES["/tf"]}, self._write_transforms, TF_QUEUE_DEPTH)

    def _get_log_time_ns(self, message: Message) -> int:
        """Return the header stamp, so that a frame's messages are adjacent regardless of their latency."""
        return get_stamp_ns(message) or self.get_clock().now().nanoseconds

    def _write_message(self, topic: str, message_type: str, message: Message) -> None:
        self._last_time_ns = self._get_log_time_ns(message)
        self._bag_writer.write(topic, message_type, self._last_time_ns, message_to_fields(message))

    def _write_diagnostics(self, message: Message) -> None:
        """Log `message` at the last frame's time: its own stamp may come from another clock than the camera's."""
        if self._last_time_ns is not None:
            self._bag_writer.write("/diagnostics", DIAGNOSTICS, self._last_time_ns, message_to_fields(message))

    def _write_transforms(self, message: Message) -> None:
        """Write `message` only if it is the depth node's, which has the transform to the world frame."""
        world_frame = get_world_frame(self.get_namespace())
        if any(link.child_frame_id == world_frame for link in message.transforms):
            time_ns = self._get_log_time_ns(message.transforms[0])
            self._bag_writer.write("/tf", INPUT_MESSAGE_TYPES["/tf"], time_ns, message_to_fields(message))

    def close(self) -> None:
        self._bag_writer.close()


def main() -> int:
    return run_node(Recorder)


if __name__ == "__main__":
    raise SystemExit(main())
