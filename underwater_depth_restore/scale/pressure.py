"""Scale from a pressure sensor: the vehicle's change of depth, against the camera's motion along gravity."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array, subsample_rows
from ..tracking.trajectory import HISTORY_S, MAX_POSES, Trajectory, TrajectorySegment
from .measurements import VehicleDepth
from .types import Scale, ScaleMeasurement


@dataclass(frozen=True)
class PressureScaleConfig:
    min_sigma: float = 0.03  # Fresh water is 2.6 % lighter than sea water.
    tilt_sigma: float = math.radians(1.5)  # Of the direction of gravity. A tilt makes level motion look vertical.
    position_sigma: float = 0.004  # Of the camera's vertical motion, as a fraction of the scene's depth.
    min_change_m: float = 0.03
    min_noise_m: float = 0.002
    min_independent_count: int = 2  # However correlated the readings' errors are, they count as this many.
    max_gravity_age_s: float = 1.0
    gravity_smoothing_s: float = 0.5  # In the world frame, where gravity should be constant.
    sample_range: tuple[int, int] = (4, 100)


CONFIG = PressureScaleConfig()


class PressureScaleEstimator:
    def __init__(self) -> None:
        self._readings: deque[VehicleDepth] = deque(maxlen=MAX_POSES)
        self._gravity: deque[tuple[float, ...]] = deque(maxlen=MAX_POSES)  # A stamp, and down in the camera's frame.
        self.warning = ""

    def add_readings(self, stamp: float, readings: Iterable[VehicleDepth], gravity: Array | None) -> None:
        """`gravity` is the unit vector of down in the camera's frame at `stamp`. One source is used until it stops."""
        for reading in readings:
            is_stale = not self._readings or reading.stamp > self._readings[-1].stamp + HISTORY_S
            if is_stale:
                self._readings.clear()
            if is_stale or (reading.source == self._readings[-1].source and reading.stamp > self._readings[-1].stamp):
                self._readings.append(reading)
        if gravity is not None:
            self._gravity.append((stamp, *gravity.tolist()))

    def measure_scale(self, trajectory: Trajectory, camera_delay_s: float = 0.0) -> ScaleMeasurement | None:
        """Over the whole trajectory. In a shorter window, a slow swell would pass for the vehicle's own motion.

        camera_delay_s: by which the camera's stamps are later than those of the IMU and the pressure sensor.
        """
        self.warning = ""
        if not self._readings:
            return None
        source = self._readings[-1].source
        first, last = trajectory.stamps[[0, -1]]
        if not self._gravity or self._gravity[-1][0] < max(last - CONFIG.max_gravity_age_s, first):
            self.warning = (
                f"{source} gives no scale without the direction of gravity: connect imu, and mount the camera"
            )
            return None
        gravity = np.array(self._gravity)
        gravity[:, 0] += camera_delay_s
        gravity = gravity[gravity[:, 0] <= last]
        first = max(first, self._gravity[0][0] + camera_delay_s)
        readings = np.array([(reading.stamp + camera_delay_s, reading.depth_m) for reading in self._readings])
        readings = readings[(first <= readings[:, 0]) & (readings[:, 0] <= last)]
        min_count, max_count = CONFIG.sample_range
        if len(readings) < min_count or not (gravity[:, 0] >= first).any():
            return None
        stamps, depths_m = subsample_rows(readings[::-1], max_count)[::-1].T
        downs = _smooth_gravity(trajectory, gravity[gravity[:, 0] >= first], stamps)
        sigma, factor = fit_pressure_scale(depths_m, trajectory.interpolate(stamps), downs)
        if factor < 0 and sigma < 0.1:
            self.warning = f"{source} says that the vehicle sinks when the camera rises: is the imu upside down?"
        return ScaleMeasurement(source, Scale(math.log(factor), sigma), float(stamps[-1])) if factor > 0 else None


def _smooth_gravity(trajectory: Trajectory, gravity: Array, stamps: Array) -> Array:
    """N x 3 down vectors in the world at `stamps`, from rows of a stamp and down in the camera's frame."""
    gravity = subsample_rows(gravity[::-1], 2 * CONFIG.sample_range[1])
    downs = np.einsum("nij,nj->ni", trajectory.interpolate(gravity[:, 0]).poses[:, :3, :3], gravity[:, 1:])
    weights = np.exp(-np.abs((stamps[:, None] - gravity[:, 0]) / CONFIG.gravity_smoothing_s).clip(max=20))
    return np.asarray(weights @ downs / weights.sum(axis=1, keepdims=True))


def _compute_descents(segment: TrajectorySegment, downs: Array) -> Array:
    """How far the camera has descended. Where gravity seems to move, it has confused a rotation with a translation."""
    to_centroids = np.einsum("nij,nj->ni", segment.poses[1:, :3, :3], segment.centroids[1:])
    steps = downs[1:] * np.diff(segment.positions, axis=0) - to_centroids * np.diff(downs, axis=0)
    return np.cumsum(np.append(0, steps.sum(axis=1)))


def fit_pressure_scale(depths_m: Array, segment: TrajectorySegment, downs: Array) -> tuple[float, float]:
    """The sigma of the log scale, and the factor from the trajectory to metres. It is 0 without vertical motion.

    The sensor's depths are fitted to the camera's descent, and to as much of its level motion as a tilt could explain.
    """
    down = downs.mean(axis=0)
    down /= np.linalg.norm(down) + 1e-9
    depths_m, descents, positions = (
        part - part.mean(axis=0) for part in (depths_m, _compute_descents(segment, downs), segment.positions)
    )
    position_sigma = CONFIG.position_sigma * segment.centroids[-1, 2]
    if np.ptp(depths_m) < CONFIG.min_change_m or np.ptp(descents) < position_sigma:
        return math.inf, 0.0
    terms = np.column_stack([descents, positions - np.outer(positions @ down, down)])
    level_prior = np.diag([0, 1, 1, 1]) / (CONFIG.tilt_sigma * depths_m.std() / descents.std()) ** 2
    residuals = depths_m - descents * (descents @ depths_m) / (descents @ descents)
    for _ in range(2):
        weight = _estimate_independent_fraction(residuals) / (residuals.var() + CONFIG.min_noise_m**2)
        covariance = np.linalg.inv(weight * terms.T @ terms + level_prior)
        coefficients = covariance @ (weight * terms.T @ depths_m)
        residuals = depths_m - terms @ coefficients
    fit_sigma = math.sqrt(covariance[0, 0] / (coefficients[0] ** 2 + 1e-12))
    # Errors in the descents flatten a least-squares slope, so the ratio of the two spreads is taken.
    factor = np.copysign((coefficients[0] * descents + residuals).std() / descents.std(), coefficients[0])
    sigma = math.hypot(fit_sigma, position_sigma / np.ptp(descents), segment.drift_sigma, CONFIG.min_sigma)
    return sigma, float(factor)


def _estimate_independent_fraction(errors: Array) -> float:
    """Of a series of errors, from its autocorrelation. Noise is new in each reading, but swell and drift are not."""
    correlation = max(errors[1:] @ errors[:-1] / (errors @ errors + 1e-12), 0)
    return float(max((1 - correlation) / (1 + correlation), CONFIG.min_independent_count / len(errors)))
