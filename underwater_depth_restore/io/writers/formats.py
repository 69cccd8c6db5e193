"""The registry of output formats. To add one, write a `Writer` subclass in its own module and list it here."""

from dataclasses import dataclass
from pathlib import Path

from ...common.file_types import check_directory_name
from ...common.options import option
from .bag import BagResultWriter
from .base import Writer, WriterSettings
from .directory import DirectoryWriter
from .image import ImageWriter
from .video import VideoWriter

WRITER_CLASSES: dict[str, type[Writer]] = {
    "folder": DirectoryWriter,
    "video": VideoWriter,
    "bag": BagResultWriter,
    "picture": ImageWriter,
}


@dataclass(frozen=True)
class OutputSettings(WriterSettings):
    format: str = option(
        "auto", "Output format. auto infers it from the suffix of OUT.", choices=("auto", *WRITER_CLASSES)
    )
    overwrite: bool = option(False, "Replace an existing uwdr result when the new one is complete.")
    resume: bool = option(False, "Reuse the up-to-date results in the output directory and process the other inputs.")


def select_writer_class(path: Path, settings: OutputSettings) -> type[Writer]:
    """Return the writer for `settings.format`, or for the suffix of `path` if the format is auto."""
    if settings.format != "auto":
        return WRITER_CLASSES[settings.format]
    for writer_class in WRITER_CLASSES.values():
        if path.name.lower().endswith(writer_class.suffixes):
            return writer_class
    suffixes = ", ".join(suffix for writer_class in WRITER_CLASSES.values() for suffix in writer_class.suffixes)
    check_directory_name(
        path, f"{suffixes}, or a directory, which holds the depth maps and, with --clouds, PLY files (--format folder)"
    )
    return DirectoryWriter
