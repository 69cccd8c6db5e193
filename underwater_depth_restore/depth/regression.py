"""The Gaussian process's inner loops, in Numba.

`points` are samples of the network's prediction, CHANNEL_COUNT x N. Nothing here calls BLAS, whose idle threads
would spin and compete with the network's.
"""

import numpy as np

from ..common.arrays import Array
from ..common.compiled import compiled
from ..networks import network_io

_CORRELATED_SIGMA = network_io.CORRELATED_SIGMA
_MODES = network_io.ERROR_MODES.start
_EMBEDDING = network_io.EMBEDDING.start
OUTLIER_SLACK = 1.1  # Without it, points just past the threshold would be adjusted repeatedly.
PIVOT_COUNT = 4
MIN_PIVOT = 1e-9
_compiled = compiled(fastmath=True)
# Helpers are inlined, or freshly compiled and cached code would link different copies of them, which round differently.
_inlined = compiled(inline="always")
_compute_correlation = _inlined(network_io.compute_correlation)


@_inlined
def _fill_covariance_row(points: Array, point: Array, scale_variance: float, row: Array) -> None:
    """Fill `row` with the covariance of the network's errors between `point` and each of `points`."""
    for n in range(points.shape[1]):
        squared_distance = np.float32(0)
        low_rank = np.float32(scale_variance)
        for k in range(_EMBEDDING, network_io.CHANNEL_COUNT):
            squared_distance += (points[k, n] - point[k]) ** 2
        for k in range(_MODES, _EMBEDDING):
            low_rank += points[k, n] * point[k]
        row[n] = low_rank + points[_CORRELATED_SIGMA, n] * point[_CORRELATED_SIGMA] * _compute_correlation(
            np.sqrt(squared_distance), np.float32(1)
        )


@_compiled
def compute_covariance(points: Array, scale_variance: float) -> Array:
    """Return the N x N covariance of log depth at `points`.

    It is `scale_variance`, plus the low-rank error modes, plus a kernel on the distance between embeddings.
    """
    matrix = np.empty((points.shape[1], points.shape[1]), np.float32)
    for n in range(len(matrix)):
        _fill_covariance_row(points, points[:, n].copy(), scale_variance, matrix[n])
    return matrix


@_compiled
def predict_posterior(
    points: Array, weights: Array, variances: Array, scale_variance: float, cells: Array
) -> tuple[Array, Array]:
    """Return, for CHANNEL_COUNT x M `cells`, the posterior mean and the largest variance explained by one of `points`.

    The N `weights` come from `discount_outliers`, and the N `variances` are those of the points' residuals.
    """
    count = cells.shape[1]
    mean = np.zeros(count, np.float32)
    explained = np.zeros(count, np.float32)
    row = np.empty(count, np.float32)
    for n in range(points.shape[1]):
        _fill_covariance_row(cells, points[:, n].copy(), scale_variance, row)
        weight = np.float32(weights[n])
        precision = np.float32(1 / variances[n])
        for m in range(count):
            mean[m] += weight * row[m]
            explained[m] = max(explained[m], precision * row[m] * row[m])
    return mean, explained


@_inlined
def _compute_dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@_compiled
def invert_covariance(matrix: Array, noise: Array) -> Array:
    """Invert positive definite N x N `matrix` with the N variances `noise` added to its diagonal.

    It applies the symmetric sweep operator to the lower triangle. Each sweep is a rank-one update, and PIVOT_COUNT of
    them are applied in one pass over the matrix.
    """
    size = len(matrix)
    swept = np.empty((size, size))
    for i in range(size):
        for j in range(i + 1):
            swept[i, j] = matrix[i, j]
        swept[i, i] += noise[i]
    for start in range(0, size, PIVOT_COUNT):
        columns = np.zeros((PIVOT_COUNT, size))
        scaled = np.zeros((PIVOT_COUNT, size))  # Each of `columns` divided by its pivot.
        for k in range(start, min(start + PIVOT_COUNT, size)):
            column = columns[k - start]
            for i in range(size):
                column[i] = swept[max(i, k), min(i, k)]
            _subtract_products(column, columns, scaled[:, k], size)
            reciprocal = 1 / max(column[k], MIN_PIVOT)
            column[k] -= 1  # With this and the next line, the same update is valid in the pivot's row and column.
            swept[k, k] -= 2
            for i in range(size):
                scaled[k - start, i] = reciprocal * column[i]
        for i in range(size):
            _subtract_products(swept[i], columns, scaled[:, i], i + 1)
    for i in range(size):
        for j in range(i + 1):
            swept[i, j] = swept[j, i] = -swept[i, j]
    return swept


@_inlined
def _subtract_products(row: Array, vectors: Array, factors: Array, length: int) -> None:
    """Subtract `factors @ vectors` from the first `length` elements of `row`. There are PIVOT_COUNT `factors`."""
    a, b, c, d = factors[0], factors[1], factors[2], factors[3]
    for j in range(length):
        row[j] -= a * vectors[0, j] + b * vectors[1, j] + c * vectors[2, j] + d * vectors[3, j]


@_compiled
def discount_outliers(inverse: Array, residuals: Array, max_sigmas: float) -> tuple[Array, Array]:
    """Add noise to the point with the largest leave-one-out residual, until all are within `max_sigmas`.

    Each step is a rank-one update of the N x N inverse covariance `inverse`, in place. `residuals` are N log depths.
    Returns the N regression weights and the N added variances.
    """
    size = len(residuals)
    weights = np.empty(size)
    added_variances = np.zeros(size)
    for i in range(size):
        weights[i] = _compute_dot(inverse[i], residuals)
    for _ in range(size // 2 if size > 2 else 0):  # Outliers are a minority, and need 3 points to be identified.
        worst_index = 0
        max_nis = 0.0
        for i in range(size):
            if weights[i] ** 2 / inverse[i, i] > max_nis:
                worst_index = i
                max_nis = weights[i] ** 2 / inverse[i, i]
        if max_nis < OUTLIER_SLACK * max_sigmas**2:
            break
        noise = ((max_nis / max_sigmas**2) ** 2 - 1) / inverse[worst_index, worst_index]
        added_variances[worst_index] += noise
        column = inverse[worst_index].copy()
        worst_weight = weights[worst_index]
        gain = 1 / (column[worst_index] + 1 / noise)
        for i in range(size):
            factor = gain * column[i]
            weights[i] -= factor * worst_weight
            for j in range(size):
                inverse[i, j] -= factor * column[j]
    return weights, added_variances
