"""Reading depth priors from CSV files, including spreadsheet exports."""

import math
from pathlib import Path

import numpy as np

from ...common.arrays import Array, Size
from ...common.errors import InputError
from ...geometry.camera import rescale_pixels
from ...inputs.units import check_prior_grid, exceeds_visible_range
from .tables import PIXEL_UNITS, U_NAMES, V_NAMES, Column, read_table

UNIT_FACTORS = PIXEL_UNITS | {"m": 1.0, "metres": 1.0, "meters": 1.0, "cm": 0.01, "mm": 0.001}
COLUMNS = (
    Column(U_NAMES, UNIT_FACTORS),
    Column(V_NAMES, UNIT_FACTORS),
    Column(("z", "depth", "d"), UNIT_FACTORS),
    Column(("sigma", "std", "error"), UNIT_FACTORS, is_required=False),
)
UNIT_ADVICE = "name the column depth_mm or depth_cm"


def read_priors(path: Path, size: Size, grid_size: tuple[float, ...] = ()) -> Array:
    """Return N x 4 priors: u and v in pixels of an image of (width, height) `size`, then z and sigma in metres.

    Sigma is NaN if it is not given. `grid_size` is the (width, height) that the file's pixel coordinates refer to, if
    that is not `size`.
    """
    rounded_grid_size = (round(grid_size[0]), round(grid_size[1])) if grid_size else None
    table = _read_prior_rows(path, rounded_grid_size or size)
    if exceeds_visible_range(table[:, 2]):
        raise InputError(f"{path}: most depths exceed the visible range; if they are not in metres, {UNIT_ADVICE}")
    if rounded_grid_size is None:
        check_prior_grid(table[:, :2], size, f"the priors in {path}", "--priors-size")
    else:
        table[:, :2] = rescale_pixels(table[:, :2], rounded_grid_size, size)
    return table


def _read_prior_rows(path: Path, size: Size) -> Array:
    """Return the sorted N x 4 rows of `path`, without duplicates and rows that have no positive, finite depth."""
    rows = []
    for row in read_table(path, COLUMNS, "priors", "u,v,depth or row,column,depth"):
        u, v, z, sigma = row.numbers.values()
        if not 0 < z < math.inf:
            continue
        if not (-1 <= u <= size[0] and -1 <= v <= size[1]):
            raise InputError(
                f"{row.location}: column {u:g}, row {v:g} is not in the "
                f"{size[0]}x{size[1]} image; if the coordinates refer to another size, set --priors-size"
            )
        if z >= 200:
            raise InputError(
                f"{row.location}: depth is {z:g} m; expected under 200 m. If it is not in metres, {UNIT_ADVICE}"
            )
        rows.append((u, v, z, -1 if math.isnan(sigma) else sigma))
    table = np.array(sorted(set(rows))).reshape(-1, 4)
    table[table[:, 3] < 0, 3] = np.nan
    return table
