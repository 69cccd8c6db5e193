"""Reading a CSV of time, depth and attitude."""

import math
from pathlib import Path

import numpy as np

from ....common.arrays import Array
from ....common.errors import InputError
from ....geometry.transforms import from_euler_angles
from ...telemetry import MAX_GAP_S, Attitude, Series, TelemetryLog, from_ned_angles
from ..tables import Column, read_table

ANGLE_UNITS = {"": 1.0, "rad": 1.0, "radians": 1.0, "deg": math.pi / 180, "degrees": math.pi / 180}
COLUMNS = (
    Column(
        ("time", "timestamp", "stamp", "t", "epoch", "datetime", "seconds"),
        {"": 1.0, "s": 1.0, "sec": 1.0, "seconds": 1.0, "utc": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
        accepts_times=True,
    ),
    Column(("depth",), {"": 1.0, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "ft": 0.3048}),
    Column(("roll",), ANGLE_UNITS),
    Column(("pitch",), ANGLE_UNITS),
    Column(("yaw", "heading"), ANGLE_UNITS),
)
ANGLE_KEYS = ("roll", "pitch", "yaw")
MAX_EPOCH_S = 1e11  # A larger Unix time is in milliseconds, microseconds or nanoseconds.
MAX_DURATION_S = 24 * 3600


def read_csv_log(path: Path) -> TelemetryLog:
    """Read `path`. A row may leave its depth or its angles empty."""
    numbers = []
    units: dict[str, str] = {}
    for row in read_table(path, COLUMNS, "telemetry", "time,depth,roll,pitch,yaw"):
        numbers.append([row.numbers[column.names[0]] for column in COLUMNS])
        units = row.units
    table = np.reshape(numbers, (-1, len(COLUMNS)))
    table = table[np.isfinite(table[:, 0])]
    stamps = table[:, 0]
    while len(stamps) and stamps.min() > MAX_EPOCH_S:
        stamps = stamps / 1000
    depths = Series.from_readings(stamps, table[:, 1])
    angles = Series.from_readings(stamps, table[:, 2:])
    if min(len(depths.stamps), len(angles.stamps)) < 2:
        raise InputError(f"{path} has {len(depths.stamps)} depths and {len(angles.stamps)} attitudes; expected a log")
    if (interval_s := np.median(np.diff(angles.stamps))) > MAX_GAP_S:
        raise InputError(
            f"{path} has an attitude every {interval_s:g} s; expected at most {MAX_GAP_S:g} s. "
            "If the times are in milliseconds, name their column time_ms"
        )
    if np.ptp(stamps) > MAX_DURATION_S:
        raise InputError(f"{path} spans {np.ptp(stamps) / 3600:.0f} hours; expected at most {MAX_DURATION_S // 3600}")
    description = "the depth column"
    if np.median(depths.values) < 0:
        depths = Series(depths.stamps, -depths.values)
        description += ", negated"
    has_unit = np.array([bool(units[key]) for key in ANGLE_KEYS])
    return TelemetryLog(path.name, _list_attitudes(angles, has_unit), depths, description, float(stamps.min()))


def _list_attitudes(angles: Series, has_unit: Array) -> list[Attitude]:
    """Return each possible interpretation of N x 3 `angles`. Columns with `has_unit` are already in radians."""
    factors_by_unit = {"": np.ones(3)}
    if not has_unit.all():
        factors_by_unit = {" in degrees": np.where(has_unit, 1, math.pi / 180)}
        if np.abs(angles.values[:, ~has_unit]).max() <= 2 * math.pi + 0.01:
            factors_by_unit = {" in radians": np.ones(3), **factors_by_unit}
    attitudes = []
    for unit, factors in factors_by_unit.items():
        radians = angles.values * factors
        for convention, rotations in (("NED", from_ned_angles(radians)), ("ENU", from_euler_angles(*radians.T[::-1]))):
            attitudes.append(Attitude(f"{convention} angles{unit}", Series(angles.stamps, rotations)))
    return attitudes
