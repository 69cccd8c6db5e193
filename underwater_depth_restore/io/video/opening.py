"""Opening a video file or a live stream for reading."""

import io
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import av
from av.stream import Disposition

from ...common.errors import InputError
from ..streams import format_source, parse_listen_address

OPEN_TIMEOUT_S = 15.0
READ_TIMEOUT_S = 5.0  # A stream ends after this long without data.
TS_SYNC_BYTE = 0x47  # Every MPEG-TS packet starts with it.
RECEIVE_BUFFER_BYTES = str(4 << 20)
# RTP without RTSP has no session description. This one matches what a BlueROV2 sends.
H264_SDP = """v=0
o=- 0 0 IN IP4 {host}
s=-
c=IN IP4 {host}
t=0 0
m=video {port} RTP/AVP {payload_type}
a=rtpmap:{payload_type} H264/90000
"""


def open_video(path: Path) -> Any:
    """Return a PyAV container for `path`. Only the file protocol is allowed, so a playlist cannot open URLs."""
    return _open_container(str(path.absolute()), options={"protocol_whitelist": "file"})


def list_video_tracks(container: Any) -> list[Any]:
    """Return the video streams of `container`, without cover art and thumbnails."""
    return [track for track in container.streams.video if not track.disposition & Disposition.attached_pic]


def open_stream(address: str, extra_options: Mapping[str, str] | None = None) -> Any:
    """Return a PyAV container for `address`, with FFmpeg's `extra_options`.

    It connects to an rtsp:// URL, and listens at a udp:// or rtp:// URL for MPEG-TS or for H.264 in RTP.
    """
    timeouts = (OPEN_TIMEOUT_S, READ_TIMEOUT_S)
    options = {"buffer_size": RECEIVE_BUFFER_BYTES, "analyzeduration": "500000", **(extra_options or {})}
    try:
        if address.lower().startswith("rtsp"):
            return _open_container(address, timeout=timeouts, options=options | {"rtsp_flags": "prefer_tcp"})
        host, port = parse_listen_address(address)
        host = socket.gethostbyname(host)
        packet = _receive_first_packet(host, port)
        options = options | {"localaddr": host}
        if packet[0] == TS_SYNC_BYTE:
            return _open_container(
                f"udp://{host}:{port}", timeout=timeouts, options=options | {"overrun_nonfatal": "1"}
            )
        description = io.BytesIO(H264_SDP.format(host=host, port=port, payload_type=packet[1] & 127).encode())
        return _open_container(
            description, format="sdp", timeout=timeouts, options=options | {"protocol_whitelist": "udp,rtp"}
        )
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error)  # FFmpeg's full message would include any password.
        raise InputError(f"cannot read the stream {format_source(address)}: {reason}") from None


def _receive_first_packet(host: str, port: int) -> bytes:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.settimeout(OPEN_TIMEOUT_S)
        listener.bind((host, port))
        try:
            return listener.recv(2048).ljust(2)
        except TimeoutError:
            raise ValueError(f"no packet was received in {OPEN_TIMEOUT_S:g} s") from None


def _open_container(source: Any, **options: Any) -> Any:
    """Call `av.open`, tolerating metadata that is not UTF-8. Before version 19, PyAV needs an option for that."""
    decoding_options: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    return av.open(source, **options, **decoding_options)


def get_codec_context(stream: Any) -> Any:
    """Return the codec context of `stream`. PyAV 19 renamed the attribute."""
    return stream.cctx if hasattr(stream, "cctx") else stream.codec_context
