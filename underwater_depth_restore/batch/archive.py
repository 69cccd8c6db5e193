"""Archiving of the results that a resumed run supersedes. They move to a separate result directory."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path

from ..common.files import delete_files, move_files
from ..io.journal import Entry, Journal
from ..io.result_directory import ARCHIVE_PREFIX, FRAME_TABLE_NAME, JOURNAL_NAME, list_result_files


class Archive:
    def __init__(self, output_directory: Path) -> None:
        """Nothing is created in `output_directory` until an entry is moved."""
        candidates = (output_directory / f"{ARCHIVE_PREFIX}{index}" for index in count(1))
        self.directory = next(path for path in candidates if not path.exists())
        self._journal = Journal(self.directory)

    @property
    def is_empty(self) -> bool:
        return not self._journal.entries

    def move_entries(self, journal: Journal, entries: Iterable[Entry]) -> None:
        """Remove `entries` from `journal`, and move those of their files that still exist to the archive."""
        archived = []
        for entry in entries:
            journal.entries.pop(entry.name, None)
            file_sizes = {file: size for file, size in entry.file_sizes.items() if (journal.directory / file).is_file()}
            if file_sizes:
                archived.append(replace(entry, file_sizes=file_sizes))
        if not archived:
            return
        self._journal.start(journal.settings)
        self._journal.add_entries(archived)
        move_files([file for entry in archived for file in entry.file_sizes], journal.directory, self.directory)

    def move_unlisted_files(self, directory: Path) -> None:
        """Archive the result files in `directory` that its journal does not list, which a killed run leaves."""
        journal = Journal(directory)
        unlisted = sorted(set(list_result_files(directory)) - journal.files)
        self.move_entries(journal, [Entry(file, [], {file: (directory / file).stat().st_size}) for file in unlisted])

    def delete_entry(self, name: str) -> None:
        if entry := self._journal.entries.pop(name, None):
            delete_files([self.directory / file for file in entry.file_sizes], self.directory)

    def close(self) -> None:
        if self.is_empty:
            delete_files([self.directory / JOURNAL_NAME, self.directory / FRAME_TABLE_NAME], self.directory.parent)
        else:
            self._journal.finish()
