"""Stabilising the white balance, so that a surface keeps its hue as its range changes and others enter the view.

Red and blue each have three adjustments: a log gain, its slope over range, and a log lift. Each estimate takes one
Gauss-Newton step on them, towards the hue that each tracked patch had when it was detected.
"""

import math
from dataclasses import replace

import numpy as np

from ..common.arrays import Array
from ..water.multi_view import ObservationPairs, PatchObservations
from .correction import Correction
from .tone_mapping import KNOTS, ToneMapping, compute_knot_weights

TIME_CONSTANT_S = 60.0  # With which the balance converges to the one for the current view.
MAX_ADJUSTMENT = 0.8  # A larger change is real, as when lamps are switched on.
PRIOR_WEIGHT = 1e-4  # Of the squared adjustments, relative to the mean squared error in sRGB from 0 to 1.
DERIVATIVE_STEP = 0.05
RANGE_BASIS = np.array([np.ones(len(KNOTS)), 4 * (np.minimum(KNOTS, 0.75) - 0.5)])


class WhiteBalanceStabilizer:
    def __init__(self) -> None:
        self._anchor: Correction | None = None  # Of the frame in which the patches were detected.
        self._anchor_age_s = 0.0
        self._adjustments = np.zeros(6)

    def stabilize(
        self, correction: Correction, pairs: ObservationPairs | None, is_reinitialised: bool, elapsed_s: float
    ) -> Correction:
        """Return `correction`, adjusted so that `pairs` retain their hue. `is_reinitialised` starts new pairs."""
        self._anchor_age_s += elapsed_s
        self._adjustments *= math.exp(-elapsed_s / TIME_CONSTANT_S)
        if pairs and self._anchor:
            first = self._anchor.tone_mapping.map_colours(*_prepare_patches(pairs.first, self._anchor))
            step = self._solve_step(correction.tone_mapping, first, _prepare_patches(pairs.current, correction))
            self._adjustments = (self._adjustments + step).clip(-MAX_ADJUSTMENT, MAX_ADJUSTMENT)
        correction = replace(correction, tone_mapping=_adjust_tone_mapping(correction.tone_mapping, self._adjustments))
        if is_reinitialised:
            self._anchor = correction
            self._anchor_age_s = 0.0
        return correction

    def _solve_step(self, tone: ToneMapping, first: Array, patches: tuple[Array, Array]) -> Array:
        """`first` is the 3 x N sRGB that `patches`, from `_prepare_patches`, had when they were detected."""
        candidates = [np.zeros(6), self._adjustments, *(self._adjustments + DERIVATIVE_STEP * np.eye(6))]
        colours = np.array([first, *(_adjust_tone_mapping(tone, row).map_colours(*patches) for row in candidates)])
        expected, unadjusted, current, *perturbed = (colours - colours.mean(1, keepdims=True)).reshape(len(colours), -1)
        expected = unadjusted + math.exp(-self._anchor_age_s / TIME_CONSTANT_S) * (expected - unadjusted)
        jacobian = (np.array(perturbed) - current) / DERIVATIVE_STEP
        prior_weight = PRIOR_WEIGHT * first.shape[1]
        gradient = jacobian @ (expected - current) - prior_weight * self._adjustments
        return np.asarray(np.linalg.solve(jacobian @ jacobian.T + prior_weight * np.eye(6), gradient))


def _prepare_patches(observations: PatchObservations, correction: Correction) -> tuple[Array, Array]:
    """Return the arguments of `ToneMapping.map_colours`."""
    colours = observations.correct_illumination(correction.water.illumination).colours
    return (
        correction.to_reference_range(colours, observations.ranges),
        compute_knot_weights(observations.ranges, correction.water.reference),
    )


def _adjust_tone_mapping(tone: ToneMapping, adjustments: Array) -> ToneMapping:
    by_channel = np.array([adjustments[:3], (0, 0, 0), adjustments[3:]])
    gains = np.exp(by_channel[:, :2] @ RANGE_BASIS)
    lift = tone.lift * np.exp(by_channel[:, 2])
    return replace(tone, gains=gains * tone.gains, offsets=gains * tone.offsets, lift=lift)
