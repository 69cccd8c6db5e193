"""Decoding H.264 and H.265 topics to raw image messages."""

from collections.abc import Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from ...common.errors import InputError, require_extra
from ...messages.header import Message
from ...messages.images import encode_image, get_video_codec

# Besides CompressedImage: Foxglove's, under its ROS name and under BlueOS's, and ffmpeg_image_transport's.
VIDEO_TYPES = (
    "foxglove_msgs/msg/CompressedVideo",
    "foxglove/msg/CompressedVideo",
    "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
)
MAX_PENDING_PACKETS = 64  # Headers are stored for this many packets that the decoder has not output yet.
StampedMessage = tuple[str, int, Message]  # Topic, recording time in ns, message.


def get_message_header(message: Message) -> Any:
    """Return the header of `message`. Foxglove's messages have only `timestamp` and `frame_id`."""
    return getattr(message, "header", None) or SimpleNamespace(stamp=message.timestamp, frame_id=message.frame_id)


def decode_video_messages(
    messages: Iterator[StampedMessage], topic: str, warnings: dict[str, str]
) -> Iterator[StampedMessage]:
    """Yield `messages`, with the video packets on `topic` replaced by raw images.

    Packets that yield no image are counted in `warnings`.
    """
    decoder = None
    time_ns = 0
    for name, time_ns, message in messages:
        if name == topic and (codec := get_video_codec(message)):
            decoder = decoder or _VideoDecoder(codec)
            yield from ((topic, time_ns, image) for image in decoder.decode_packet(message))
        else:
            yield name, time_ns, message
    if decoder is None:
        return
    yield from ((topic, time_ns, image) for image in decoder.decode_packet(None))
    if not decoder.decoded_count:
        raise InputError(f"{topic} carries {decoder.name} video, but no complete frame can be decoded from it")
    if lost_count := decoder.packet_count - decoder.decoded_count:
        warnings[f"{decoder.name} packets"] = (
            f"{lost_count} gave no picture, as they are damaged or come before a keyframe"
        )


class _VideoDecoder:
    def __init__(self, name: str) -> None:
        with require_extra("offline", f"decoding {name}"):
            import av

            from ..video.decoding import FrameConverter
        self.name = name
        self.packet_count = 0
        self.decoded_count = 0
        self._av = av
        self._converter = FrameConverter()
        self._codec: Any = av.CodecContext.create("h264" if name == "H.264" else "hevc", "r")
        # True from a corrupt frame until the next keyframe. Error concealment makes those frames look valid.
        self._is_corrupt = False
        self._headers: dict[int, Any] = {}

    def decode_packet(self, message: Message | None) -> Iterator[Message]:
        """Yield the images that the decoder outputs after `message`. None flushes the decoder."""
        packet = None
        frames = list[Any]()
        if message is not None:
            packet = self._av.Packet(bytes(message.data))
            packet.pts = self.packet_count
            self._headers[self.packet_count] = get_message_header(message)
            self._headers.pop(self.packet_count - MAX_PENDING_PACKETS, None)
            self.packet_count += 1
        with suppress(self._av.FFmpegError):
            frames = self._codec.decode(packet) if packet is None or packet.size else []
        for frame in frames:
            self._is_corrupt = frame.is_corrupt or (self._is_corrupt and not frame.key_frame)
            if not self._is_corrupt and (header := self._headers.pop(frame.pts, None)):
                self.decoded_count += 1
                yield SimpleNamespace(**encode_image(header, self._converter.to_rgb(frame)))
