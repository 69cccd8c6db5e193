"""The time offset and the rotation between a camera and a log, from the motion that both measured.

Cross-correlation of the rotation rates proposes offsets over the whole log. Each is then scored robustly, on the
rotation and on the change of depth. `scale.extrinsics` refines an offset of under 0.5 s while the pipeline runs.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....common.arrays import Array, interpolate_rows
from ....geometry.transforms import BODY_FROM_OPTICAL, accumulate_body_motion, solve_procrustes
from ...telemetry import MAX_GAP_S, Attitude, Series

STEP_S = 0.1  # Of the common time grid.
WINDOW_STEPS = 5  # Motion is compared over windows of this many steps.
CORRELATION_S = 1.0  # Samples that are closer in time are not independent.
SAMPLE_WEIGHT = STEP_S / CORRELATION_S
ROTATION_NOISE_RAD = 0.004  # This and the next are per window. Smaller motion is no evidence.
DEPTH_NOISE_M = 0.03
MAX_POSE_GAP_S = 0.6
ENERGY_FLOOR = 1e-3  # Per sample of the saturated rates. It keeps constant rates from correlating.
CANDIDATE_COUNT = 20  # For each interpretation of the log.
REFINEMENT_OFFSETS_S = np.linspace(-0.15, 0.15, 13)
TOLERANCE_S = 0.5  # Offsets that differ by less are one solution.
ITERATION_COUNT = 3
FORWARD_MOUNT = BODY_FROM_OPTICAL[:3, :3]
MOUNT_PRIOR_WEIGHT = 0.5  # An upside-down or backward camera costs four times this in evidence.
MIN_OVERLAP_S = 3.0
MIN_MARGIN = 3.0  # In evidence, between the best offset and any other.
UNEXPLAINED_MARGIN_FACTOR = 1.5
RANK_PENALTY = 0.5  # In evidence, for each earlier interpretation of the log.


class Fit(NamedTuple):
    time_offset_s: float  # A log stamp minus the stamp of a simultaneous frame.
    attitude: Attitude
    platform_from_camera: Array  # 3 x 3, of the optical frame.
    evidence: float  # An approximate log likelihood ratio against an unrelated log.
    max_evidence: float  # What a perfect match would give.
    overlap_s: float  # The duration over which both have motion.
    gravity_sigma: float  # The error in radians that `platform_from_camera` adds to the direction of gravity.

    @property
    def is_significant(self) -> bool:
        """Whether the motion matches the log better than chance."""
        return self.overlap_s >= MIN_OVERLAP_S and self.exceeds_evidence(0)

    def exceeds_evidence(self, evidence: float) -> bool:
        """Whether this fit is clearly better than one with `evidence`. Unexplained motion increases the margin."""
        unexplained = max(self.max_evidence - self.evidence, 0)
        return self.evidence > evidence + MIN_MARGIN + UNEXPLAINED_MARGIN_FACTOR * math.sqrt(unexplained)


def is_unique(fits: Sequence[Fit]) -> bool:
    """Return whether the first of `fits`, from `Aligner.fit_offsets`, determines the offset."""
    return bool(fits) and fits[0].is_significant and all(fits[0].exceeds_evidence(fit.evidence) for fit in fits[1:])


class _Motion(NamedTuple):
    """Changes over the windows that start at `stamps`."""

    stamps: Array
    changes: Array  # A rotation vector in the sensor's frame, and then columns that depend on the sensor.
    is_valid: Array


class Aligner:
    def __init__(self, attitudes: Sequence[Attitude], depths: Series) -> None:
        self._attitudes = attitudes
        self._log_motions = [_compute_log_motion(attitude.rotations, depths) for attitude in attitudes]

    def fit_offsets(self, poses: Series, time_offset_s: float | None = None) -> list[Fit]:
        """Return fits with distinct offsets in order of decreasing evidence, or only the fit at `time_offset_s`.

        poses: the camera's 4 x 4 world-from-camera transforms at any scale, omitting frames without tracking.
        """
        if len(poses.stamps) < 2 or not (camera := _compute_camera_motion(poses)).is_valid.any():
            return []
        fits = []
        for rank, (attitude, log) in enumerate(zip(self._attitudes, self._log_motions, strict=True)):
            if time_offset_s is None:
                groups = [offset + REFINEMENT_OFFSETS_S for offset in _propose_offsets(camera, log)]
            else:
                groups = [np.array([time_offset_s])]
            for offsets in groups:
                fit = _fit_best_offset(camera, log, offsets, attitude)
                fits.append(fit._replace(evidence=fit.evidence - RANK_PENALTY * rank))
        distinct_fits: list[Fit] = []
        for fit in sorted(fits, key=lambda fit: -fit.evidence):
            if all(abs(fit.time_offset_s - other.time_offset_s) > TOLERANCE_S for other in distinct_fits):
                distinct_fits.append(fit)
        return distinct_fits


def _make_grid(series: Series) -> Array:
    return np.asarray(np.arange(int(np.ptp(series.stamps) / STEP_S) + WINDOW_STEPS + 1) * STEP_S + series.stamps[0])


def _difference_windows(grid: Array, totals: Array, is_measured: Array) -> _Motion:
    is_valid = np.lib.stride_tricks.sliding_window_view(is_measured, WINDOW_STEPS + 1).all(axis=1)
    changes = totals[WINDOW_STEPS:] - totals[:-WINDOW_STEPS]
    # Without smoothing, offsets halfway between samples would fit best, because interpolation averages their noise.
    padded = np.pad(changes, ((1, 1), (0, 0)), "edge")
    return _Motion(grid[:-WINDOW_STEPS], (padded[:-2] + changes + padded[2:]) / 3, is_valid)


def _compute_camera_motion(poses: Series) -> _Motion:
    """The last three columns are the translation in the camera's frame."""
    grid = _make_grid(poses)
    totals = interpolate_rows(grid, poses.stamps, accumulate_body_motion(poses.values))
    return _difference_windows(grid, totals, poses.get_gaps(grid) <= MAX_POSE_GAP_S)


def _compute_log_motion(rotations: Series, depths: Series) -> _Motion:
    """The last four columns are the change of depth, and the mean down vector in the platform's frame."""
    grid = _make_grid(rotations)
    poses = np.pad(rotations.values, ((0, 0), (0, 1), (0, 1)))
    angles = interpolate_rows(grid, rotations.stamps, accumulate_body_motion(poses)[:, :3])
    downs = interpolate_rows(grid, rotations.stamps, -rotations.values[:, 2])
    totals = np.column_stack([angles, np.interp(grid, *depths), downs.cumsum(axis=0) / WINDOW_STEPS])
    return _difference_windows(grid, totals, rotations.get_gaps(grid) <= MAX_GAP_S)


def _saturate_rates(motion: _Motion, scale: float) -> Array:
    """Return 3 x N rotation rates over `scale`, limited to unit length so that tracking errors cannot dominate."""
    rates = motion.changes[:, :3].T
    return np.asarray(rates / np.hypot(np.linalg.norm(rates, axis=0), scale) * motion.is_valid)


def _propose_offsets(camera: _Motion, log: _Motion) -> Array:
    """Return the offsets at which the rotation rates correlate best under any mount, and the best one's neighbours."""
    size = len(camera.stamps) + len(log.stamps) - 1
    padded_size = 1 << size.bit_length()

    def correlate(log_column: Array, camera_column: Array) -> Array:
        spectrum = np.fft.rfft(log_column, padded_size) * np.fft.rfft(camera_column[::-1], padded_size)
        return np.fft.irfft(spectrum)[:size]

    scale = 2 * np.median(np.linalg.norm(camera.changes[camera.is_valid, :3], axis=1)) + ROTATION_NOISE_RAD
    log_rates = _saturate_rates(log, scale)
    camera_rates = _saturate_rates(camera, scale)
    counts = correlate(log.is_valid, camera.is_valid).clip(1)
    log_sums = np.array([correlate(rates, camera.is_valid) for rates in log_rates])
    camera_sums = np.array([correlate(log.is_valid, rates) for rates in camera_rates])
    products = np.array([[correlate(first, second) for second in camera_rates] for first in log_rates])
    covariances = (products - log_sums[:, None] * camera_sums / counts).transpose(2, 0, 1)
    singular_values = np.linalg.svd(covariances, compute_uv=False)
    singular_values[:, 2] *= np.sign(np.linalg.det(covariances))
    energies = correlate(np.square(log_rates).sum(axis=0), camera.is_valid)
    energies += correlate(log.is_valid, np.square(camera_rates).sum(axis=0))
    energies += ENERGY_FLOOR * counts - (np.square(log_sums) + np.square(camera_sums)).sum(axis=0) / counts
    scores = -counts * np.log1p(-(2 * singular_values.sum(axis=1) / energies.clip(1e-9)).clip(0, 0.999))
    offsets = log.stamps[0] - camera.stamps[-1] + STEP_S * np.arange(size)
    is_rising = np.diff(scores, prepend=-np.inf, append=-np.inf) > 0
    is_peak = is_rising[:-1] & ~is_rising[1:]
    peaks = offsets[is_peak][np.argsort(-scores[is_peak])[:CANDIDATE_COUNT]]
    return np.append(peaks, peaks[0] + 2 * TOLERANCE_S * np.array([-1, 1]))  # The neighbours expose a wide peak.


def _fit_best_offset(camera: _Motion, log: _Motion, offsets: Array, attitude: Attitude) -> Fit:
    """Fit the mount at each of T `offsets` by iteratively reweighted least squares, and return the best fit."""
    times = camera.stamps[camera.is_valid] + offsets[:, None]
    first, last = np.searchsorted(log.stamps, [times.min(), times.max()])
    nearby = slice(max(first - 1, 0), last + 1)
    is_valid = np.interp(times, log.stamps[nearby], log.is_valid[nearby], left=0, right=0) == 1
    changes = interpolate_rows(times, log.stamps[nearby], log.changes[nearby])
    log_rates, depth_changes, downs = np.split(changes, [3, 4], axis=2)
    camera_rates, translations = np.split(camera.changes[camera.is_valid], 2, axis=1)
    sample_weights = SAMPLE_WEIGHT * is_valid[..., None]

    residuals = np.square(camera_rates).sum(axis=1, keepdims=True) + np.square(log_rates).sum(axis=2, keepdims=True)
    for _ in range(ITERATION_COUNT):
        weights = sample_weights / (residuals + ROTATION_NOISE_RAD**2)
        covariances = (weights * log_rates).swapaxes(1, 2) @ camera_rates
        mounts = solve_procrustes(covariances + MOUNT_PRIOR_WEIGHT * FORWARD_MOUNT)
        errors = camera_rates - log_rates @ mounts
        residuals = np.square(errors).sum(axis=2, keepdims=True)
    evidence = _compute_evidence(camera_rates[None], errors, sample_weights, ROTATION_NOISE_RAD)

    descents = ((downs @ mounts) * translations).sum(axis=2, keepdims=True)
    weights = sample_weights / (descents**2 + _average(np.abs(descents), sample_weights) ** 2 + 1e-12)
    factors = _average(descents * depth_changes, weights) / (_average(descents**2, weights) + 1e-12)
    depth_errors = depth_changes - factors.clip(0) * descents
    evidence += _compute_evidence(depth_changes, depth_errors, sample_weights, DEPTH_NOISE_M) / 2
    max_evidence = _compute_evidence(camera_rates[None], 0 * errors, sample_weights, ROTATION_NOISE_RAD)
    max_evidence += _compute_evidence(depth_changes, 0 * depth_errors, sample_weights, DEPTH_NOISE_M) / 2
    evidence += MOUNT_PRIOR_WEIGHT * ((mounts * FORWARD_MOUNT).sum(axis=(1, 2)) - 3)

    best = int(evidence.argmax())
    gravity_sigma = _compute_gravity_sigma(covariances[best] @ mounts[best].T, _average(downs, sample_weights)[best, 0])
    overlap_s = float(STEP_S * is_valid[best].sum())
    return Fit(
        float(offsets[best]),
        attitude,
        mounts[best],
        float(evidence[best]),
        float(max_evidence[best]),
        overlap_s,
        gravity_sigma,
    )


def _average(values: Array, weights: Array) -> Array:
    """Return the T x 1 x C mean of T x N x C `values` over N, with T x N x 1 `weights`."""
    return np.asarray((weights * values).sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-12))


def _compute_evidence(values: Array, errors: Array, weights: Array, noise: float) -> Array:
    """Return T weighted sums of log(squared deviation of `values` / that of `errors`), for T x N x C arrays.

    The logarithm limits each outlier's influence. A constant rate is no evidence, because it fits any offset.
    """
    ratios = _compute_deviations(values, weights, noise) / _compute_deviations(errors, weights, noise)
    return np.asarray((weights * np.log(ratios)).sum(axis=(1, 2)))


def _compute_deviations(values: Array, weights: Array, noise: float) -> Array:
    """Return T x N x 1 squared distances from the geometric median (Weiszfeld's algorithm), plus `noise` squared."""
    squares = np.square(values).sum(axis=2, keepdims=True) + noise**2
    for _ in range(ITERATION_COUNT):
        median = _average(values, weights / np.sqrt(squares))
        squares = np.square(values - median).sum(axis=2, keepdims=True) + noise**2
    return np.asarray(squares)


def _compute_gravity_sigma(covariance: Array, down: Array) -> float:
    """`covariance` is the 3 x 3 sum of the two sensors' rate products in the platform's frame, over their variance."""
    eigenvalues, axes = np.linalg.eigh(covariance + covariance.T)
    information = (eigenvalues.sum() - eigenvalues).clip(0) + 1  # About each of `axes`, with a prior of 1 radian.
    return math.sqrt(np.sum((1 - np.square(down @ axes)) / information))
