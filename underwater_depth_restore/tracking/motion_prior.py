"""Priors on the motion between keyframes, from an IMU or odometry, weighted by how well they fit the images."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..geometry.transforms import accumulate_body_motion
from .bundle_adjustment import InformationForm


@dataclass(frozen=True)
class MotionPriorConfig:
    rotation_noise: float = 0.005  # A typical sensor's, in radians per square root of a second.
    translation_noise: float = 0.002  # The same, as a fraction of the scene's depth.
    log_noise_sigma: float = 1.0  # Of a sensor's noise about the typical one.
    gyro_bias_sigma: float = 0.001  # In radians per second.
    # Factor on the images' covariance when a sensor's noise is estimated. A rolling shutter or a wrong calibration
    # biases all features together, which must not count against the sensor.
    model_error_factor: float = 12.0


CONFIG = MotionPriorConfig()
LOG_NOISE_FACTORS = np.linspace(-1.5, 6, 31)  # The candidates, relative to the typical noise.
FREE_SCALE_SIGMA = 10.0


class MotionPrior(NamedTuple):
    """A sensor's rotation vectors or translations from each of K keyframes to the next, in the camera's frame."""

    steps: Array  # (K - 1) x 3, in radians or at any scale. NaN where the sensor has no readings.
    is_rotation: bool
    mount_sigma: float  # Of the rotation from the sensor to the camera, in radians.


class OdometryStep(NamedTuple):
    """The camera's motion from one frame to the next, by odometry."""

    transform: Array  # 4 x 4: its pose at the second frame, in the first's frame.
    is_current: bool  # If not, the odometry lags, and this is its latest step.


def add_motion_priors(
    system: InformationForm, priors: list[MotionPrior], poses: Array, stamps: Array, scene_depth: float
) -> InformationForm:
    """The normal equations of a bundle's camera parameters, with these priors added.

    Each prior's noise is estimated from its marginal likelihood, so one that contradicts the images gets no weight.
    Its mount, gyro bias and scale are marginalised.

    poses, stamps: K x 4 x 4 world-from-camera at which `system` is linearised, and K seconds.
    scene_depth: in the poses' unit.
    """
    if not priors:
        return system
    steps = np.diff(accumulate_body_motion(poses), axis=0)
    jacobian = _compute_step_jacobian(poses, steps)
    for prior in priors:
        is_known = np.isfinite(prior.steps[:, 0])
        axes = slice(3) if prior.is_rotation else slice(3, 6)
        estimated = steps[is_known, axes]
        measured = prior.steps[is_known]
        durations = np.diff(stamps)[is_known]
        if prior.is_rotation:
            noise = CONFIG.rotation_noise
            nuisance = CONFIG.gyro_bias_sigma * durations[:, None, None] * np.eye(3)
        else:
            noise = CONFIG.translation_noise * scene_depth
            nuisance = FREE_SCALE_SIGMA * estimated[..., None]
            measured = measured * np.linalg.norm(estimated) / (np.linalg.norm(measured) + 1e-12)
        nuisance = np.dstack([nuisance, prior.mount_sigma * _make_cross_matrices(measured)])
        whitening = 1 / (noise * np.sqrt(durations))[:, None, None]
        rows = (jacobian[is_known, axes], nuisance, (measured - estimated)[..., None])
        system = system.add(_weigh_prior(system, *(np.concatenate(whitening * part) for part in rows)))
    return system


def _weigh_prior(system: InformationForm, jacobian: Array, nuisance: Array, residuals: Array) -> InformationForm:
    """The prior's normal equations. Its M rows are whitened for the typical noise, and `residuals` is M x 1."""
    gain = np.linalg.solve(system.matrix, jacobian.T)
    innovations = residuals[:, 0] - system.vector @ gain
    shared = nuisance @ nuisance.T
    variances, axes = np.linalg.eigh(CONFIG.model_error_factor * jacobian @ gain + shared)
    totals = variances.clip(0) + np.exp(2 * LOG_NOISE_FACTORS)[:, None]
    costs = (np.square(innovations @ axes) / totals + np.log(totals)).sum(axis=1)
    costs += np.square(LOG_NOISE_FACTORS / CONFIG.log_noise_sigma)
    variance = math.exp(2 * np.average(LOG_NOISE_FACTORS, weights=np.exp((costs.min() - costs) / 2)))
    weighted = np.linalg.solve(shared + variance * np.eye(len(shared)), jacobian).T
    return InformationForm(weighted @ jacobian, weighted @ residuals[:, 0])


def _compute_step_jacobian(poses: Array, steps: Array) -> Array:
    """(K - 1) x 6 x D: the derivative of each rotation and translation step by the camera parameters."""
    count = len(steps)
    halfway = (np.eye(3) + poses[:-1, :3, :3].swapaxes(1, 2) @ poses[1:, :3, :3]) / 2
    blocks = np.zeros((count, 6, 12))
    blocks[:, :3, :3] = blocks[:, 3:, 3:6] = -halfway.swapaxes(1, 2)
    blocks[:, :3, 6:9] = blocks[:, 3:, 9:] = halfway
    blocks[:, 3:, :3] = blocks[:, 3:, 6:9] = _make_cross_matrices(steps[:, 3:]) / 2
    jacobian = np.zeros((count, 6, 6 * len(poses) + 2))
    for index, block in enumerate(blocks):
        jacobian[index, :, 6 * index : 6 * index + 12] = block
    return jacobian


def _make_cross_matrices(vectors: Array) -> Array:
    """N x 3 x 3 matrices whose product with w is each of the N x 3 `vectors` cross w."""
    return np.asarray(vectors[:, [[0, 2, 1], [2, 0, 0], [1, 0, 0]]] * [[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
