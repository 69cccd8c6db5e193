"""Formatting rows as aligned text or CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]


def escape_csv_cell(cell: Any) -> Any:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


def get_column_names(rows: Rows) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def format_cell(cell: Any, decimals: int = 3) -> str:
    return "" if cell is None else f"{cell:.{decimals}f}" if isinstance(cell, float) else str(cell)


def format_table(rows: Rows, decimals: int = 3) -> str:
    names = get_column_names(rows)
    lines = [names, *([format_cell(row.get(name), decimals) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    text_flags = [any(isinstance(row.get(name), str) for row in rows) for name in names]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if is_text else cell.rjust(width)
            for cell, width, is_text in zip(line, widths, text_flags, strict=True)
        ).rstrip()
        for line in lines
    )


def format_names(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names`, and append the count of the remainder."""
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def format_csv(rows: Rows) -> str:
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, get_column_names(rows))
    writer.writeheader()
    writer.writerows({name: escape_csv_cell(cell) for name, cell in row.items()} for row in rows)
    return buffer.getvalue()
