"""Estimation of the illumination field from a moving camera: the field is fixed in the image while the scene moves.

There are two measurements. A tracked patch samples the field along its path across the image, and views of different
scenes are uniformly bright on average. A stationary camera provides neither.
"""

from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array
from .illumination import BASIS_DEGREES, BASIS_SIZE, evaluate_basis, evaluate_basis_on_grid
from .model import Water
from .multi_view import EFFECTIVE_PAIR_COUNT, SURFACE_SIGMAS, ObservationPairs
from .samples import SAMPLE_SIZE, PixelSamples

PRIOR_SIGMAS = 0.25 * np.minimum(2 / BASIS_DEGREES.sum(axis=1), 1)  # Of each coefficient.
UNIFORM_VIEW_SIGMA = 0.08  # Log-brightness sigma of one view of a flat, textureless seabed.
RELIEF_WEIGHT = 2.0  # Of a view's relief in that sigma: a camera that follows an object keeps it fixed in the image.
QUADRATIC_BASIS_SIZE = 5
MEMORY_VIEWS = 30  # Time constant of the exponential forgetting, in views.
PAIR_FRAMES_PER_VIEW = 10  # Frames of full-weight observation pairs that count as one view.
RECENT_VIEW_COUNT = 8
MATCH_GRID_SIZE = (6, 4)
# Two views match if MIN_MATCHING_FRACTION of their blocks correlate above MIN_BLOCK_CORRELATION.
MIN_BLOCK_CORRELATION = 0.5
MIN_MATCHING_FRACTION = 0.25
FULL_CORRECTION_AMPLITUDE = 0.5  # The field is fully corrected if a frame shows it at this relative amplitude.
# RMS log brightness of the field: (no tint, full tint). Without a lamp's falloff, a tint is the scene's or the water's.
TINTED_FIELD_AMPLITUDES = (0.25, 0.4)


class View(NamedTuple):
    """N samples of a frame's surfaces, at the reference range and without flat-field correction."""

    log_colours: Array  # 3 x N.
    cell_indices: Array  # N indices into the SAMPLE_SIZE grid.
    relief: float  # From `compute_relief`.


def compute_relief(samples: PixelSamples) -> float:
    """Return the relative RMS deviation of inverse range from a quadratic. It is near 0 for a seabed or a hull."""
    inverse_ranges = 1 / samples.ranges
    basis = evaluate_basis_on_grid(SAMPLE_SIZE)[:, :QUADRATIC_BASIS_SIZE].take(samples.cell_indices, axis=0)
    basis -= basis.mean(axis=0)
    coefficients = np.linalg.solve(basis.T @ basis + np.eye(QUADRATIC_BASIS_SIZE), inverse_ranges @ basis)
    return float(np.std(inverse_ranges - basis @ coefficients) / inverse_ranges.mean())


class IlluminationEstimator:
    """Recursive least-squares estimate of the field's `coefficients`, in information form."""

    def __init__(self) -> None:
        self._information = np.zeros((BASIS_SIZE, BASIS_SIZE))
        self._information_vector = np.zeros((BASIS_SIZE, 3))
        self._recent_views: deque[Array] = deque(maxlen=RECENT_VIEW_COUNT)
        self.coefficients = np.zeros((3, BASIS_SIZE))

    def add_pairs(self, pairs: ObservationPairs, water: Water) -> None:
        """Update the fit with `pairs`, which must already be flat-field corrected by `water.illumination`."""
        basis = evaluate_basis(pairs.current.positions) - evaluate_basis(pairs.first.positions)
        residuals = pairs.compute_residuals(water)
        residuals -= np.median(residuals, axis=1, keepdims=True)
        # A surface that approached the camera may brighten by more than `water` explains.
        variance = SURFACE_SIGMAS[0] ** 2 + residuals[1] ** 2 + (2 * pairs.log_magnification) ** 2
        weights = 2 * EFFECTIVE_PAIR_COUNT / len(variance) / variance
        self._update_fit(
            basis, residuals + water.illumination @ basis.T, pairs.weight * weights, pairs.weight / PAIR_FRAMES_PER_VIEW
        )

    def add_view(self, view: View, weight: float) -> None:
        """Update the fit with `view`, of which the fraction `weight` is new."""
        sigma = UNIFORM_VIEW_SIGMA + _compute_texture_variance(view.log_colours[1]) + RELIEF_WEIGHT * view.relief
        weights = np.full(len(view.cell_indices), weight / sigma**2 / np.prod(SAMPLE_SIZE))
        self._update_fit(evaluate_basis_on_grid(SAMPLE_SIZE)[view.cell_indices], view.log_colours, weights, weight)

    def register_view(self, normalised_image: Array) -> bool:
        """Store and return True for an H x W contrast-`normalised_image` that matches no recent view.

        The first two views are stored but return False, because a single scene cut is not camera motion.
        """
        detail = cv2.resize(normalised_image, SAMPLE_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
        detail -= detail.mean()
        if any(
            np.mean(_compute_block_correlation(detail, recent) > MIN_BLOCK_CORRELATION) >= MIN_MATCHING_FRACTION
            for recent in self._recent_views
        ):
            return False
        self._recent_views.append(detail)
        return len(self._recent_views) > 2

    def scale_to_view(self, view: View) -> Array:
        """Return `coefficients` scaled by the field's amplitude in `view`, so that they vanish when lamps go off."""
        log_colours, cell_indices, _ = view
        if not self.coefficients.any() or len(cell_indices) < 2:
            return self.coefficients
        log_brightness = log_colours[1]
        pattern = (evaluate_basis_on_grid(SAMPLE_SIZE) @ self.coefficients[1].astype(np.float32))[cell_indices]
        pattern -= pattern.mean()
        regulariser = _compute_texture_variance(log_brightness) / 4 + 1e-4
        amplitude = (np.mean(pattern * log_brightness) + regulariser) / (np.mean(pattern**2) + regulariser)
        return np.asarray(self.coefficients * np.clip(amplitude / FULL_CORRECTION_AMPLITUDE, 0, 1))

    def _update_fit(self, basis: Array, values: Array, weights: Array, view_count: float) -> None:
        """Add weighted linear measurements. Centring `basis` eliminates a free constant, the exposure."""
        basis = basis - np.average(basis, axis=0, weights=weights + 1e-12).astype(np.float32)
        weighted = basis.T * weights.astype(np.float32)
        forgetting_factor = 1 - view_count / MEMORY_VIEWS
        self._information = forgetting_factor * self._information + weighted @ basis
        self._information_vector = forgetting_factor * self._information_vector + weighted @ values.T
        information = self._information + np.diag(PRIOR_SIGMAS**-2)
        green = self._information_vector[:, 1]
        brightness = np.linalg.solve(information, green)
        size = QUADRATIC_BASIS_SIZE  # A tint of higher degree extrapolates false colours to unmeasured corners.
        tint = np.linalg.solve(information[:size, :size], (self._information_vector - green[:, None])[:size])
        self.coefficients = np.tile(brightness, (3, 1))
        self.coefficients[:, :size] += np.interp(np.linalg.norm(brightness), TINTED_FIELD_AMPLITUDES, (0, 1)) * tint.T


def _compute_texture_variance(log_brightness: Array) -> float:
    """Estimated from samples three cells apart, between which a smooth illumination field barely changes."""
    return float(np.mean(np.square(log_brightness[3:] - log_brightness[:-3])) / 2) if len(log_brightness) > 3 else 1.0


def _compute_block_correlation(first: Array, second: Array) -> Array:
    """Normalised cross-correlation in each block of a MATCH_GRID_SIZE grid."""
    products = (
        cv2.resize(a * b, MATCH_GRID_SIZE, interpolation=cv2.INTER_AREA)
        for a, b in ((first, second), (first, first), (second, second))
    )
    cross, first_power, second_power = products
    return np.asarray(cross / np.sqrt(first_power * second_power + 1e-6))
