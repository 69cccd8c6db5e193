"""Sequential reading of bag files without an index: after a power failure, or in MCAP's ROS 1 profile."""

import bz2
import io
import re
import sqlite3
import struct
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame

from ...common.errors import InputError, require_extra
from ...messages.header import Message
from .definitions import build_typestore

BAG_SUFFIXES = (".bag", ".mcap", ".db3")
ROS1_MAGIC = b"#ROSBAG V2.0\n"
# Record op codes of the ROS 1 bag format.
OP_MESSAGE = b"\x02"
OP_CHUNK = b"\x05"
OP_CONNECTION = b"\x07"


class Record(NamedTuple):
    topic: str
    type: str
    definition: str  # The `.msg` text. Empty if the file stores none.
    is_ros1: bool
    time_ns: int
    data: bytes


class BagScanner:
    def __init__(self, files: list[Path]) -> None:
        self._files = files
        if any(file.suffix.lower() == ".mcap" for file in files):
            with require_extra("offline", f"{files[0]} has no usable index, and reading it"):
                import mcap  # noqa: F401  # Early, so that an ImportError is not reported as corruption.

    def read_records(self) -> Iterator[Record]:
        readers = {".bag": _read_ros1_records, ".mcap": _read_mcap_records, ".db3": _read_sqlite_records}
        for path in self._files:
            try:
                yield from readers[path.suffix.lower()](path)
            except Exception as error:
                raise InputError(
                    f"{path.name} cannot be read to its end ({str(error) or type(error).__name__})"
                ) from error

    def read_messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Message]]:
        typestores = {}
        for record in self.read_records():
            if record.topic not in topics:
                continue
            if record.type not in typestores:
                typestores[record.type] = build_typestore(record.definition, record.type, record.is_ros1)
            store = typestores[record.type]
            decode = store.deserialize_ros1 if record.is_ros1 else store.deserialize_cdr
            yield record.topic, record.time_ns, decode(record.data, record.type)


def _normalise_type_name(name: str) -> str:
    """Return `name` as `package/msg/Type`. ROS 1 writes `package/Type`, and BlueOS writes `package.Type`."""
    return re.sub(r"^(\w+)[./](?:msg[./])?(\w+)$", r"\1/msg/\2", name)


def _read_mcap_records(path: Path) -> Iterator[Record]:
    from mcap.reader import NonSeekingReader  # Imported on use: it is an optional dependency.

    with path.open("rb") as file:
        for schema, channel, message in NonSeekingReader(file).iter_messages(log_time_order=False):
            if not schema:
                yield Record(channel.topic, channel.message_encoding, "", False, message.log_time, message.data)
            else:
                definition = schema.data.decode() if schema.encoding.endswith("msg") else ""
                is_ros = channel.message_encoding in ("cdr", "ros1")
                yield Record(
                    channel.topic,
                    _normalise_type_name(schema.name) if is_ros else f"{schema.name} as {channel.message_encoding}",
                    definition,
                    channel.message_encoding == "ros1",
                    message.log_time,
                    message.data,
                )


def open_database(path: Path) -> sqlite3.Connection:
    """Open the SQLite file `path` read-only, without creating journal or lock files."""
    return sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)


def _read_sqlite_records(path: Path) -> Iterator[Record]:
    with closing(open_database(path)) as database:
        # This writes nothing. It lets SQLite read a file that is shorter than its header states.
        database.execute("PRAGMA writable_schema = ON")
        topics = {topic_id: names for topic_id, *names in database.execute("SELECT id, name, type FROM topics")}
        definitions = {}
        with suppress(sqlite3.OperationalError):  # Humble's bags have no such table.
            query = "SELECT topic_type, encoded_message_definition FROM message_definitions WHERE encoding = 'ros2msg'"
            definitions = dict(database.execute(query))
        for topic_id, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
            topic, message_type = topics[topic_id]
            yield Record(topic, message_type, definitions.get(message_type, ""), False, time_ns, data)


def _read_ros1_records(path: Path) -> Iterator[Record]:
    connections = {}
    with path.open("rb") as file:
        if file.read(len(ROS1_MAGIC)) != ROS1_MAGIC:
            raise ValueError("not a ROS 1 bag")
        for header, data in _read_ros1_raw_records(file):
            if header["op"] == OP_CONNECTION:
                connection_header = _parse_ros1_header(data)
                connections[header["conn"]] = (
                    header["topic"].decode(),
                    _normalise_type_name(connection_header["type"].decode()),
                    connection_header["message_definition"].decode(),
                )
            elif header["op"] == OP_MESSAGE:
                sec, nanosec = struct.unpack("<II", header["time"])
                yield Record(*connections[header["conn"]], True, sec * 10**9 + nanosec, data)
    raise ValueError("its index is missing, so the recording was not closed")


def _read_ros1_raw_records(file: BinaryIO) -> Iterator[tuple[dict[str, bytes], bytes]]:
    """Yield each record's (header, data), including the records inside chunks."""
    while (header_bytes := _read_length_prefixed(file)) is not None:
        header = _parse_ros1_header(header_bytes)
        if header["op"] != OP_CHUNK:
            yield header, _read_length_prefixed(file) or b""
        elif header["compression"] == b"none":
            file.read(4)  # Skip the chunk length, which may be unset. Its records follow uncompressed.
        else:
            decompress = bz2.decompress if header["compression"] == b"bz2" else lz4.frame.decompress
            yield from _read_ros1_raw_records(io.BytesIO(decompress(_read_length_prefixed(file) or b"")))


def _parse_ros1_header(data: bytes) -> dict[str, bytes]:
    stream = io.BytesIO(data)
    return {
        name.decode(): value
        for name, value in (
            field.split(b"=", 1) for field in iter(lambda: _read_length_prefixed(stream), None) if field
        )
    }


def _read_length_prefixed(file: BinaryIO) -> bytes | None:
    """Read a uint32 length and that many bytes. Return None at the end of `file`."""
    if not (prefix := file.read(4)):
        return None
    size = int.from_bytes(prefix, "little")
    if size > 2**30 or len(data := file.read(size)) < size:
        raise ValueError("the file ends inside a record")
    return data
