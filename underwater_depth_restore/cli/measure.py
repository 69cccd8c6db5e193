"""`uwdr measure`."""

import argparse
from functools import partial
from pathlib import Path

from ..common.errors import InputError
from ..common.files import check_replaceable, has_text_prefix, write_atomic
from ..common.tables import format_csv, format_table
from ..mapping.measurement_tables import RESULT_COLUMNS, MeasurementRequest, measure_requests, read_requests
from ..mapping.surface_sources import SurfaceSource

QUANTITY_HELP = {
    "length": "The length of the straight lines between two or more pixels.",
    "area": "The planar area of the polygon with these corners.",
    "plane-distance": "The distance of the last pixel from the plane through the other three or more.",
    "rugosity": "Profile over chord between two pixels, or surface over planar area in a polygon.",
}
DECIMALS = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, help="An output directory of uwdr map or uwdr run.")
    parser.add_argument("--frame", default="", help="The name of the frame that the pixels are in.")
    for quantity, help_text in QUANTITY_HELP.items():
        parser.add_argument(
            f"--{quantity}", dest=quantity, nargs="+", action="append", default=[], metavar="U,V", help=help_text
        )
    parser.add_argument("--pixels", type=Path, help="A CSV with one pixel a row: name,frame,quantity,u,v.")
    parser.add_argument("-o", "--out", type=Path, help="Also write the results to this CSV file.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an earlier file of results.")


def run_command(arguments: argparse.Namespace) -> int:
    requests = [
        MeasurementRequest(f"{quantity} {number}", arguments.frame, quantity, _parse_pixels(quantity, texts))
        for quantity in QUANTITY_HELP
        for number, texts in enumerate(vars(arguments)[quantity], 1)
    ]
    if arguments.pixels:
        requests += read_requests(arguments.pixels, arguments.frame)
    if not requests:
        raise InputError(f"nothing to measure: give --{', --'.join(QUANTITY_HELP)} or --pixels")
    if arguments.out:
        if arguments.out.suffix.lower() != ".csv":
            raise InputError(f"the results are CSV, but the output is {arguments.out}; expected a name ending in .csv")
        is_result = partial(has_text_prefix, prefix=",".join(RESULT_COLUMNS) + "\r\n")
        check_replaceable([arguments.out], is_result, filter(None, [arguments.pixels]), arguments.overwrite)
    rows = measure_requests(SurfaceSource(arguments.directory), requests)
    failed_rows = [row for row in rows if row["error"]]
    if len(failed_rows) < len(rows):
        printed_columns = RESULT_COLUMNS if failed_rows else RESULT_COLUMNS[:-1]
        print(format_table([{name: row[name] for name in printed_columns} for row in rows], DECIMALS))
        if arguments.out:
            write_atomic(arguments.out, format_csv(rows).encode())
            print(f"wrote {arguments.out}")
    if failed_rows:
        prefix = f"{len(failed_rows)} of {len(rows)} failed, starting with " if len(rows) > 1 else ""
        raise InputError(f"{prefix}{failed_rows[0]['name']}: {failed_rows[0]['error']}")
    return 0


def _parse_pixels(quantity: str, texts: list[str]) -> list[tuple[float, float]]:
    """Parse pairs of numbers that are separated by spaces or commas."""
    try:
        numbers = [float(text) for text in " ".join(texts).replace(",", " ").split()]
        return list(zip(numbers[::2], numbers[1::2], strict=True))
    except ValueError:
        raise InputError(f"--{quantity} is {' '.join(texts)!r}; expected pixels such as 120,80 310,95") from None
