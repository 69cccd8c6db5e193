"""Hand-eye calibration: the rotation and the time offset between a motion sensor and the camera."""

import math
from dataclasses import dataclass
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, interpolate_rows
from ..geometry.transforms import BODY_FROM_OPTICAL, accumulate_body_motion, compute_rotation_angle, to_roll_pitch_yaw
from ..tracking.trajectory import Trajectory
from .filter import compute_network_cost
from .types import Scale


@dataclass(frozen=True)
class ExtrinsicsConfig:
    max_time_offset_s: float = 0.5
    min_overlap: float = 0.7  # The fraction of the samples that a time offset must leave on the trajectory.
    noise: float = 0.003  # What a correct fit leaves: in radians, and as a fraction of the scene's depth.
    rotation_weight: float = 0.1  # Of the camera's own rotations, which it may confuse with translations.
    independent_count: float = 10.0  # The samples' errors are correlated, so together they count as this many.
    rotation_sigma: float = 2.0  # This and the next are priors.
    time_offset_sigma_s: float = 0.35
    given_mount_log_odds: tuple[float, float] = (8.0, 1.0)  # Against a rotation beside it, and one at a right angle.
    zero_offset_log_odds: float = 2.5
    tolerances: tuple[float, float] = (math.radians(6), 0.09)  # Within these, the mount and the stamps are correct.


CONFIG = ExtrinsicsConfig()
TIME_OFFSETS_S = np.linspace(-CONFIG.max_time_offset_s, CONFIG.max_time_offset_s, 41)
ITERATION_COUNT = 5
_AXES = [np.eye(3)[list(order)] * signs for order in permutations(range(3)) for signs in product((1, -1), repeat=3)]
# The given mount, which is held fixed, and then every convention for the axes.
INITIAL_ROTATIONS = np.array([np.eye(3), *(axes for axes in _AXES if np.linalg.det(axes) > 0)])
# Of the rotation's three angles and the log scale, acting on rows of a rotation vector and a translation.
GENERATORS = np.array(
    [*(np.kron(np.eye(2), np.cross(axis, np.eye(3)).T) for axis in np.eye(3)), np.diag([0, 0, 0, 1, 1, 1])]
)


class Extrinsics(NamedTuple):
    rotation: Array  # 3 x 3: the camera's true axes, in those that the sensor's poses give it.
    time_offset_s: float  # By which the sensor's stamps are late.
    scale_change: Scale  # From the initial log scale, over all plausible fits.

    @property
    def is_rotated(self) -> bool:
        return compute_rotation_angle(self.rotation) > CONFIG.tolerances[0]

    def get_warning(self, body_from_camera: Array | None) -> str:
        """The mount and time offset that would fit, or empty if the given 4 x 4 `body_from_camera` and stamps do."""
        if not self.is_rotated and abs(self.time_offset_s) < CONFIG.tolerances[1]:
            return ""
        given = BODY_FROM_OPTICAL if body_from_camera is None else body_from_camera
        roll, pitch, yaw = to_roll_pitch_yaw(given[:3, :3] @ self.rotation @ BODY_FROM_OPTICAL[:3, :3].T)
        degrees = math.degrees(compute_rotation_angle(self.rotation))
        subject = "the pose rotated by" if body_from_camera is None else "camera_mount's angles at"
        return (
            f"the camera's motion contradicts the odometry's by {degrees:.0f} degrees and {self.time_offset_s:+.2f} s: "
            f"it would fit with {subject} roll {roll:.2f}, pitch {pitch:.2f}, yaw {yaw:.2f} radians, and stamps "
            f"{abs(self.time_offset_s):.2f} s {'earlier' if self.time_offset_s >= 0 else 'later'}"
        )


def fit_extrinsics(
    trajectory: Trajectory, stamps: Array, poses: Array, is_mounted: bool, log_scales: tuple[float, float] | None
) -> Extrinsics:
    """From a sensor's N x 4 x 4 world-from-camera `poses` at N `stamps`.

    The fit rests on what the camera observes well: the motion of the landmarks' centroid, and the roll about it.
    Those hold even if the trajectory was adjusted with this sensor's rotations under a wrong mount.

    is_mounted: whether the poses are claimed to be in the camera's axes.
    log_scales: of the factor from the trajectory to metres, by the sensor and by the network. None for an IMU.
    """
    centroid = trajectory.interpolate(stamps).centroids.mean(axis=0)
    direction = centroid / centroid[2]
    if log_scales is None:
        weights = np.eye(3, 6)
    elif not has_rotations(poses):
        weights = np.eye(3, 6, 3)
    else:
        centroid_motion = np.hstack([np.cross(np.eye(3), direction).T, np.eye(3)])
        weights = np.vstack([CONFIG.rotation_weight * np.eye(3, 6), centroid_motion, np.append(direction, [0, 0, 0])])
    log_scale, network_log_scale = log_scales or (0.0, 0.0)

    times = stamps - TIME_OFFSETS_S[:, None]
    overlap = (times >= trajectory.stamps[0]) & (times <= trajectory.stamps[-1])
    is_candidate = (overlap.mean(axis=1) > CONFIG.min_overlap) | (TIME_OFFSETS_S == 0)
    offsets = TIME_OFFSETS_S[is_candidate]
    fractions = (overlap / overlap.sum(axis=1, keepdims=True).clip(1))[is_candidate, :, None]
    sensor = accumulate_body_motion(poses) / np.repeat([1, centroid[2] * math.exp(log_scale)], 3)
    camera = accumulate_body_motion(trajectory.poses) / np.repeat([1, centroid[2]], 3)
    camera = interpolate_rows(times[is_candidate], trajectory.stamps, camera)
    centred = (np.sqrt(fractions) * (part - (fractions * part).sum(axis=1, keepdims=True)) for part in (sensor, camera))

    rotations, log_factors, costs = _fit_rotations(weights.T @ weights, *centred)
    costs += compute_network_cost(log_scale - log_factors - network_log_scale)
    costs += (np.square(offsets / CONFIG.time_offset_sigma_s) / 2 + CONFIG.zero_offset_log_odds * (offsets != 0))[
        :, None
    ]
    best_angle = compute_rotation_angle(rotations[:, 1:].reshape(-1, 3, 3)[costs[:, 1:].argmin()])
    costs[:, 0] -= np.interp(best_angle, (0, math.pi / 2), CONFIG.given_mount_log_odds) if is_mounted else -np.inf
    offset_index, rotation_index = np.unravel_index(costs.argmin(), costs.shape)
    probabilities = np.exp(costs.min() - costs)
    mean = float(np.average(log_factors, weights=probabilities))
    scale_change = Scale(-mean, math.sqrt(np.average(np.square(log_factors - mean), weights=probabilities)))
    return Extrinsics(rotations[offset_index, rotation_index], float(offsets[offset_index]), scale_change)


def has_rotations(poses: Array) -> bool:
    """False if the N x 4 x 4 `poses` all have one orientation, as those of a sensor that measures position only."""
    return bool(np.ptp(poses[:, :3, :3], axis=0).any())


def _fit_rotations(metric: Array, sensor: Array, camera: Array) -> tuple[Array, Array, Array]:
    """Gauss-Newton on a rotation and a scale, for each of T time offsets and each of the S INITIAL_ROTATIONS.

    metric: 6 x 6 weights on the difference between the two motions.
    sensor, camera: T x N x 6 centred motions, weighted so that sums of their squares over N are means.
    Returns T x S x 3 x 3 rotations, T x S log factors on the sensor's translations, and T x S negative log posteriors.
    """
    squares = (sensor.swapaxes(1, 2) @ sensor)[:, None]
    products = (sensor.swapaxes(1, 2) @ camera)[:, None]
    constants = ((camera @ metric) * camera).sum(axis=(1, 2))[:, None] + CONFIG.noise**2
    curvature = np.einsum("iab,bc,jdc->adij", GENERATORS, metric, GENERATORS)
    damping = np.tile(np.diag([4.0, 4, 4, 1]), (len(INITIAL_ROTATIONS), 1, 1))
    damping[0, :3, :3] *= 1e15
    rotations = np.tile(INITIAL_ROTATIONS, (len(sensor), 1, 1, 1))
    log_factors = np.zeros(rotations.shape[:2])
    inverses = np.zeros((*log_factors.shape, 6, 6))
    for _ in range(ITERATION_COUNT):
        inverses[..., :3, :3] = rotations.swapaxes(2, 3)
        inverses[..., 3:, 3:] = np.exp(log_factors)[..., None, None] * inverses[..., :3, :3]
        predicted = inverses @ squares @ inverses.swapaxes(2, 3)
        cross = inverses @ products
        variances = np.tensordot(predicted - 2 * cross, metric) + constants
        information = CONFIG.independent_count / variances[..., None]
        gradients = information * np.tensordot(cross - predicted, GENERATORS @ metric, ((2, 3), (1, 2)))
        gradients[..., 3] -= log_factors
        matrices = information[..., None] * np.tensordot(predicted, curvature) + damping
        steps = np.linalg.solve(matrices, gradients[..., None])[..., 0].clip(-0.7, 0.7)
        half = np.tensordot(steps[..., :3] / 2, GENERATORS[:3, :3, :3], 1)
        cayley_factors = 2 / (1 + np.square(steps[..., :3] / 2).sum(axis=2))
        rotations = rotations + rotations @ (half + half @ half) * cayley_factors[..., None, None]
        log_factors = log_factors + steps[..., 3]
    angles = np.arccos(((np.trace(rotations, axis1=2, axis2=3) - 1) / 2).clip(-1, 1))
    costs = (CONFIG.independent_count * np.log(variances) + np.square(angles / CONFIG.rotation_sigma)) / 2
    return rotations, log_factors, costs
