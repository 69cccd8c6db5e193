"""Reading CSV files by column name, including spreadsheet exports with title rows and decimal commas."""

import csv
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError

MAX_TABLE_BYTES = 20_000_000
MAX_TITLE_LINES = 50
MISSING_VALUES = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")
U_NAMES = ("u", "x", "column", "col")
V_NAMES = ("v", "y", "row")
PIXEL_UNITS = {"": 1.0, "px": 1.0, "pixels": 1.0}


class Column(NamedTuple):
    names: tuple[str, ...]  # The accepted headings in lower case. The first is the column's key.
    unit_factors: Mapping[str, float]  # By the text that may follow the name in a heading, as in `depth (mm)`.
    is_required: bool = True
    is_text: bool = False
    accepts_times: bool = False  # Whether a cell may be an ISO 8601 time, which is converted to seconds.


class _Position(NamedTuple):
    column_index: int
    unit: str


class TableRow(NamedTuple):
    location: str  # The file and the line, for error messages.
    numbers: dict[str, float]  # By column key. NaN for a missing value or column.
    texts: dict[str, str]  # By column key. Empty for a missing value or column.
    units: dict[str, str]  # By column key, as in the header.


def read_table(path: Path, columns: Sequence[Column], description: str, expected_header: str) -> Iterator[TableRow]:
    """Yield the data rows of `path`. Error messages cite the content's `description`, and `expected_header`."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} exceeds the limit of {MAX_TABLE_BYTES // 10**6} MB for {description}")
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    try:
        if not (found := _find_header(path, lines, columns)):
            raise InputError(f"{path} has no header to give the column order; expected {expected_header}, in UTF-8")
        yield from _parse_rows(path, lines, columns, *found)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file: {error}") from error


def _parse_rows(
    path: Path,
    lines: list[str],
    columns: Sequence[Column],
    header_index: int,
    separator: str,
    positions: dict[str, _Position],
) -> Iterator[TableRow]:
    header = _split_cells(lines[header_index].lstrip("# "), separator)
    data_lines = lines[header_index + 1 :]
    has_decimal_commas = separator != "," and any(re.search(r"\d,\d", line) for line in data_lines)
    thousands_mark = "." if has_decimal_commas else "," if separator == "," else ""
    min_cell_count = 1 + max(positions[column.names[0]].column_index for column in columns if column.is_required)
    # A text cell such as #1, and a spreadsheet's error value, do not start a comment.
    has_text = any(column.is_text for column in columns)
    comment_pattern = re.compile(r"\s*#(\s|$)" if has_text else r"\s*#(?!N/A|[A-Z/0]+[!?])")
    absent_position = _Position(len(header), "")
    units = {key: position.unit for key, position in positions.items()}
    for line_number, line in enumerate(data_lines, header_index + 2):
        cells = _split_cells(line, separator)
        if not any(cells) or comment_pattern.match(line) or cells == header:
            continue
        row = TableRow(f"{path}, line {line_number}", {}, {}, units)
        if any(cells[len(header) :]) or len(cells) < min_cell_count:
            raise InputError(f"{row.location}: {len(cells)} values, but the header has {len(header)} columns")
        cells += [""] * len(header)
        for column in columns:
            key = column.names[0]
            index, unit = positions.get(key, absent_position)
            if column.is_text:
                row.texts[key] = cells[index]
            elif column.accepts_times and ":" in cells[index]:
                row.numbers[key] = _parse_time(cells[index], row.location)
            else:
                unit_factor = column.unit_factors.get(unit, 1.0)
                row.numbers[key] = unit_factor * _parse_number(cells[index], thousands_mark, row.location)
        yield row


def _split_cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _find_header(
    path: Path, lines: list[str], columns: Sequence[Column]
) -> tuple[int, str, dict[str, _Position]] | None:
    """Return the header's line index, the separator, and the position of each of `columns` that it has, by key."""
    required_keys = {column.names[0] for column in columns if column.is_required}
    for header_index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in ",;\t| ":
            positions: dict[str, _Position] = {}
            has_duplicate = False
            for column_index, cell in enumerate(_split_cells(line.lstrip("# "), separator)):
                name, *unit = re.findall(r"[^\W_]+", cell.lower()) or [""]
                for column in columns:
                    if name in column.names and "".join(unit) in column.unit_factors:
                        has_duplicate |= column.names[0] in positions
                        positions[column.names[0]] = _Position(column_index, "".join(unit))
            if positions.keys() >= required_keys:
                if has_duplicate:
                    raise InputError(
                        f"{path}, line {header_index + 1}: two columns of the header name the same quantity"
                    )
                return header_index, separator, positions
    return None


def _parse_time(cell: str, location: str) -> float:
    """Return seconds since the Unix epoch, or since midnight if `cell` has no date. The default time zone is UTC."""
    parts = re.fullmatch(r"(?:([\d-]+)[T ])?(\d+):(\d\d):(\d\d(?:[.,]\d+)?) ?(?:Z|([+-]\d\d:\d\d))?", cell)
    with suppress(ValueError):
        if parts:
            date, hours, minutes, seconds, zone = parts.groups()
            midnight = datetime.fromisoformat(f"{date or '1970-01-01'}T00:00{zone or '+00:00'}")
            return midnight.timestamp() + 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))
    raise InputError(f"{location}: {cell!r} is not a time; expected seconds, 12:30:05.25 or 2026-05-01 12:30:05.25")


def _parse_number(cell: str, thousands_mark: str, location: str) -> float:
    """`thousands_mark` is the character that may group thousands in this file, or empty."""
    if cell.lower() in MISSING_VALUES:
        return math.nan
    if thousands_mark and re.fullmatch(rf"[1-9]\d{{0,2}}[{thousands_mark}]\d{{3}}", cell):
        raise InputError(
            f"{location}: the {thousands_mark!r} in {cell!r} may mark decimals or thousands; "
            "use a point for decimals and nothing for thousands"
        )
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        raise InputError(f"{location}: {cell!r} is not a number") from None
