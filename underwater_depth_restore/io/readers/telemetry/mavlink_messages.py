"""Decoding MAVLink messages from a .tlog file, or from the MCAP files of BlueOS's recorder."""

import json
import mmap
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pymavlink.dialects.v20 import ardupilotmega as dialect

from ....common.errors import InputError
from ...bags.scan import BagScanner

STAMP_BYTES = 8  # Big-endian microseconds since the Unix epoch, before each packet of a .tlog.
# A stamp before the year 2100, a MAVLink 1 or 2 marker, and two more bytes of the header.
RECORD_START = re.compile(rb"\x00[\x00-\x0e].{6}[\xfd\xfe]..", re.DOTALL)
CHECKSUM_BYTES = 2
RAW_TOPIC = "mavlink_raw/out"
JSON_TOPIC = re.compile(r"mavlink/(\d+)/(\d+)/(\w+)")


class MavlinkMessage(NamedTuple):
    arrival_s: float  # On the recorder's clock.
    sender: tuple[int, int]  # The system and component IDs.
    name: str
    fields: dict[str, Any]


class _PacketDecoder:
    def __init__(self, names: Collection[str]) -> None:
        self._parser = dialect.MAVLink(None)
        self._message_ids = {number for number, message in dialect.mavlink_map.items() if message.msgname in names}

    def decode_packet(self, packet: bytes, arrival_s: float) -> Iterator[MavlinkMessage]:
        """Yield the message in `packet`, unless it has another type or a wrong checksum."""
        is_version_1 = packet[:1] == bytes([dialect.PROTOCOL_MARKER_V1])
        if int.from_bytes(packet[5:6] if is_version_1 else packet[7:10], "little") not in self._message_ids:
            return
        with suppress(dialect.MAVError):
            message = self._parser.decode(bytearray(packet))
            sender = message.get_srcSystem(), message.get_srcComponent()
            yield MavlinkMessage(arrival_s, sender, message.get_type(), message.to_dict())


def read_tlog_messages(path: Path, names: Collection[str]) -> Iterator[MavlinkMessage]:
    """Yield the messages of the types `names`. After corrupt data, resume at the next packet.

    The packets are split here, because pymavlink's own reader decodes every type, which takes several times as long.
    """
    if not path.stat().st_size:
        return
    decoder = _PacketDecoder(names)
    end = 0
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        while record_start := RECORD_START.search(data, end):
            start = record_start.start() + STAMP_BYTES
            end = start + _get_packet_length(data[start : start + 3])
            arrival_s = int.from_bytes(data[start - STAMP_BYTES : start], "big") / 1e6
            yield from decoder.decode_packet(data[start:end], arrival_s)


def _get_packet_length(header: bytes) -> int:
    marker, payload_length, flags = header
    if marker == dialect.PROTOCOL_MARKER_V1:
        return int(dialect.HEADER_LEN_V1 + payload_length + CHECKSUM_BYTES)
    signature_length = dialect.MAVLINK_SIGNATURE_BLOCK_LEN if flags & dialect.MAVLINK_IFLAG_SIGNED else 0
    return int(dialect.HEADER_LEN_V2 + payload_length + CHECKSUM_BYTES + signature_length)


def read_mcap_messages(path: Path, names: Collection[str]) -> Iterator[MavlinkMessage]:
    """Yield the messages of the types `names`, up to the end or to corrupt data.

    BlueOS records them as packets, as JSON, or as both. The first encoding that gives a message is used.
    """
    decoder = _PacketDecoder(names)
    uses_packets = None
    records = BagScanner([path]).read_records()
    with suppress(InputError):
        for record in records:
            is_packet = record.topic == RAW_TOPIC
            if uses_packets not in (None, is_packet):
                continue
            arrival_s = record.time_ns / 1e9
            for message in (
                decoder.decode_packet(record.data, arrival_s)
                if is_packet
                else _decode_json(record.topic, record.data, arrival_s, names)
            ):
                uses_packets = is_packet
                yield message


def _decode_json(topic: str, data: bytes, arrival_s: float, names: Collection[str]) -> Iterator[MavlinkMessage]:
    if (parts := JSON_TOPIC.fullmatch(topic)) and parts[3] in names:
        with suppress(ValueError, TypeError, KeyError):
            yield MavlinkMessage(arrival_s, (int(parts[1]), int(parts[2])), parts[3], dict(json.loads(data)["message"]))
