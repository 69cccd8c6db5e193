"""The right images of a stereo pair, for a left input of photographs or video."""

import re
from collections.abc import Iterator
from pathlib import Path

from ...common.errors import InputError
from ..recording import Frame

SIDE_PATTERN = re.compile(r"left|right|(?<![a-z])(lft|rgt|l|r|cam[01])(?![a-z])", re.IGNORECASE)


def get_pair_key(frame_key: str) -> str:
    """Return the key that both images of a pair have: `frame_key` without a word for the side, such as left or R."""
    return SIDE_PATTERN.sub("", frame_key)


def index_right_files(files_by_key: dict[str, Path]) -> dict[str, Path]:
    """Return `files_by_key`, which is keyed by frame, keyed by `get_pair_key`."""
    files_by_pair: dict[str, Path] = {}
    for frame_key, path in files_by_key.items():
        if (first_path := files_by_pair.setdefault(get_pair_key(frame_key), path)) != path:
            raise InputError(f"--right: {first_path} and {path.name} are of one pair; expected only right images")
    return files_by_pair


def attach_right_frames(frames: Iterator[Frame], right_frames: Iterator[Frame], rate: float) -> Iterator[Frame]:
    """Yield the video's `frames` at `rate` Hz, each with the `right` of its stamp if `right_frames` has one."""
    tolerance_s = 0.25 / rate
    right = next(right_frames, None)
    for frame in frames:
        stamp = frame.stamp or 0.0
        while right and (right.stamp or 0.0) < stamp - tolerance_s:
            right = next(right_frames, None)
        if right and (right.stamp or 0.0) <= stamp + tolerance_s:
            frame.right = right.rgb
        yield frame
