"""The record of a directory run's outputs and their inputs, from which the run is resumed.

The file is JSON Lines: the run's settings, then one `Entry` per line. A later entry replaces one of the same name.
"""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import escape_undecodable_bytes, wrap_write_errors, write_atomic
from ..common.resources import get_version
from ..common.tables import escape_csv_cell
from .result_directory import (
    COLUMNS,
    FRAME_TABLE_NAME,
    JOURNAL_NAME,
    Row,
    get_frame_name,
    is_journal,
    list_result_files,
)

# Format 1, of release 0.2.0, has no `journal_format` key. Its lines have rows and names, without files or digests.
JOURNAL_FORMAT = 2
FORMAT_1_SUBDIRECTORIES = ("restored/", "depth/", "side_by_side/", "clouds/")
LINE_ERRORS = (ValueError, KeyError, TypeError, IndexError, AttributeError)  # SIGKILL can truncate a line.


@dataclass(frozen=True)
class Entry:
    """The result of one photograph, video or bag. The field names are the stored JSON keys."""

    name: str
    rows: list[Row]
    file_sizes: dict[str, int]  # In bytes, by relative POSIX path.
    source_digest: str = ""  # As in `batch.digests.Digests`. Empty if unknown.
    dependency_digest: str = ""  # Likewise. Empty if the result is incomplete.


class Journal:
    def __init__(self, directory: Path) -> None:
        """Load the journal in `directory`, if there is one."""
        self.directory = directory
        self.settings: dict[str, Any] = {}
        self.entries: dict[str, Entry] = {}  # By name.
        if is_journal(directory / JOURNAL_NAME):
            self._load(*(directory / JOURNAL_NAME).read_bytes().splitlines())

    def _load(self, header: bytes, *lines: bytes) -> None:
        with suppress(*LINE_ERRORS):
            self.settings = json.loads(header)
        self.settings.pop("uwdr", None)
        journal_format = self.settings.pop("journal_format", 1)
        if journal_format == 1:
            self._migrate_format_1(lines)
            return
        if journal_format != JOURNAL_FORMAT:
            raise InputError(
                f"{self.directory / JOURNAL_NAME} has journal_format {journal_format}; "
                f"this release reads 1 to {JOURNAL_FORMAT}"
            )
        for line in lines:
            with suppress(*LINE_ERRORS):
                entry = Entry(**json.loads(line))
                # Listed files are moved and deleted, so a corrupt journal must not point outside the directory.
                if not any(file.startswith("/") or ".." in file.split("/") for file in entry.file_sizes):
                    self.entries[entry.name] = entry

    def _migrate_format_1(self, lines: Iterable[bytes]) -> None:
        """Convert each row to an entry with its frame's files and no digests."""
        for name in ("priors", "depth", "colmap"):  # Format 1 stored paths. Format 2 stores booleans.
            self.settings[name] = bool(self.settings.get(name))
        if Path(self.settings.get("model", "")).is_absolute():  # Format 2 stores a digest, not a path.
            del self.settings["model"]
        file_sizes: dict[str, dict[str, int]] = defaultdict(dict)
        for file in list_result_files(self.directory):
            if file.startswith(FORMAT_1_SUBDIRECTORIES):
                file_sizes[get_frame_name(file)][file] = (self.directory / file).stat().st_size
        for line in lines:
            with suppress(*LINE_ERRORS):
                self.entries |= {row[0]: Entry(row[0], [row], file_sizes[row[0]]) for row in json.loads(line)["rows"]}

    @property
    def files(self) -> set[str]:
        """The relative POSIX paths of all entries' files."""
        return {file for entry in self.entries.values() for file in entry.file_sizes}

    def describe_mismatch(self, settings: dict[str, Any]) -> str:
        """Describe the first of `settings` whose stored value differs. Return "" if there is none."""
        for name, value in json.loads(json.dumps(settings)).items():
            if self.settings.get(name, value) != value:
                return f"{name} {self.settings[name]!r}, not {value!r}"
        return ""

    def start(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self._rewrite()
        (self.directory / FRAME_TABLE_NAME).unlink(missing_ok=True)  # Only a finished run has a frame table.

    def add_entries(self, entries: list[Entry]) -> None:
        self.entries |= {entry.name: entry for entry in entries}
        with wrap_write_errors(self.directory / JOURNAL_NAME), (self.directory / JOURNAL_NAME).open("a") as file:
            file.writelines(json.dumps(vars(entry)) + "\n" for entry in entries)

    def finish(self) -> None:
        """Write the frame table and rewrite the journal, both sorted, so that job order does not affect them."""
        rows = sorted((row for entry in self.entries.values() for row in entry.rows), key=lambda row: row[0])
        text = io.StringIO()
        table = csv.writer(text)
        table.writerow(COLUMNS)
        table.writerows([format_frame_cell(row[0]), *row[1:], *[""] * (len(COLUMNS) - len(row))] for row in rows)
        self._rewrite()
        write_atomic(self.directory / FRAME_TABLE_NAME, text.getvalue().encode())

    def _rewrite(self) -> None:
        header = {"uwdr": get_version(), "journal_format": JOURNAL_FORMAT} | self.settings
        lines = header, *(vars(self.entries[name]) for name in sorted(self.entries))
        write_atomic(self.directory / JOURNAL_NAME, "".join(json.dumps(line) + "\n" for line in lines).encode())


def format_frame_cell(name: str) -> str:
    """Return the frame name `name` escaped as in the frame table."""
    return str(escape_csv_cell(escape_undecodable_bytes(name)))
