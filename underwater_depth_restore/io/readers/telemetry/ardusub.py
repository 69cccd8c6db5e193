"""Selecting ArduSub's attitude, camera tilt and depth from its MAVLink messages."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ....common.errors import InputError
from ....geometry.transforms import from_quaternion, to_roll_pitch_yaw
from ....sensors.sources.pressure import PASCALS_PER_METRE
from ...source_clock import SourceClock
from ...telemetry import Attitude, Series, TelemetryLog, from_ned_angles
from .mavlink_messages import MavlinkMessage, read_mcap_messages, read_tlog_messages

FieldDecoder = Callable[[dict[str, Any]], Any]
# A log's clock may be set during the dive. Readings that are further than this from the median stamp are omitted.
MAX_MEDIAN_DISTANCE_S = 12 * 3600
MIN_RELATIVE_SPREAD = 0.5  # A message that varies less than this times another's depth is not from the depth sensor.


def _decode_pressure_depth(fields: dict[str, Any]) -> float:
    """`press_abs` is in hectopascals. It is 0 in the SCALED_PRESSURE3 that ArduSub sends for a temperature sensor."""
    return float(fields["press_abs"] * 100 / PASCALS_PER_METRE or math.nan)


def _decode_gimbal_angles(fields: dict[str, Any]) -> tuple[float, float, float]:
    w, x, y, z = fields["q"]
    return to_roll_pitch_yaw(from_quaternion(np.array([x, y, z, w], float)))


# In order of preference. SCALED_PRESSURE is the air in the hull, and so is SCALED_PRESSURE2 on a board with two
# barometers. The altitudes are the autopilot's estimates from the depth sensor.
DEPTH_DECODERS: dict[str, FieldDecoder] = {
    "SCALED_PRESSURE2": _decode_pressure_depth,
    "SCALED_PRESSURE3": _decode_pressure_depth,
    "GLOBAL_POSITION_INT": lambda fields: -fields["relative_alt"] / 1000,
    "VFR_HUD": lambda fields: -fields["alt"],
}
# Roll, pitch and yaw. For a servo, ArduPilot reports them relative to the vehicle. Older firmware sends MOUNT_STATUS.
TILT_DECODERS: dict[str, FieldDecoder] = {
    "GIMBAL_DEVICE_ATTITUDE_STATUS": _decode_gimbal_angles,
    "MOUNT_STATUS": lambda fields: np.radians([fields[f"pointing_{axis}"] / 100 for axis in "bac"]),
}
DECODERS: dict[str, FieldDecoder] = {
    "ATTITUDE": lambda fields: (fields["roll"], fields["pitch"], fields["yaw"]),
    **DEPTH_DECODERS,
    **TILT_DECODERS,
}


def read_mavlink_log(path: Path) -> TelemetryLog:
    """Read the .tlog or BlueOS .mcap file at `path`."""
    read_messages = read_mcap_messages if path.suffix.lower() == ".mcap" else read_tlog_messages
    series = _select_vehicle(_collect_readings(read_messages(path, DECODERS)), path)
    spreads = {name: np.ptp(np.percentile(series[name].values, (1, 99))) for name in DEPTH_DECODERS if name in series}
    depth_name = next(name for name in spreads if spreads[name] >= MIN_RELATIVE_SPREAD * max(spreads.values()))
    vehicle = Series(series["ATTITUDE"].stamps, from_ned_angles(series["ATTITUDE"].values))
    attitudes = [Attitude("ATTITUDE", vehicle)]
    if tilt_name := next((name for name in TILT_DECODERS if name in series), None):
        tilts = Series(series[tilt_name].stamps, from_ned_angles(series[tilt_name].values))
        tilted = Series(vehicle.stamps, vehicle.values @ tilts.interpolate_rotations(vehicle.stamps))
        attitudes.insert(0, Attitude(f"ATTITUDE and {tilt_name}", tilted, includes_tilt=True))
    start_s = min(float(readings.stamps[0]) for readings in series.values())
    return TelemetryLog(path.name, attitudes, series[depth_name], depth_name, start_s)


def _collect_readings(messages: Iterable[MavlinkMessage]) -> dict[tuple[int, int], dict[str, Series]]:
    """Return the series with at least two readings, by sender and message name, on the recorder's clock."""
    rows: dict[tuple[tuple[int, int], str], list[Any]] = defaultdict(list)
    clocks: dict[tuple[tuple[int, int], str], SourceClock] = defaultdict(SourceClock)
    for arrival_s, sender, name, fields in messages:
        with suppress(KeyError, TypeError, ValueError):  # JSON with missing or null fields.
            boot_ms = fields.get("time_boot_ms")
            stamp = clocks[sender, name].convert_stamp(boot_ms / 1000, arrival_s) if boot_ms else arrival_s
            rows[sender, name].append((stamp, np.array(DECODERS[name](fields), float)))
    series: dict[tuple[int, int], dict[str, Series]] = defaultdict(dict)
    for (sender, name), readings in rows.items():
        stamps, values = map(np.array, zip(*readings, strict=True))
        is_near = np.abs(stamps - np.median(stamps)) < MAX_MEDIAN_DISTANCE_S
        if len((valid_readings := Series.from_readings(stamps[is_near], values[is_near])).stamps) > 1:
            series[sender][name] = valid_readings
    return series


def _select_vehicle(series: dict[tuple[int, int], dict[str, Series]], path: Path) -> dict[str, Series]:
    """Return the series of the only sender that has an attitude and a depth."""
    senders = [sender for sender, by_name in series.items() if "ATTITUDE" in by_name]
    if not senders:
        raise InputError(f"{path} has no MAVLink ATTITUDE messages; expected a .tlog, or BlueOS's .mcap")
    senders = [sender for sender in senders if series[sender].keys() & DEPTH_DECODERS.keys()]
    if not senders:
        raise InputError(
            f"{path} has no depth: expected one of {', '.join(DEPTH_DECODERS)}; SCALED_PRESSURE is the air in the hull"
        )
    if len(senders) > 1:
        raise InputError(
            f"{path} has the vehicles {', '.join(str(system) for system, _ in sorted(senders))}; expected one: "
            "select it with pymavlink's mavlogdump.py --source-system"
        )
    return series[senders[0]]
