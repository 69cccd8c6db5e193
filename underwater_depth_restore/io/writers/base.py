"""The writer interface, and the settings common to all output formats."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ...common.arrays import Array
from ...common.clock import MAX_REORDER_S
from ...common.errors import InputError
from ...common.options import option
from ...depth.preview import make_side_by_side
from ...pipeline import Result
from ...settings import CloudSettings
from ..recording import Frame, Recording

# Stored in the metadata of videos, bags and single images, so that --overwrite never replaces a user's recording.
SIGNATURE = "written by uwdr run"


@dataclass(frozen=True)
class WriterSettings(CloudSettings):
    side_by_side: bool = option(
        False, "Tile the raw, depth and restored images: in the output video or image, or in OUT/side_by_side."
    )
    overlay: bool = option(
        False,
        "Draw range, stand-off, a scale bar and a depth legend on the restored image: in the output video or image, "
        "in OUT/overlay, or as restored/overlay in a bag.",
    )
    clouds: bool = option(False, "Also write point clouds: PLY files in OUT/clouds, or depth/points in a bag.")
    image_format: str = option(
        "png", "File format of the restored images in an output directory.", choices=("png", "jpg", "tif")
    )
    crf: int = option(22, "H.264 constant rate factor, from 0 (highest quality, largest file) to 51.", 0, 51)
    every: str = option("", "Subsample a video or bag: write one frame per N frames (10) or per N seconds (2s).")

    def __post_init__(self) -> None:
        super().__post_init__()
        create_frame_filter(self.every)


def create_frame_filter(every: str) -> Callable[[float | None], bool]:
    """Return a stateful predicate that implements the `every` setting.

    Call it once per frame, in order, with the stamp in seconds. It accepts every still image (stamp None).
    """
    match = re.fullmatch(r"\s*(\d*\.?\d+)\s*(s?)\s*", every.lower() or "1")
    if not match or not float(match[1]):
        raise InputError(f"every is {every!r}; expected a positive frame count such as 10, or an interval such as 2s")
    frame_indices = count()
    interval = float(match[1])
    next_stamp = -math.inf
    if not match[2] and "." not in match[1]:
        return lambda stamp: next(frame_indices) % interval == 0 or stamp is None

    def is_selected(stamp: float | None) -> bool:
        nonlocal next_stamp
        if stamp is None or next_stamp - interval - MAX_REORDER_S <= stamp < next_stamp - 1e-6:
            return stamp is None
        # A timestamp discontinuity restarts the schedule.
        next_stamp = next_stamp + interval if 0 <= stamp + 1e-6 - next_stamp < interval else stamp + interval
        return True

    return is_selected


def compose_image(frame: Frame, result: Result, settings: WriterSettings) -> Array:
    """Return the restored image, with the `overlay` and `side_by_side` settings applied."""
    rgb = result.overlay if settings.overlay else result.restored
    return make_side_by_side(frame.rgb, result.preview, rgb) if settings.side_by_side else rgb


class Writer(ABC):
    """Writes one result to a path that holds no result yet. All calls come from one thread."""

    suffixes: tuple[str, ...] = ()  # Output name suffixes that select this format.

    def __init__(self, path: Path, settings: WriterSettings, recording: Recording) -> None:
        self.path = path
        self.settings = settings
        self.recording = recording

    @classmethod
    def validate_path(cls, path: Path, settings: WriterSettings) -> Path:
        """Return the result's final path. Raise InputError if the format does not support `settings`."""
        return path

    @classmethod
    def is_name_reserved(cls, name: str) -> bool:
        """Return whether the result uses the entry `name` under its path. Always true for a single file."""
        return True

    @classmethod
    @abstractmethod
    def list_existing_files(cls, path: Path) -> list[Path]:
        """Return the files of an existing result at `path`. Raise InputError if a foreign file conflicts."""

    @abstractmethod
    def write_frame(self, frame: Frame, result: Result) -> None: ...

    def close(self, is_complete: bool) -> None:  # noqa: B027
        """Finalise the output. `is_complete` is true if all frames were written."""
