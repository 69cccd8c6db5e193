"""Reading complete or truncated ROS 1 and ROS 2 bags."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rosbags.highlevel import AnyReader

from ...common.errors import InputError
from ...common.yaml_file import check_aliases
from ...messages.header import Message
from ..images import FOOTAGE_SUFFIXES, list_files
from ..result_directory import is_result
from .definitions import get_legacy_typestore
from .scan import BAG_SUFFIXES, BagScanner
from .split import group_split_files


class Topic(NamedTuple):
    type: str
    message_count: int


def list_storage_files(directory: Path) -> list[Path]:
    return list_files(directory, (*BAG_SUFFIXES, ".zstd"))


def is_bag(path: Path) -> bool:
    """Return whether `path` is a bag file, or a directory that contains one recording and nothing else."""
    if not path.is_dir():
        return path.suffix.lower() in BAG_SUFFIXES
    storage_files = list_storage_files(path)
    if not storage_files or (path / "metadata.yaml").is_file():
        return bool(storage_files)
    is_single_recording = (
        len({re.sub(r"_\d+\..*", "", file.name) for file in storage_files}) == 1
        or len(group_split_files(storage_files)) == 1
    )
    other_contents = list_files(path, FOOTAGE_SUFFIXES) or [
        child for child in path.iterdir() if child.is_dir() and child.name[0] != "." and not is_result(child)
    ]
    return is_single_recording and not other_contents


class Bag:
    """A bag that is read through its index or, if the index is unusable, by scanning its files sequentially."""

    def __init__(self, path: Path, later_parts: Sequence[Path] = ()) -> None:
        """`later_parts` are the remaining files of a split ROS 1 bag whose first file is `path`."""
        self.path = path
        self.files = list_files(path, (*BAG_SUFFIXES, ".zstd", ".yaml")) if path.is_dir() else [path, *later_parts]
        self._storage_files = [file for file in self.files if file.suffix.lower() in BAG_SUFFIXES]
        self.topics: dict[str, Topic] = {}
        self._scanner: BagScanner | None = None
        try:
            self._reader = self._open_indexed_reader()
            topic_counts = [
                (connection.topic, connection.msgtype, connection.msgcount) for connection in self._reader.connections
            ]
            self.duration_s = self._reader.duration / 1e9
        except Exception as error:  # Each storage library raises its own types for a corrupt file.
            self._scanner = BagScanner(self._storage_files)
            counts: Counter[tuple[str, str]] = Counter()
            first_ns = None
            self.duration_s = 0.0
            with suppress(InputError):
                for record in self._scanner.read_records():
                    counts[record.topic, record.type] += 1
                    first_ns = first_ns or record.time_ns
                    self.duration_s = (record.time_ns - first_ns) / 1e9
            if not counts:
                raise InputError(f"{path} is not a readable bag: {error}") from error
            topic_counts = [(*key, count) for key, count in counts.items()]
        for topic, message_type, count in topic_counts:
            self.topics[topic] = Topic(
                message_type, count + self.topics.get(topic, Topic(message_type, 0)).message_count
            )

    @property
    def mavlink_file(self) -> Path | None:
        """The bag's file, if it is from BlueOS's recorder and contains MAVLink."""
        has_mavlink = any(topic.startswith(("mavlink/", "mavlink_raw/")) for topic in self.topics)
        return self._storage_files[0] if has_mavlink and self._storage_files[0].suffix.lower() == ".mcap" else None

    def _open_indexed_reader(self) -> AnyReader:
        if (metadata_path := self.path / "metadata.yaml").is_file():
            check_aliases(metadata_path.read_text("utf-8"))
        # rosbags treats any name ending in .bag as ROS 1, and needs metadata.yaml to read a directory.
        paths = [self.path] if metadata_path.is_file() and self.path.suffix != ".bag" else self._storage_files
        reader = AnyReader(paths, default_typestore=get_legacy_typestore())
        reader.open()
        return reader

    def read_messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Message]]:
        """Yield (topic, recording time in ns, message) for each message on `topics`.

        Raises InputError on reaching corrupt data, after yielding the messages before it.
        """
        read_source = self._scanner.read_messages if self._scanner else self._read_indexed_messages
        read_count = 0
        try:
            for topic, time_ns, message in read_source(topics):
                read_count += 1
                yield topic, time_ns, message
        except Exception as error:
            raise InputError(f"{self.path} is corrupt or truncated after {read_count} messages: {error}") from error
        if read_count < (expected_count := sum(self.topics[topic].message_count for topic in topics)):
            raise InputError(
                f"{self.path} lists {expected_count} messages on the selected topics, but {read_count} could be read"
            )

    def _read_indexed_messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Message]]:
        connections = [connection for connection in self._reader.connections if connection.topic in topics]
        for connection, time_ns, data in self._reader.messages(connections):
            if connection.msgtype in self._reader.typestore.types:
                yield connection.topic, time_ns, self._reader.deserialize(data, connection.msgtype)
            else:  # The recorder had definitions for other topics, but not for this one.
                yield connection.topic, time_ns, get_legacy_typestore().deserialize_cdr(data, connection.msgtype)

    def read_first_message(self, topic: str) -> Message:
        return next(self.read_messages([topic]))[2]

    def close(self) -> None:
        if self._scanner is None:
            self._reader.close()
