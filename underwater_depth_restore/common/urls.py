"""URL redaction. Every URL that is printed, logged or stored passes through this module."""

import re

REDACTED = "***"
# pathlib collapses a URL's two slashes into one, so the common schemes also match with one.
SCHEME = re.compile(r"[a-z][a-z0-9+]*://|\b(?:rtsps?|rtmps?|rtp|udp|tcp|srt|https?|s?ftps?|smb):/", re.IGNORECASE)
SCHEMELESS_USERINFO = re.compile(r"(?<![^\s='\"])(?=[\w.-]+:[^\s/]*@[\w\[])")  # Before user:password@host.
HOST = re.compile(r"(?:[\w.-]*|\[[0-9a-f:.]+\])(?::\d{1,5})?", re.IGNORECASE)
# Cameras take passwords and tokens anywhere in the path, so only generic stream names are shown.
GENERIC_PATH = re.compile(r"(?:/(?:video|stream|live|main|sub|cam|camera|media|h264|h265)_?\d?)*/?", re.IGNORECASE)
URL_IN_TEXT = re.compile(rf"(?:{SCHEME.pattern})\S*?(?=[:,;.'\")]*(?:\s|$))", re.IGNORECASE)


def contains_url(text: str) -> bool:
    return bool(SCHEME.search(text) or SCHEMELESS_USERINFO.search(text))


def redact_url(text: str) -> str:
    """Reduce the URL in `text` to its scheme, host and port. The URL is assumed to extend to the end of `text`."""
    scheme = SCHEME.search(text) or SCHEMELESS_USERINFO.search(text)
    if scheme is None:
        return text
    prefix = text[: scheme.end()]
    authority, *delimited = re.split(r"([/?#])", text[scheme.end() :], maxsplit=1)
    path = "".join(delimited)
    host = authority.rpartition("@")[2]
    # An @ after the first slash belongs to a password, either in the userinfo or in the path.
    if "@" in path or not HOST.fullmatch(host):
        return prefix + REDACTED
    return prefix + host + (path if GENERIC_PATH.fullmatch(path) else f"/{REDACTED}")


def redact_urls(text: str) -> str:
    """Apply `redact_url` to each whitespace-delimited URL in `text`."""
    return URL_IN_TEXT.sub(lambda url: redact_url(url[0]), text)
