"""Output path validation and staging. An existing result is replaced only by a complete new one."""

import glob
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from ...common.digests import hash_files
from ...common.errors import InputError
from ...common.files import (
    check_inputs_not_overwritten,
    check_overwrite,
    delete_files,
    has_text_prefix,
    move_files,
    wrap_write_errors,
)
from ..photos.writing import get_photo_format
from ..recording import Recording
from ..result_directory import FRAME_TABLE_NAME, JOURNAL_NAME, PARTIAL_MARKER
from .base import Writer
from .directory import DirectoryWriter
from .formats import OutputSettings, select_writer_class

BASE_DIGEST_FILENAME = ".base-digest"  # In a staging directory: identifies the result that it will replace.


class Destination:
    """An output path, validated before any processing.

    Write the result to `create_staging_path()`, then call `commit`, or `abort` after an error.
    """

    def __init__(self, path: Path, settings: OutputSettings, inputs: list[Path]) -> None:
        self._writer_class = select_writer_class(path, settings)
        self.settings = settings
        self.path = self._writer_class.validate_path(path, settings)
        self.is_directory = self._writer_class is DirectoryWriter
        if not self.is_directory:  # An output directory may also contain the input.
            check_inputs_not_overwritten([self.path], inputs)
        self.existing_files = self._writer_class.list_existing_files(self.path)
        check_inputs_not_overwritten(self.existing_files, inputs)
        check_overwrite(self.existing_files, settings.overwrite or (settings.resume and self.is_directory))
        self._name = os.path.basename(os.path.abspath(self.path))
        self._inputs = inputs
        self._staging_parent = self.path if self.path.is_dir() else self.path.parent
        self._staging_prefix = self._name[:100] + PARTIAL_MARKER
        self._staging_directory: Path | None = None  # Holds the result until `commit` moves it.

    @property
    def is_jpeg(self) -> bool:
        return (self.settings.image_format if self.is_directory else get_photo_format(self.path.suffix)) == "jpg"

    def is_path_reserved(self, path: Path) -> bool:
        """Return whether a file at `path` could collide with the result."""
        if not path.resolve().is_relative_to(self.path.resolve()):
            return False
        relative_parts = path.resolve().relative_to(self.path.resolve()).parts
        return not relative_parts or self._writer_class.is_name_reserved(relative_parts[0])

    def create_staging_path(self) -> Path:
        """Return the path to write to. A new directory is not staged: its frames are useful even if the run fails."""
        if self.is_directory and not self.existing_files:
            return self.path
        with wrap_write_errors(self.path):
            self._staging_parent.mkdir(parents=True, exist_ok=True)
            self._staging_directory = Path(tempfile.mkdtemp(prefix=self._staging_prefix, dir=self._staging_parent))
            if self.is_directory:
                (self._staging_directory / BASE_DIGEST_FILENAME).write_text(self._hash_existing_index())
        return self._staging_directory / self._name

    def _hash_existing_index(self) -> str:
        return hash_files(filter(Path.is_file, (self.path / JOURNAL_NAME, self.path / FRAME_TABLE_NAME)))

    def _list_staging_directories(self) -> list[Path]:
        return list(self._staging_parent.glob(f"{glob.escape(self._staging_prefix)}*"))

    def list_resumable_partials(self) -> list[Path]:
        """Return the incomplete replacements of the current result, newest first.

        Replacements of an older result are excluded: they must never be resumed.
        """
        base_digest = self._hash_existing_index()
        journal_paths = [
            staging_directory / self._name / JOURNAL_NAME
            for staging_directory in self._list_staging_directories()
            if base_digest and has_text_prefix(staging_directory / BASE_DIGEST_FILENAME, base_digest)
        ]
        return [path.parent for path in sorted(filter(Path.is_file, journal_paths), key=os.path.getmtime, reverse=True)]

    def adopt_partial(self, partial: Path) -> None:
        """Continue in `partial`, from `list_resumable_partials`, instead of a new staging path."""
        self._staging_directory = partial.parent

    def open_writer(self, recording: Recording) -> Writer:
        return self._writer_class(self.create_staging_path(), self.settings, recording)

    def commit(self, is_complete: bool) -> Path:
        """Move the staged result to `path` and return its location.

        Unless `is_complete`, an existing result is preserved and the new one stays in its staging directory.
        """
        if self._staging_directory is None:
            return self.path
        with wrap_write_errors(self.path):
            if self.existing_files and not is_complete:
                self._staging_directory.chmod(0o755)
                return self._staging_directory / self._name
            self._move_to_output_path(self._staging_directory / self._name)
            shutil.rmtree(self._staging_directory)
            if self.existing_files:
                self._delete_partials()
        return self.path

    def _move_to_output_path(self, staged_path: Path) -> None:
        if not staged_path.is_dir():
            delete_files(set(self.existing_files) - {self.path}, self.path.parent)
            move_files([self._name], staged_path.parent, self.path.parent)
            return
        if self.path.is_file():  # An empty file, so no data is lost.
            self.path.unlink()
        files = [file.relative_to(staged_path) for file in staged_path.rglob("*") if file.is_file()]
        delete_files(set(self.existing_files) - {self.path / file for file in files}, self.path)
        # Move the journal and the table last, so that the staging directory stays resumable if the process is killed.
        move_files(
            sorted(files, key=lambda file: (str(file) == FRAME_TABLE_NAME, str(file) == JOURNAL_NAME)),
            staged_path,
            self.path,
        )

    def _delete_partials(self) -> None:
        """Delete the incomplete results of previous --overwrite runs, except those that contain an input."""
        for staging_directory in self._list_staging_directories():
            with suppress(InputError, OSError):
                files = self._writer_class.list_existing_files(staging_directory / self._name)
                check_inputs_not_overwritten(files, self._inputs)
                delete_files([*files, staging_directory / BASE_DIGEST_FILENAME], staging_directory.parent)

    def abort(self) -> None:
        """Delete the staged result, which is unreadable or an incomplete replacement."""
        if self._staging_directory:
            shutil.rmtree(self._staging_directory, ignore_errors=True)
