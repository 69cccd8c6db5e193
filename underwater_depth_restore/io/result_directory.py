"""The layout of the directory that `uwdr run` writes, and tests that recognise it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ..common.files import has_text_prefix
from ..geometry.camera import Camera

FRAME_TABLE_NAME = "frames.csv"
BASE_COLUMNS = ("frame", "stamp", "scale_source", "priors")  # The frame table of every release starts with these.
POSE_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw", "position_sigma")
RANGE_COLUMNS = ("range", "range_sigma")
STANDOFF_COLUMNS = ("standoff", "standoff_sigma", "standoff_yaw_deg", "standoff_pitch_deg", "standoff_angle_sigma_deg")
COLUMNS = (*BASE_COLUMNS, *POSE_COLUMNS, *RANGE_COLUMNS, *STANDOFF_COLUMNS)
JOURNAL_NAME = "progress.jsonl"
RECONSTRUCTION_FILE_NAME = "reconstruction.json"  # In each part of a result of `uwdr map`.
RECONSTRUCTION_START = '{"uwdr_map_format": '
JOURNAL_START = '{"uwdr": '
RESULT_SUBDIRECTORIES = ("restored", "depth", "sigma", "side_by_side", "overlay", "clouds")
RESULT_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".ply", ".mp4", ".mcap")
PARTIAL_MARKER = ".partial-"  # In the name of a file or a directory that is still being written.
ARCHIVE_PREFIX = "superseded-"  # Of a subdirectory with results that a later run replaced.
GEOMETRY_KEYWORD = "geometry"  # Of the text chunk that holds a depth PNG's DepthGeometry.

Row = tuple[Any, ...]  # The values of COLUMNS, or only the first ones for a clip or a row from an earlier release.


@dataclass(frozen=True)
class DepthGeometry:
    """What is needed to convert a depth map to 3D points with their errors."""

    camera: Camera
    is_calibrated: bool
    scale_error: float  # As in `Result`.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "DepthGeometry":
        fields = json.loads(text)
        return cls(Camera(**fields["camera"]), bool(fields["is_calibrated"]), float(fields["scale_error"]))


def is_frame_table(path: Path) -> bool:
    return has_text_prefix(path, ",".join(BASE_COLUMNS))


def is_journal(path: Path) -> bool:
    return has_text_prefix(path, JOURNAL_START)


def is_map(directory: Path) -> bool:
    return has_text_prefix(directory / RECONSTRUCTION_FILE_NAME, RECONSTRUCTION_START)


def is_result(directory: Path) -> bool:
    return is_frame_table(directory / FRAME_TABLE_NAME) or is_journal(directory / JOURNAL_NAME)


def is_result_subdirectory(directory: Path) -> bool:
    """Return whether `directory` is a subdirectory of an earlier result, a partial result or a map."""
    has_reserved_name = directory.name in RESULT_SUBDIRECTORIES or directory.name.startswith(ARCHIVE_PREFIX)
    return PARTIAL_MARKER in directory.name or is_map(directory) or (has_reserved_name and is_result(directory.parent))


def list_result_files(directory: Path) -> list[str]:
    """Return the relative POSIX path of each file in RESULT_SUBDIRECTORIES with one of RESULT_SUFFIXES.

    This includes files that `uwdr` did not write.
    """
    return sorted(
        file.relative_to(directory).as_posix()
        for subdirectory in RESULT_SUBDIRECTORIES
        for file in (directory / subdirectory).rglob("*")
        if file.suffix.lower() in RESULT_SUFFIXES and file.is_file()
    )


def get_frame_name(file: str) -> str:
    """Return the frame name of the relative path `file`: `day1/a` for `depth/day1/a.png`."""
    return PurePosixPath(file.partition("/")[2]).with_suffix("").as_posix()
