"""ROS 1 bags that were split while recording: NAME_0.bag, NAME_1.bag and so on, each with an optional date."""

import re
from collections import defaultdict
from pathlib import Path

SPLIT_FILE_PATTERN = re.compile(r"(.*?)_?(?:\d{4}(?:-\d\d){5})?_(\d+)\.bag", re.IGNORECASE)


def group_split_files(files: list[Path]) -> list[list[Path]]:
    """Group the sorted `files` by recording. A recording's files have consecutive indices from 0."""
    recordings: list[list[Path]] = []
    latest_recordings: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for file in files:
        name_match = SPLIT_FILE_PATTERN.fullmatch(file.name)
        if name_match and int(name_match[2]) == 0:
            latest_recordings[file.parent, name_match[1]] = [file]
            recordings.append(latest_recordings[file.parent, name_match[1]])
        elif name_match and int(name_match[2]) == len(parts := latest_recordings[file.parent, name_match[1]]):
            parts.append(file)
        else:
            recordings.append([file])
    return recordings
