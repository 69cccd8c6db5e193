"""SHA-256 digests of files and of values."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path

CHUNK_BYTES = 1 << 20
DIGEST_LENGTH = 32  # Hexadecimal digits.


def hash_files(paths: Iterable[Path], is_cancelled: Callable[[], bool] = lambda: False) -> str:
    """Hash the concatenated contents of `paths`. Return "" if a file is unreadable or `is_cancelled` returns true."""
    digest = hashlib.sha256()
    try:
        for path in paths:
            with path.open("rb") as file:
                while chunk := file.read(CHUNK_BYTES):
                    if is_cancelled():
                        return ""
                    digest.update(chunk)
    except OSError:
        return ""
    return digest.hexdigest()[:DIGEST_LENGTH]


def hash_values(*values: object) -> str:
    """Hash JSON-serialisable `values`."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:DIGEST_LENGTH]
