"""Bundle adjustment of K poses, N points and two intrinsics, by Gauss-Newton with a Schur complement.

The D = 6K + 2 camera parameters are each pose's rotation and translation increments in its own frame, and then the
intrinsics: the log of a factor on the focal length, and a radial coefficient.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.compiled import compiled

MIN_DEPTH = 1e-3  # A point with a smaller z is behind the camera.
MAX_INVERSE_DEPTH_STEP = 0.5  # In one iteration, as a fraction of a point's inverse distance.
MAX_SERIAL_PRODUCT = 200_000  # For more multiplications, OpenBLAS wakes threads that spin and slow the other stages.
DAMPING = 1e-9  # As a fraction of the trace of a point's information.


class InformationForm(NamedTuple):
    """One or more Gaussians, as normal equations. Independent ones add."""

    matrix: Array  # ... x D x D inverse covariance.
    vector: Array  # ... x D: that times the mean increment.

    def add(self, other: "InformationForm", weight: float = 1.0) -> "InformationForm":
        return InformationForm(self.matrix + weight * other.matrix, self.vector + weight * other.vector)


class Bundle(NamedTuple):
    poses: Array  # K x 4 x 4 world-from-camera.
    points: Array  # N x 3 in the world.
    intrinsics: Array  # 2.


class SchurSystem(NamedTuple):
    """The normal equations at one linearisation point."""

    cameras: InformationForm  # Of the camera parameters, with the points eliminated.
    factors: Array  # N x 3 x 3: the inverse of the Cholesky factor of each point's information.
    coupling: Array  # N x 3 x D between each point and the camera parameters, multiplied by its factor.
    gradients: Array  # N x 3, multiplied by the factor too.
    information: Array  # N x 3 x 3 of each point, for exact camera parameters.
    residuals: Array  # K x N reprojection errors in sigmas. NaN where a point is not observed.


def build_schur_system(
    bundle: Bundle, observations: Array, sigma: float, point_priors: InformationForm, cauchy_scale: float
) -> SchurSystem:
    """Linearise the reprojection errors.

    observations: N x K x 2 of x / z and y / z, before the intrinsics' correction. NaN where not observed.
    sigma: of an observation.
    point_priors: N x 3 x 3 and N x 3, on increments to `bundle.points`.
    cauchy_scale: the residual, in sigmas, that has half weight.
    """
    point_count = len(bundle.points)
    size = 6 * len(bundle.poses) + 2
    matrix = np.zeros((size, size))
    vector = np.zeros(size)
    factors = np.zeros((point_count, 3, 3))
    coupling = np.zeros((point_count, 3, size))
    gradients = point_priors.vector.copy()
    information = point_priors.matrix.copy()
    residuals = np.full((len(bundle.poses), point_count), np.nan)
    blocks = np.zeros((len(bundle.poses), 9, 8))
    outputs = matrix, vector, factors, coupling, gradients[..., None], information, residuals
    _linearise(*bundle, observations, sigma, cauchy_scale, blocks, outputs)
    rows = coupling.reshape(-1, len(vector))
    block_length = MAX_SERIAL_PRODUCT // len(vector) ** 2
    for start in range(0, len(rows), block_length):
        block = rows[start : start + block_length]
        matrix -= block.T @ block
    cameras = InformationForm(matrix, vector - gradients.ravel() @ rows)
    return SchurSystem(cameras, factors, coupling, gradients, information, residuals)


def apply_step(bundle: Bundle, system: SchurSystem, step: Array) -> Bundle:
    """Add the D increments in `step`, and move each point to its optimum for them."""
    gradients = system.gradients - (system.coupling.reshape(-1, len(step)) @ step).reshape(-1, 3)
    points = _move_points(bundle.points, system.factors, gradients, bundle.poses[-1, :3, 3].copy())
    poses = bundle.poses.copy()
    for pose, increment in zip(poses, step[:-2].reshape(-1, 6), strict=True):
        pose[:3, 3] += pose[:3, :3] @ increment[3:]
        pose[:3, :3] = pose[:3, :3] @ cv2.Rodrigues(increment[:3])[0]
    return Bundle(poses, points, bundle.intrinsics + step[-2:])


def compute_rays(observations: Array, intrinsics: Array) -> Array:
    """N x 3 directions with z = 1, from N x 2 observations and the two intrinsics."""
    magnifications = np.exp(intrinsics[0] + intrinsics[1] * np.square(observations).sum(axis=1, keepdims=True))
    return np.column_stack([observations / magnifications, np.ones(len(observations))])


@compiled(fastmath={"contract", "reassoc", "arcp"})
def _linearise(
    poses: Array,
    points: Array,
    intrinsics: Array,
    observations: Array,
    sigma: float,
    cauchy_scale: float,
    blocks: Array,
    outputs: tuple[Array, ...],
) -> None:
    """Add to `outputs`: the cameras' normal equations before elimination, and then `SchurSystem`'s other fields.

    `blocks` is zeroed scratch space for each frame's 8 x 8 matrix, and then its vector.
    """
    matrix, vector, factors, coupling, gradients, information, residuals = outputs
    size = len(vector)
    for n in range(len(points)):
        for k in range(len(poses)):
            observed_x, observed_y = observations[n, k, 0], observations[n, k, 1]
            if np.isnan(observed_x):
                continue
            pose = poses[k]
            dx, dy, dz = points[n, 0] - pose[0, 3], points[n, 1] - pose[1, 3], points[n, 2] - pose[2, 3]
            z = pose[0, 2] * dx + pose[1, 2] * dy + pose[2, 2] * dz
            if z < MIN_DEPTH:
                residuals[k, n] = np.inf
                continue
            x = (pose[0, 0] * dx + pose[1, 0] * dy + pose[2, 0] * dz) / z
            y = (pose[0, 1] * dx + pose[1, 1] * dy + pose[2, 1] * dz) / z
            radius_squared = observed_x**2 + observed_y**2
            magnification = np.exp(intrinsics[0] + intrinsics[1] * radius_squared)
            error_x, error_y = observed_x / magnification - x, observed_y / magnification - y
            weight = (magnification / sigma) ** 2
            squared_residual = weight * (error_x**2 + error_y**2)
            residuals[k, n] = np.sqrt(squared_residual)
            weight /= 1 + squared_residual / cauchy_scale**2
            x_jacobian = (x * y, -1 - x * x, y, -1 / z, 0.0, x / z, x, x * radius_squared, error_x)
            y_jacobian = (1 + y * y, -x * y, -x, 0.0, -1 / z, y / z, y, y * radius_squared, error_y)
            for i in range(9):
                for j in range(8):
                    blocks[k, i, j] += weight * (x_jacobian[i] * x_jacobian[j] + y_jacobian[i] * y_jacobian[j])
            for i in range(3):
                x_by_point = weight * (pose[i, 0] - x * pose[i, 2]) / z
                y_by_point = weight * (pose[i, 1] - y * pose[i, 2]) / z
                gradients[n, i, 0] += x_by_point * error_x + y_by_point * error_y
                for j in range(3):
                    information[n, i, j] += (
                        x_by_point * (pose[j, 0] - x * pose[j, 2]) + y_by_point * (pose[j, 1] - y * pose[j, 2])
                    ) / z
                for j in range(8):
                    column = 6 * k + j if j < 6 else size - 8 + j
                    coupling[n, i, column] += x_by_point * x_jacobian[j] + y_by_point * y_jacobian[j]
        _invert_cholesky_factor(information[n], factors[n])
        _multiply_lower(factors[n], coupling[n])
        _multiply_lower(factors[n], gradients[n])
    for k in range(len(poses)):
        for i in range(8):
            row = 6 * k + i if i < 6 else size - 8 + i
            vector[row] += blocks[k, 8, i]
            for j in range(8):
                matrix[row, 6 * k + j if j < 6 else size - 8 + j] += blocks[k, i, j]


@compiled(inline="always")
def _invert_cholesky_factor(matrix: Array, inverse: Array) -> None:
    """Fill the lower triangle of `inverse` from a damped, symmetric 3 x 3 `matrix`."""
    damping = DAMPING * (matrix[0, 0] + matrix[1, 1] + matrix[2, 2]) + 1e-12
    a = 1 / np.sqrt(matrix[0, 0] + damping)
    l10, l20 = matrix[1, 0] * a, matrix[2, 0] * a
    b = 1 / np.sqrt(max(matrix[1, 1] - l10**2, 0) + damping)
    l21 = (matrix[2, 1] - l20 * l10) * b
    c = 1 / np.sqrt(max(matrix[2, 2] - l20**2 - l21**2, 0) + damping)
    inverse[0, 0], inverse[1, 1], inverse[2, 2] = a, b, c
    inverse[1, 0], inverse[2, 1], inverse[2, 0] = -l10 * a * b, -l21 * b * c, (l21 * l10 * b - l20) * a * c


@compiled(inline="always")
def _multiply_lower(lower: Array, rows: Array) -> None:
    """Replace the 3 x M `rows` by `lower @ rows`."""
    for j in range(rows.shape[1]):
        rows[2, j] = lower[2, 0] * rows[0, j] + lower[2, 1] * rows[1, j] + lower[2, 2] * rows[2, j]
        rows[1, j] = lower[1, 0] * rows[0, j] + lower[1, 1] * rows[1, j]
        rows[0, j] *= lower[0, 0]


@compiled()
def _move_points(points: Array, factors: Array, gradients: Array, origin: Array) -> Array:
    """Apply each point's Gauss-Newton step. Its radial part acts on the inverse of the distance from `origin`."""
    moved, step = np.empty_like(points), np.empty(3)
    for n in range(len(points)):
        along = distance_squared = 0.0
        for i in range(3):
            step[i] = factors[n, 0, i] * gradients[n, 0] + factors[n, 1, i] * gradients[n, 1]
            step[i] += factors[n, 2, i] * gradients[n, 2]
            along += step[i] * (points[n, i] - origin[i])
            distance_squared += (points[n, i] - origin[i]) ** 2
        radial = along / (distance_squared + 1e-30)
        divisor = 1 - min(max(radial, -1.0), MAX_INVERSE_DEPTH_STEP)
        for i in range(3):
            moved[n, i] = origin[i] + ((points[n, i] - origin[i]) * (1 - radial) + step[i]) / divisor
    return moved
