"""Converting a recording to the messages that the nodes subscribe to."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from ...geometry.transforms import to_quaternion
from ...messages.camera_info import RIGHT_INFO_TOPIC, encode_calibration, encode_camera
from ...messages.header import Fields, copy_header, make_header
from ...messages.images import decode_depth, decode_image, encode_image, is_compressed
from ...messages.outputs import CAMERA_INFO, IMAGE, TRUTH_TOPIC
from ...messages.poses import is_world_frame
from ...sensors.sources.right_image import RightImage
from ...sensors.table import INPUT_MESSAGE_TYPES
from ..bags.reader import Bag, is_bag
from ..bags.topics import choose_topics
from ..bags.video_topics import decode_video_messages
from ..recording import SourceSettings
from ..streams import Source
from ..telemetry import REPLACED_TOPICS, SOURCE_NAME, TelemetryTrack
from .sources import open_recording

PLAYBACK_TOPICS = {
    "image": IMAGE,
    "camera_info": CAMERA_INFO,
    RIGHT_INFO_TOPIC: CAMERA_INFO,
    TRUTH_TOPIC: IMAGE,
    **INPUT_MESSAGE_TYPES,
}
TELEMETRY_TOPICS = ("imu", "height")


class Record(NamedTuple):
    topic: str
    time_ns: int
    fields: Fields


def message_to_fields(value: Any) -> Any:
    """Convert a rosbags or rclpy message to nested dictionaries."""
    if is_dataclass(value):
        return {part.name: message_to_fields(getattr(value, part.name)) for part in fields(value)}
    if isinstance(value, SimpleNamespace):
        return {name: message_to_fields(part) for name, part in vars(value).items()}
    if hasattr(value, "get_fields_and_field_types"):
        return {  # rclpy stores an octet as bytes.
            name: ord(getattr(value, name)) if field_type == "octet" else message_to_fields(getattr(value, name))
            for name, field_type in value.get_fields_and_field_types().items()
        }
    return [message_to_fields(item) for item in value] if isinstance(value, list) else value


def _encode_telemetry(telemetry: TelemetryTrack, image: Record) -> Iterator[Record]:
    """Yield the readings for `image`. The attitude is that of the image's own frame, so the nodes need no mount."""
    header = image.fields["header"]
    stamp = header["stamp"]["sec"] + header["stamp"]["nanosec"] / 1e9
    for reading in telemetry.pop_measurements(stamp).vehicle_depths:
        pose = {"pose": {"position": {"z": -reading.depth_m}}}
        yield Record("height", image.time_ns, {"header": make_header(round(reading.stamp * 1e9), ""), "pose": pose})
    if (world_from_camera := telemetry.get_rotation(stamp)) is not None:
        orientation = dict(zip("xyzw", to_quaternion(world_from_camera).tolist(), strict=True))
        yield Record("imu", image.time_ns, {"header": header, "orientation": orientation})


class Playback:
    def __init__(self, path: Source, source: SourceSettings) -> None:
        self._path = path
        source = replace(source, rate=source.rate or 10.0)
        self._source = replace(source, telemetry="none", telemetry_offset="")
        self._calibration = source.read_calibration()
        self._bag = Bag(path) if isinstance(path, Path) and path.exists() and is_bag(path) else None
        self._bag_topics = choose_topics(self._bag, source, scoring=True) if self._bag else {}
        self.is_live = isinstance(path, str)
        self._telemetry = None
        self.telemetry_notes: list[str] = []
        if source.telemetry_path or (self._bag.mavlink_file if self._bag else not self.is_live):
            with closing(open_recording(path, source)) as recording:  # An invalid path fails before the nodes start.
                self._telemetry = recording.telemetry
                notes = recording.warnings
            self.telemetry_notes = [f"{name}: {notes[name]}" for name in notes if name.startswith(SOURCE_NAME)]
        if self._telemetry:
            self._bag_topics = {role: name for role, name in self._bag_topics.items() if role not in REPLACED_TOPICS}
        telemetry_topics = TELEMETRY_TOPICS if self._telemetry else ()
        stereo_topics = (RIGHT_INFO_TOPIC, RightImage.topic) if self._calibration and self._calibration.right else ()
        self.topics = {
            topic: message_type
            for topic, message_type in PLAYBACK_TOPICS.items()
            if topic in ("image", "camera_info", *stereo_topics, *telemetry_topics, *self._bag_topics)
        }

    def read_records(self) -> Iterator[Record]:
        """Yield the messages under the nodes' topic names, with all images decoded."""
        for record in self._read_bag_records(self._bag) if self._bag else self._read_file_records():
            if record.topic == "image" and self._telemetry:
                yield from _encode_telemetry(self._telemetry, record)
            if record.topic == "image" and (calibration := self._calibration):
                size = record.fields["width"], record.fields["height"]
                for topic, camera_info in encode_calibration(record.fields["header"], calibration, size).items():
                    yield Record(topic, record.time_ns, camera_info)
            yield record

    def _read_bag_records(self, bag: Bag) -> Iterator[Record]:
        roles = {topic: role for role, topic in self._bag_topics.items() if role in PLAYBACK_TOPICS}
        for topic, time_ns, message in decode_video_messages(bag.read_messages(roles), self._bag_topics["image"], {}):
            if is_compressed(message):
                decode = decode_image if roles[topic] in ("image", RightImage.topic) else decode_depth
                yield Record(roles[topic], time_ns, encode_image(copy_header(message), decode(message)))
            elif roles[topic] == "/tf":  # An earlier run's world frame would conflict with the depth node's.
                transforms = [link for link in message.transforms if not is_world_frame(link.child_frame_id)]
                yield Record("/tf", time_ns, {"transforms": message_to_fields(transforms)})
            else:
                yield Record(roles[topic], time_ns, message_to_fields(message))

    def _read_file_records(self) -> Iterator[Record]:
        with closing(open_recording(self._path, self._source)) as recording:
            for frame in recording.read_frames():
                time_ns = round((frame.stamp or 0) * 1e9)
                if frame.camera and not self._calibration:
                    yield Record("camera_info", time_ns, encode_camera(frame.header, frame.camera))
                if frame.right is not None:
                    yield Record(RightImage.topic, time_ns, encode_image(frame.header, frame.right))
                yield Record("image", time_ns, encode_image(frame.header, frame.rgb))
