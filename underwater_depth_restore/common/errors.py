"""The errors that the command line and the nodes report in one line, without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .urls import redact_urls


class InputError(ValueError):
    """An invalid file, message or setting. URLs in `message` are redacted."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_urls(message))


class WriteError(OSError):
    """A file could not be written. `strerror` is the reason alone."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(None, reason, str(path))

    def __reduce__(self) -> tuple[type, tuple[Path, str | None]]:
        """Support pickling, so that a worker process can return the error."""
        return WriteError, (Path(self.filename), self.strerror)

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Convert ModuleNotFoundError into an InputError that says to install `extra` for `purpose`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the {error.name} package: in the project directory, run pip install '.[{extra}]'"
        ) from error
