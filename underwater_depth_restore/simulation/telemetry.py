"""ArduSub's MAVLink messages for a simulated dive."""

import heapq
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as dialect

from ..common.arrays import Array
from ..geometry.transforms import from_euler_angles, to_roll_pitch_yaw
from ..sensors.sources.pressure import PASCALS_PER_METRE
from .dive import Dive
from .dive_settings import DiveSettings
from .sensors import ATMOSPHERIC_PRESSURE_PA, IMU_BIAS, START_NS, SURFACE_HEIGHT_M

RATES_HZ = {"attitude": 10.0, "pressure": 2.0, "position": 3.0}
BOOT_DURATION_S = 600.0  # At the dive's time 0.
ATTITUDE_NOISE_RAD = math.radians(0.1)
DEPTH_NOISE_M = 0.01
LOG_MARGIN_S = 10.0  # A log starts this long before the dive, and ends this long after it.
MEAN_JITTER_S = 0.02  # Of the exponentially distributed transport delay.


def generate_packets(
    compute_body_pose: Callable[[float], Array], start_s: float, end_s: float, seed: int
) -> Iterator[tuple[float, bytes]]:
    """Yield the arrival time in seconds on the dive's clock, and the packet, of each message from `start_s` to `end_s`.

    `compute_body_pose` is as `Dive.compute_body_pose`. The sensors' errors are those of `SensorSimulator`.
    """
    rng = np.random.default_rng([seed, 4])
    encoder = dialect.MAVLink(None, srcSystem=1, srcComponent=1)
    schedules = [[(float(t), name) for t in np.arange(start_s, end_s, 1 / rate)] for name, rate in RATES_HZ.items()]
    arrival_s = -math.inf
    for time_s, name in heapq.merge(*schedules):
        arrival_s = max(arrival_s, time_s + rng.exponential(MEAN_JITTER_S))
        boot_ms = round((BOOT_DURATION_S + time_s) * 1000)
        for message in _simulate_messages(encoder, name, boot_ms, compute_body_pose(time_s), rng):
            yield arrival_s, bytes(message.pack(encoder))


def _simulate_messages(encoder: Any, name: str, boot_ms: int, pose: Array, rng: np.random.Generator) -> list[Any]:
    if name == "attitude":
        noise = from_euler_angles(*rng.normal(0, ATTITUDE_NOISE_RAD, 3))
        roll, pitch, yaw = to_roll_pitch_yaw(pose[:3, :3] @ IMU_BIAS @ noise)
        heading = math.remainder(math.pi / 2 - yaw, math.tau)
        return [encoder.attitude_encode(boot_ms, roll, -pitch, heading, 0, 0, 0)]
    depth_m = SURFACE_HEIGHT_M - pose[2, 3] + rng.normal(0, DEPTH_NOISE_M)
    if name == "position":
        return [encoder.global_position_int_encode(boot_ms, 0, 0, 0, round(-1000 * depth_m), 0, 0, 0, 0)]
    return [
        encoder.scaled_pressure_encode(boot_ms, ATMOSPHERIC_PRESSURE_PA / 100, 0, 3500),
        encoder.scaled_pressure2_encode(
            boot_ms, (ATMOSPHERIC_PRESSURE_PA + PASCALS_PER_METRE * depth_m) / 100, 0, 1500
        ),
    ]


def write_dive_tlog(path: Path, settings: DiveSettings) -> None:
    """Write the log of the dive that `settings` describe to the new file `path`."""
    end_s = settings.seconds + LOG_MARGIN_S
    write_tlog(path, generate_packets(Dive(settings).compute_body_pose, -LOG_MARGIN_S, end_s, settings.seed))


def write_tlog(path: Path, packets: Iterator[tuple[float, bytes]]) -> None:
    """Write the output of `generate_packets` to the new file `path`."""
    with path.open("xb") as file:
        for arrival_s, packet in packets:
            file.write((START_NS // 1000 + round(arrival_s * 1e6)).to_bytes(8, "big") + packet)
