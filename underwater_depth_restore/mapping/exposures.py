"""Each keyframe's exposure and white balance, from the surface that it shares with the others.

In each channel, the log of a restored colour is the vertex's own value plus the keyframe's gain. Terms in image
position and depth, common to all keyframes, absorb what the water's fit left. Without them, a surface that brightens
as the camera nears it would make the gains drift along the dive.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from ..common.arrays import Array
from ..water.illumination import BASIS_DEGREES, evaluate_basis

FIELD_SIZE = int((BASIS_DEGREES.sum(axis=1) <= 2).sum())  # The illumination basis up to the quadratic terms.
DEPTH_KNOTS = np.log([0.4, 0.65, 1.55, 2.4])  # Of the log depth ratio. The term is linear between them, and 0 at 1.
# The priors' weights, relative to one observation. They fix the gauge, so that the mean colour does not change.
EXPOSURE_PRIOR_WEIGHT = 1.0
SHARED_PRIOR_WEIGHT = 0.01  # For each keyframe.
RESIDUAL_SCALE = 0.05  # Of the Cauchy loss on log colour.
ITERATION_COUNT = 3
LEVEL_OFFSET = 2.0  # Added to 8-bit levels before the logarithm, against noise in the shadows.


class ColourSamples(NamedTuple):
    """One keyframe's observations of N vertices."""

    vertex_indices: Array
    positions: Array  # N x 2 (x, y) image coordinates, from 0 to 1.
    depth_ratios: Array  # To the map's median depth.
    colours: Array  # N x 3 sRGB, from 0 to 255.


def _evaluate_terms(positions: Array, depth_ratios: Array) -> Array:
    """Return the N x T shared terms for the fields of the same names in `ColourSamples`."""
    knots = np.insert(DEPTH_KNOTS, len(DEPTH_KNOTS) // 2, 0)
    hats = [np.interp(np.log(depth_ratios), knots, knots == knot) for knot in DEPTH_KNOTS]
    return np.column_stack([evaluate_basis(positions)[:, :FIELD_SIZE], *hats])


def fit_gains(keyframe_samples: Iterable[ColourSamples]) -> Array:
    """Return K x 3 factors on sRGB levels that equalise K keyframes.

    The solver is reweighted least squares, with the vertices' own values eliminated.
    """
    keyframe_samples = list(keyframe_samples)
    keyframe_count = len(keyframe_samples)
    samples = ColourSamples(*map(np.concatenate, zip(*keyframe_samples, strict=True)))
    keyframe_indices = np.repeat(np.arange(keyframe_count), [len(one.colours) for one in keyframe_samples])
    terms = _evaluate_terms(samples.positions, samples.depth_ratios)
    design = sparse.hstack([_make_one_hot(keyframe_indices, keyframe_count), sparse.csr_array(terms)], "csr")
    membership = _make_one_hot(samples.vertex_indices, samples.vertex_indices.max(initial=0) + 1)
    prior_weights = [EXPOSURE_PRIOR_WEIGHT] * keyframe_count + [SHARED_PRIOR_WEIGHT * keyframe_count] * terms.shape[1]
    log_colours = np.log(samples.colours + LEVEL_OFFSET)
    weights = np.ones(len(log_colours))
    for _ in range(ITERATION_COUNT):
        weighted_design = sparse.diags_array(weights) @ design
        vertex_weights = membership.T @ weights + 1e-9
        vertex_means = sparse.diags_array(1 / vertex_weights) @ membership.T @ sparse.diags_array(weights)
        coupling = (weighted_design.T @ membership) @ (vertex_means @ design)
        normal_matrix = weighted_design.T @ design - coupling + sparse.diags_array(prior_weights)
        deviations = log_colours - membership @ (vertex_means @ log_colours)
        solution = spsolve(normal_matrix.tocsc(), weighted_design.T @ deviations)
        corrected = log_colours - design @ solution
        residuals = corrected - membership @ (vertex_means @ corrected)
        weights = 1 / (1 + np.square(residuals / RESIDUAL_SCALE).mean(axis=1))
    return np.asarray(np.exp(-solution[:keyframe_count]))


def _make_one_hot(indices: Array, column_count: int) -> sparse.csr_array:
    row_count = len(indices)
    return sparse.csr_array((np.ones(row_count), indices, np.arange(row_count + 1)), (row_count, column_count))
