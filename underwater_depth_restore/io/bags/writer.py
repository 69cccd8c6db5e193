"""Writing rosbag2 in a format version that Humble and all later distributions can play."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.rosbag2.storage_mcap import McapWriter
from rosbags.rosbag2.storage_sqlite3 import Sqlite3Writer

from ...common.errors import InputError
from ...common.files import wrap_write_errors
from ...common.urls import SCHEME, redact_url
from ...messages.header import Fields
from .definitions import get_typestore_with_sensors
from .scan import open_database

STORAGE_BY_SUFFIX = {".mcap": StoragePlugin.MCAP, ".db3": StoragePlugin.SQLITE3}
_INFINITE_DURATION = QosTime(9223372036, 854775807)
LATCHED_QOS = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _INFINITE_DURATION,
    _INFINITE_DURATION,
    QosLiveliness.AUTOMATIC,
    _INFINITE_DURATION,
    False,
)


def to_bag_message(message_type: str, fields: Fields) -> Any:
    """Return a rosbags message of `message_type`. Fields that are missing from `fields` are zero or empty."""
    store = get_typestore_with_sensors()
    return store.types[message_type](
        **{
            field: _convert_value(definition, fields.get(field))
            for field, definition in store.fielddefs[message_type][1]
        }
    )


def _convert_value(definition: Any, value: Any) -> Any:
    node_type, detail = definition
    if node_type == Nodetype.NAME:
        return to_bag_message(detail, value or {})
    if node_type == Nodetype.BASE:
        return value if value is not None else {"string": "", "bool": False}.get(detail[0], 0)
    element = detail[0]
    length = detail[1] if node_type == Nodetype.ARRAY else 0
    if element[0] == Nodetype.NAME:
        return [_convert_value(element, item) for item in value or [{}] * length]
    return np.zeros(length, element[1][0]) if value is None else np.asarray(value, element[1][0])


class _CommittingSqliteWriter(Sqlite3Writer):
    """rosbags' sqlite3 storage, committed after each message so that it is readable if it is never closed."""

    def __init__(self, path: Path, _compression: Any) -> None:
        # rosbags would open it as a URI, where # and ? in a name select another file.
        self.path = path / f"{path.name.encode(errors='replace').decode()}.db3"
        self.conn = sqlite3.connect(self.path)
        # Large pages suit images. The other pragmas are rosbag2's own.
        self.conn.executescript("PRAGMA page_size = 65536; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF")
        self.conn.executescript(self.SQLITE_SCHEMA)
        self.cursor = self.conn.cursor()

    def write(self, connection: Any, timestamp: int, data: bytes | memoryview) -> None:
        super().write(connection, timestamp, data)
        self.conn.commit()


class _Writer(Writer):
    STORAGE_PLUGINS = {StoragePlugin.SQLITE3: _CommittingSqliteWriter, StoragePlugin.MCAP: McapWriter}


class BagWriter:
    """Writes one file if `path` ends in .mcap or .db3, and otherwise a directory with sqlite3 storage."""

    def __init__(self, path: Path, comment: str = "") -> None:
        if SCHEME.search(str(path)):
            raise InputError(f"a bag is written to a path, not to the URL {redact_url(str(path))}")
        if path.exists():
            raise InputError(f"{path} exists already")
        self._path = path
        self._directory = path
        self._connections: dict[str, Any] = {}
        with wrap_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() in STORAGE_BY_SUFFIX:  # rosbags always creates a directory.
                self._directory = Path(tempfile.mkdtemp(prefix=f"{path.name[:100]}.partial-", dir=path.parent)) / "bag"
            storage = STORAGE_BY_SUFFIX.get(path.suffix.lower(), StoragePlugin.SQLITE3)
            self._writer = _Writer(self._directory, version=8, storage_plugin=storage)
            if comment:
                self._writer.set_custom_data("comment", comment)
            self._writer.open()

    def write(self, topic: str, message_type: str, time_ns: int, fields: Fields) -> None:
        topic = "/" + topic.lstrip("/")
        data = get_typestore_with_sensors().serialize_cdr(to_bag_message(message_type, fields), message_type)
        with wrap_write_errors(self._path):
            if topic not in self._connections:
                qos_profiles = [LATCHED_QOS] if topic == "/tf_static" else []
                self._connections[topic] = self._writer.add_connection(
                    topic, message_type, typestore=get_typestore_with_sensors(), offered_qos_profiles=qos_profiles
                )
            self._writer.write(self._connections[topic], time_ns, data)

    def close(self) -> None:
        """Close the bag. If that fails, the data written so far is still at `path`, readable without an index."""
        with wrap_write_errors(self._path):
            try:
                self._writer.close()
            finally:
                with suppress(Exception):
                    self._writer.abort()  # Releases the file after a failure. Otherwise a no-op.
                if self._directory != self._path:
                    next(self._directory.glob(f"*{self._path.suffix.lower()}")).rename(self._path)
                    shutil.rmtree(self._directory.parent)


def has_comment(file: Path, comment: str) -> bool:
    """Return whether `file` is a .mcap or .db3 file that `BagWriter` wrote with `comment`."""
    from mcap.reader import make_reader  # Imported on use: it is an optional dependency.

    try:
        if file.suffix.lower() == ".mcap":
            with file.open("rb") as stream:
                text = next(make_reader(stream).iter_metadata()).metadata["serialized_metadata"]
        else:
            with closing(open_database(file)) as database:
                (text,) = database.execute("SELECT metadata FROM metadata").fetchone()
        return f"comment: {comment}" in text
    except Exception:  # Each storage library raises its own types for foreign or corrupt files.
        return False
