"""The directory of a map, and the rules for starting, resuming and replacing one.

A new map is built in a hidden subdirectory with the same layout, so an earlier map stays until the new one is complete.
"""

import json
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import (
    check_inputs_not_overwritten,
    delete_files,
    make_foreign_file_error,
    move_files,
    wrap_write_errors,
    write_atomic,
)
from ..io.images import IMAGE_SUFFIXES
from ..io.result_directory import PARTIAL_MARKER, RECONSTRUCTION_FILE_NAME, is_map
from .products import PRODUCT_FILE_NAMES
from .storage import TRAJECTORY_FILE_NAME

KEYFRAME_DIRECTORY_NAME = "keyframes"
CACHE_DIRECTORY_NAME = ".cache-uwdr"  # What --resume starts from.
STAGING_DIRECTORY_NAME = f"{PARTIAL_MARKER}map"
MANIFEST_PATH = Path(CACHE_DIRECTORY_NAME, "manifest.json")  # It is written once the adjustment is complete.
FIRST_PART_NAME = "part_1"
PART_FILE_NAMES = (*PRODUCT_FILE_NAMES, TRAJECTORY_FILE_NAME, RECONSTRUCTION_FILE_NAME)


class MapDirectory:
    def __init__(self, path: Path, inputs: list[Path], overwrite: bool, resume: bool) -> None:
        """Raise InputError if a map in `path` would replace anything that the arguments do not allow it to."""
        self.path = path.absolute()
        self.working_path = self.path / STAGING_DIRECTORY_NAME
        self._overwrite = overwrite
        self._resume = resume
        if path.exists() and not path.is_dir():
            raise make_foreign_file_error(path)
        if any(
            parent.resolve() == path.resolve()
            for parent in {file.parent for file in inputs if file.suffix.lower() in IMAGE_SUFFIXES}
        ):
            raise InputError(
                f"{path} contains input images, which the map's would be mixed with: choose another output"
            )
        existing_files = _list_map_files(self.path)
        check_inputs_not_overwritten(existing_files, inputs)
        for file in existing_files:
            if not file.is_file() or not is_map(
                self.path if file.parent.name == KEYFRAME_DIRECTORY_NAME else file.parent
            ):
                raise make_foreign_file_error(file)
        if not (overwrite or resume) and (existing_files or (self.working_path / MANIFEST_PATH).exists()):
            raise InputError(f"{path} contains a map: choose another output, or add --resume or --overwrite")

    def open_run(self, dependencies: dict[str, Any]) -> dict[str, Any] | None:
        """Select `working_path`. Return the manifest of the run that is resumed there, or None for a new run.

        `dependencies` describes everything that the keyframes' poses and depth depend on.
        """
        mismatch = ""
        for directory in (self.working_path, self.path) if self._resume else ():
            if manifest := _read_manifest(directory):
                stored = manifest["dependencies"]
                changed = [
                    name for name, value in dependencies.items() if json.dumps(stored.get(name)) != json.dumps(value)
                ]
                if not changed:
                    self.working_path = directory
                    return manifest
                mismatch = mismatch or f"it was made with another {', '.join(changed)}"
        if not self._overwrite and (mismatch or is_map(self.path)):
            raise InputError(
                f"{self.path} cannot be resumed, because {mismatch or f'{MANIFEST_PATH} is missing or damaged'}: "
                "start again with --overwrite"
            )
        shutil.rmtree(self.working_path, ignore_errors=True)
        with wrap_write_errors(self.path):
            (self.working_path / CACHE_DIRECTORY_NAME).mkdir(parents=True)
        return None

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        write_atomic(self.working_path / MANIFEST_PATH, json.dumps(manifest).encode())

    def get_part_path(self, part_name: str) -> Path:
        return self.working_path if part_name == FIRST_PART_NAME else self.working_path / part_name

    def commit(self) -> None:
        """Replace any earlier map with the one in `working_path`."""
        if self.working_path == self.path:
            return
        new_files = [file.relative_to(self.working_path) for file in _list_map_files(self.working_path)]
        shutil.rmtree(self.path / CACHE_DIRECTORY_NAME, ignore_errors=True)
        with wrap_write_errors(self.path):
            delete_files(_list_map_files(self.path), self.path)
            move_files(new_files[::-1], self.working_path, self.path)
            (self.working_path / CACHE_DIRECTORY_NAME).rename(self.path / CACHE_DIRECTORY_NAME)
            shutil.rmtree(self.working_path)

    def discard_run(self) -> None:
        """Remove a new run that failed before it had anything to resume from."""
        shutil.rmtree(self.working_path, ignore_errors=True)
        with suppress(OSError):
            self.path.rmdir()


def _read_manifest(directory: Path) -> dict[str, Any] | None:
    try:
        return dict(json.loads((directory / MANIFEST_PATH).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _list_map_files(directory: Path) -> list[Path]:
    """Return the existing paths that a map in `directory` may write, other than its hidden directories."""

    def select_paths(paths: Iterable[Path], pattern: str) -> list[Path]:
        return sorted(path for path in paths if re.fullmatch(pattern, path.name))

    part_paths = [*select_paths(directory.glob("part_*"), r"part_\d+"), directory]
    part_files = [path / name for path in part_paths for name in PART_FILE_NAMES if (path / name).exists()]
    return select_paths(directory.glob(f"{KEYFRAME_DIRECTORY_NAME}/*"), r"\d{6,}\.(jpg|npy)") + part_files
