"""Estimation of the water parameters from patches observed at two ranges, which needs no black or grey surface.

The camera's gain may change between the two observations, so it is estimated too. Ranges need a constant unit, not a
metric one. The six parameters are the RGB attenuation and the log of the RGB backscatter's slope at zero range.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from .fitting import ATTENUATION_RANGE
from .illumination import compute_flat_field_gains, evaluate_basis
from .model import Water
from .range_bins import NOISE_FLOOR

# Each *_SIGMAS is a (brightness, hue) pair in log units.
SURFACE_SIGMAS = (0.15, 0.04)  # Change of a surface's colour between two observations.
GAIN_SIGMAS = (0.15, 0.02)  # Change of the camera's gain between two observations.
ATTENUATION_SIGMAS = (0.1, 0.15)  # Error of the single-frame attenuation, per reference range.
BACKSCATTER_SIGMAS = (0.3, 0.2)  # Error of the single-frame log backscatter slope.
HUE_SIGMA_FACTORS = np.array([2, 0, 1])  # Relative to green, red deviates twice as much as blue.
EFFECTIVE_PAIR_COUNT = 6  # Per frame: errors are correlated between neighbouring patches and consecutive frames.
GREEN_OFFSET_FRACTION = 0.02  # Of green, added before the log so that a channel with no signal has no residual.
MEMORY_FRAMES = 30  # Time constant of the exponential forgetting, in frames of full-weight pairs.
DISCOUNT_FACTOR = 0.7
DERIVATIVE_STEP = 0.01


class PatchObservations(NamedTuple):
    colours: Array  # 3 x N linear light.
    ranges: Array  # N ray lengths.
    positions: Array  # N x 2 (x, y) image coordinates, from 0 to 1.

    def select(self, indices: Array) -> "PatchObservations":
        return PatchObservations(self.colours.take(indices, axis=1), self.ranges[indices], self.positions[indices])

    def correct_illumination(self, illumination: Array) -> "PatchObservations":
        """Apply the flat-field correction for the coefficients `illumination`."""
        if not illumination.any():
            return self
        gains = compute_flat_field_gains(illumination, evaluate_basis(self.positions))
        return self._replace(colours=self.colours * gains)


class ObservationPairs(NamedTuple):
    """N patches as observed in the frame where they were detected, and in the current frame."""

    first: PatchObservations
    current: PatchObservations
    log_magnification: Array  # N logs of each patch's apparent size in `current` over that in `first`.
    weight: float  # From 0, if the view has not moved since the previous pairs, to 1.

    def compute_residuals(self, water: Water) -> Array:
        """Return 3 x N log(current / first) colours, after `water` has mapped both to their geometric mean range."""
        ranges = np.stack([self.first.ranges, self.current.ranges, np.sqrt(self.first.ranges * self.current.ranges)])
        direct = water.compute_direct_signal(ranges) + 1e-20
        backscatter = water.compute_backscatter(ranges)
        colours = water.to_sensor_rgb(np.stack([self.first.colours, self.current.colours], axis=1))
        at_mean_range = (colours - backscatter[:, :2]) * (direct[:, 2:] / direct[:, :2]) + backscatter[:, 2:]
        log_colours = np.log(at_mean_range.clip(0) + GREEN_OFFSET_FRACTION * colours[1] + NOISE_FLOOR)
        return np.asarray(log_colours[:, 1] - log_colours[:, 0])


class MultiViewWaterEstimator:
    """Accumulates observation pairs as a quadratic cost on the six parameters, in information form."""

    def __init__(self) -> None:
        self._information = np.zeros((6, 6))
        self._information_vector = np.zeros(6)

    def add_pairs(self, pairs: ObservationPairs, water: Water) -> None:
        """Add `pairs`, linearised at `water`, the current estimate."""
        log_range_ratio = np.log(pairs.first.ranges / pairs.current.ranges)
        excitation = max(float(np.mean(log_range_ratio * pairs.log_magnification)), 0)
        # A depth change without matching magnification, such as a jump in scale, gets no weight.
        weight = (
            pairs.weight * (2 * excitation / (np.mean(log_range_ratio**2 + pairs.log_magnification**2) + 1e-9)) ** 2
        )
        information, gradient = _build_normal_equations(pairs, water)
        forgetting_factor = 1 - weight / MEMORY_FRAMES
        self._information = forgetting_factor * self._information + weight * information
        self._information_vector = forgetting_factor * self._information_vector + weight * (
            information @ _to_parameters(water) - gradient
        )

    def discount_information(self) -> None:
        """Multiply the accumulated information by DISCOUNT_FACTOR."""
        self._information = DISCOUNT_FACTOR * self._information
        self._information_vector = DISCOUNT_FACTOR * self._information_vector

    def refine_water(self, water: Water, fixed_attenuation: bool) -> Water:
        """Return the posterior, with the single-frame fit `water` as the prior.

        If `fixed_attenuation`, only the backscatter changes.
        """
        if not self._information.any():
            return water
        prior = np.zeros((6, 6))
        prior[:3, :3] = _make_precision(*ATTENUATION_SIGMAS) * (1e12 if fixed_attenuation else water.reference**2)
        prior[3:, 3:] = _make_precision(*BACKSCATTER_SIGMAS)
        return _replace_parameters(
            water, np.linalg.solve(self._information + prior, self._information_vector + prior @ _to_parameters(water))
        )


def _to_parameters(water: Water) -> Array:
    return np.r_[water.attenuation, np.log(water.backscatter * (water.veiling_light + NOISE_FLOOR))]


def _replace_parameters(water: Water, parameters: Array) -> Water:
    backscatter = np.exp(parameters[3:].clip(max=0)) / (water.veiling_light + NOISE_FLOOR)
    return replace(
        water, attenuation=parameters[:3].clip(*ATTENUATION_RANGE), backscatter=backscatter.clip(*ATTENUATION_RANGE)
    )


def _make_precision(brightness_sigma: float, hue_sigma: float) -> Array:
    """Return the 3 x 3 inverse covariance of RGB with common `brightness_sigma`, and `hue_sigma` relative to green."""
    return np.linalg.inv(brightness_sigma**2 + np.diag(np.square(hue_sigma * HUE_SIGMA_FACTORS)))


def _build_normal_equations(pairs: ObservationPairs, water: Water) -> tuple[Array, Array]:
    """Return the 6 x 6 information matrix and the gradient at `water`, with the three camera gains marginalised."""
    residuals = pairs.compute_residuals(water)
    precision = _make_precision(*SURFACE_SIGMAS)
    attenuation_perturbed = replace(water, attenuation=water.attenuation + DERIVATIVE_STEP)
    backscatter_perturbed = replace(water, backscatter=water.backscatter * np.exp(DERIVATIVE_STEP))
    jacobian = np.vstack(
        [
            (pairs.compute_residuals(attenuation_perturbed) - residuals) / DERIVATIVE_STEP,
            (pairs.compute_residuals(backscatter_perturbed) - residuals) / DERIVATIVE_STEP,
            np.ones_like(residuals),
        ]
    )
    deviations = residuals - np.median(residuals, axis=1, keepdims=True)
    weights = EFFECTIVE_PAIR_COUNT / residuals.shape[1] / (1 + (deviations * (precision @ deviations)).sum(axis=0) / 6)
    weights *= np.minimum(water.reference / pairs.first.ranges, 1) ** 2  # Depth error grows with range.
    information = np.tile(precision, (3, 3)) * ((weights * jacobian) @ jacobian.T)
    gradient = (weights * jacobian * np.tile(precision @ residuals, (3, 1))).sum(axis=1)
    gain_elimination = information[:6, 6:] @ np.linalg.inv(information[6:, 6:] + _make_precision(*GAIN_SIGMAS))
    return information[:6, :6] - gain_elimination @ information[6:, :6], gradient[:6] - gain_elimination @ gradient[6:]
