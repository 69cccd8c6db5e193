"""Distinguishing a live stream's URL from a path."""

import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from ..common.errors import InputError
from ..common.urls import contains_url, redact_url

Source = Path | str  # A path, or a stream's URL.


def parse_source(text: str) -> Source:
    """Return `text` as a stream URL or a path. Raises InputError for an unsupported URL scheme."""
    if re.match(r"(rtsps?|rtp|udp)://", text, re.IGNORECASE):
        return text
    if contains_url(text) and not os.path.exists(text):
        raise InputError(f"unsupported URL {redact_url(text)}: expected a path, or an rtsp, rtsps, rtp or udp stream")
    return Path(text).expanduser()


def parse_stream_url(text: str) -> str:
    """Return `text` if it is a valid stream URL. Otherwise raise InputError, because no retry could succeed."""
    if not isinstance(parse_source(text), str):
        raise InputError(f"stream is {redact_url(text)!r}; expected rtsp://HOST/PATH or udp://ADDRESS:PORT")
    if not text.lower().startswith("rtsp"):
        parse_listen_address(text)
    return text


def parse_listen_address(url: str) -> tuple[str, int]:
    """Return the host and port of `url`. urllib's errors are replaced, because they quote the URL."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.port:
            return parts.hostname or "0.0.0.0", parts.port
    raise InputError(f"the stream {redact_url(url)} needs a host and a port, as in udp://0.0.0.0:5600")


def format_source(source: Source) -> str:
    """Format `source` for messages, with a URL redacted."""
    return redact_url(source) if isinstance(source, str) else str(source)
