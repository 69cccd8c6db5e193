"""Measurement requests from a CSV of pixels, and their results as table rows."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..common.files import escape_undecodable_bytes
from ..io.readers.tables import PIXEL_UNITS, U_NAMES, V_NAMES, Column, read_table
from .measuring import QUANTITIES
from .surface_sources import SurfaceSource

NAME_SUFFIXES = {"": 1.0, "name": 1.0}  # As in the heading "file name".
COLUMNS = (
    Column(("name", "label"), NAME_SUFFIXES, is_text=True),
    Column(("frame", "image", "file", "filename"), NAME_SUFFIXES, is_required=False, is_text=True),
    Column(("quantity", "type"), NAME_SUFFIXES, is_required=False, is_text=True),
    Column(U_NAMES, PIXEL_UNITS),
    Column(V_NAMES, PIXEL_UNITS),
)
RESULT_COLUMNS = ("name", "frame", "quantity", "value", "sigma", "unit", "scale_sigma", "error")
MAX_REQUEST_COUNT = 100_000


class MeasurementRequest(NamedTuple):
    name: str
    frame: str
    quantity: str  # A key of QUANTITIES.
    pixels: list[tuple[float, float]]


def read_requests(path: Path, default_frame: str = "") -> list[MeasurementRequest]:
    """Read one pixel a row. The rows with the same name, frame and quantity form one request.

    An empty frame cell repeats the row above. So does an empty name, and an empty quantity under the same name.
    """
    pixels_by_key: dict[tuple[str, str, str], list[tuple[float, float]]] = {}
    name = ""
    frame = default_frame
    quantity = "length"
    for row in read_table(path, COLUMNS, "pixels", "name,frame,quantity,u,v"):
        if row.texts["name"] not in ("", name):
            name = row.texts["name"]
            quantity = "length"
        frame = row.texts["frame"] or frame
        quantity = re.sub(r"[\s_]+", "-", row.texts["quantity"].lower()) or quantity
        if quantity not in QUANTITIES:
            raise InputError(f"{row.location}: unknown quantity {quantity!r}; expected {', '.join(QUANTITIES)}")
        if not name or not all(map(math.isfinite, row.numbers.values())):
            raise InputError(f"{row.location}: the name, u or v is missing")
        pixels_by_key.setdefault((name, frame, quantity), []).append((row.numbers["u"], row.numbers["v"]))
    if not 0 < len(pixels_by_key) <= MAX_REQUEST_COUNT:
        raise InputError(f"{path} has {len(pixels_by_key)} measurements; expected 1 to {MAX_REQUEST_COUNT}")
    return [MeasurementRequest(*key, pixels) for key, pixels in pixels_by_key.items()]


def measure_requests(source: SurfaceSource, requests: Sequence[MeasurementRequest]) -> list[dict[str, Any]]:
    """Return a row of RESULT_COLUMNS for each of `requests`. A failed one has an `error` and no value."""
    rows: list[dict[str, Any]] = [dict.fromkeys(RESULT_COLUMNS) for _ in requests]
    # In order of frame, so that each depth map is read once.
    for request, row in sorted(zip(requests, rows, strict=True), key=lambda pair: pair[0].frame):
        row.update(name=request.name, frame=escape_undecodable_bytes(request.frame), quantity=request.quantity)
        try:
            frame_name = source.find_frame_name(request.frame)
            row["frame"] = escape_undecodable_bytes(frame_name)
            row |= QUANTITIES[request.quantity](source.open_surface(frame_name), request.pixels)._asdict()
        except InputError as error:
            row["error"] = escape_undecodable_bytes(str(error))
    return rows
