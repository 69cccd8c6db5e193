"""Detection of a zoom, which would otherwise pass for forward motion."""

import numpy as np

from ..common.arrays import Array

MIN_ZOOM = 0.012  # Between keyframes, as a fraction of the focal length.
MIN_POINT_COUNT = 30
MAX_RESIDUAL_RATIOS = (0.6, 1.5)  # Of the zoom model to the translation model: to start a zoom, and to continue one.


def is_zoom(before: Array, after: Array, inverse_depths: Array, noise: float, was_zooming: bool) -> bool:
    """Whether the features' flow is a uniform magnification, where translation would move the near ones most.

    before, after: N x 2 of x / z and y / z, with this `noise`.
    inverse_depths: N, at any scale.
    """
    if len(before) < MIN_POINT_COUNT:
        return False
    x, y = before.T
    flow = (after - before).T.ravel()
    radial = np.r_[x, y]
    parallax = np.tile(inverse_depths, 2)
    rotations = [np.r_[x * y, 1 + y * y], np.r_[1 + x * x, x * y], np.r_[y, -x]]
    shared_terms = np.vstack([rotations, np.repeat(np.eye(2), len(x), axis=1) * parallax])
    zoom, zoom_residual = _fit_flow(np.vstack([shared_terms, radial]), flow)
    _, translation_residual = _fit_flow(np.vstack([shared_terms, radial * parallax]), flow)
    return abs(zoom) > MIN_ZOOM and zoom_residual < min(MAX_RESIDUAL_RATIOS[was_zooming] * translation_residual, noise)


def _fit_flow(terms: Array, flow: Array) -> tuple[float, float]:
    """The last term's least-squares coefficient, and the mean absolute residual."""
    coefficients = np.linalg.solve(terms @ terms.T + 1e-9 * np.eye(len(terms)), terms @ flow)
    return float(coefficients[-1]), float(np.abs(flow - coefficients @ terms).mean())
