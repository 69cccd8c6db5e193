"""Bundle adjustment over a window of keyframes, and of one frame against the map.

The newest keyframe's pose and the mean log depth of the well-measured features fix the gauge. So an adjustment moves
neither the camera nor the scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..geometry.camera import Camera
from . import landmark_map
from .bundle_adjustment import Bundle, InformationForm, SchurSystem, apply_step, build_schur_system, compute_rays
from .intrinsics import FIXED_INFORMATION, IntrinsicsEstimator
from .landmark_map import MAX_KEYFRAMES, LandmarkMap, Source
from .motion_prior import MotionPrior, add_motion_priors
from .trajectory import scale_about


@dataclass(frozen=True)
class WindowConfig:
    # The oldest keyframe is dropped once the camera has moved this many scene depths, or shares fewer features with it.
    # Until then the ones between are thinned, since a long baseline separates rotation from translation.
    max_path_length: float = 0.55
    min_shared_features: int = 20
    initial_noise_px: float = 0.4  # Of an observation, at the tracker's size.
    noise_range_px: tuple[float, float] = (0.12, 1.0)
    noise_per_residual: float = 2.3  # Over the median residual, which hides the error that nearby frames share.
    frame_cauchy_scales: tuple[float, ...] = (8.0, 3.0, 1.5)  # In sigmas, one for each iteration.
    window_cauchy_scales: tuple[float, ...] = (2.0, 1.2, 1.2)  # The last is for the final residuals.
    correlation_factor: float = 10.0  # So many observations count as one for the poses: their errors are correlated.
    keyframe_damping: float = 0.03  # Factor on a pose prediction's information, for each keyframe in the window.
    min_depth_sigma: float = 0.01
    max_prior_age_s: float = 0.5
    bias_factor: float = 2.0  # A window is about half a scene depth long, and its bias acts over a whole one.
    bias_gain: float = 0.03  # Of each keyframe, in the running mean of the measured bias.
    gauge_sigma_floor: float = 0.03  # Keeps the gauge from resting on a few features.


CONFIG = WindowConfig()


class PosePrediction(NamedTuple):
    pose: Array  # 4 x 4 world-from-camera.
    information: Array  # 6, of its rotation and translation.


class Localisation(NamedTuple):
    pose: Array
    positions: Array  # N x 3 of the features, refined by this frame.
    residuals: Array  # N, in sigmas.


class KeyframeWindow:
    """`camera` is the calibrated or assumed camera at the tracker's size. Methods take a map of features only."""

    def __init__(self, camera: Camera, is_calibrated: bool, intrinsics_estimator: IntrinsicsEstimator) -> None:
        self.camera = camera
        self.is_calibrated = is_calibrated
        self.noise_px = CONFIG.initial_noise_px
        self._bias_variance = 0.0  # Of the window's log length by the images alone, as motion sensors measured it.
        self._prior_stamp = -np.inf  # Of the newest keyframe with a motion prior.
        self._intrinsics = intrinsics_estimator

    def restart(self, stamp: float, pose: Array) -> None:
        """Make this frame the only keyframe."""
        self.poses = pose[None].copy()
        self.stamps = np.array([stamp])
        self.relief_sigma = 0.0  # The RMS sigma of a feature's log depth that comes from the camera parameters.
        self._path_lengths = np.zeros(1)  # From each keyframe to the newest, in scene depths.

    @property
    def observation_sigma(self) -> float:
        return self.noise_px / self.camera.fx

    @property
    def intrinsics(self) -> Array:
        return np.zeros(2) if self.is_calibrated else self._intrinsics.values

    def get_observations(self, pixels: Array) -> Array:
        """N x 1 x 2 observations of N x 2 `pixels`."""
        return np.ascontiguousarray(self.camera.rays(pixels)[:, None, :2])

    def get_rays(self, pixels: Array) -> Array:
        """N x 3 with z = 1, by the estimated intrinsics."""
        return compute_rays(self.get_observations(pixels)[:, 0], self.intrinsics)

    def make_features(self, pixels: Array, depths: Array) -> LandmarkMap:
        """New features at N x 2 `pixels` of the newest keyframe, with these initial z."""
        points = self.get_rays(pixels) * depths[:, None]
        sigma = landmark_map.CONFIG.prior_sigma
        features = LandmarkMap.from_points(points, sigma, Source.FEATURE, self.poses[-1], self.stamps[-1])
        features.pixels = pixels
        features.observations[:, -1:] = observations = self.get_observations(pixels)
        bundle = Bundle(self.poses[-1:], features.positions, self.intrinsics)
        priors = features.linearise_depth_priors(features.positions)
        features.information = build_schur_system(bundle, observations, self.observation_sigma, priors, 1.0).information
        return features

    def localise_frame(self, features: LandmarkMap, prediction: PosePrediction) -> Localisation:
        """The newest frame's pose. Each feature may move as far as its position is uncertain."""
        observations = self.get_observations(features.pixels)
        bundle = Bundle(prediction.pose[None], features.positions, self.intrinsics)
        prior_information = np.append(prediction.information, [FIXED_INFORMATION] * 2)
        total_step = np.zeros(8)

        def linearise(cauchy_scale: float) -> SchurSystem:
            gradients = np.einsum("nij,nj->ni", features.information, features.positions - bundle.points)
            priors = InformationForm(features.information, gradients)
            return build_schur_system(bundle, observations, self.observation_sigma, priors, cauchy_scale)

        for cauchy_scale in CONFIG.frame_cauchy_scales:
            system = linearise(cauchy_scale)
            matrix, vector = system.cameras
            step = np.linalg.solve(matrix + np.diag(prior_information), vector - prior_information * total_step)
            total_step += step
            bundle = apply_step(bundle, system, step)
        return Localisation(bundle.poses[0], bundle.points, linearise(1.0).residuals[0])

    def add_keyframe(self, features: LandmarkMap, stamp: float, pose: Array, scene_depth: float) -> None:
        """Make the newest frame a keyframe, and drop one if the window is full."""
        lengths = self._path_lengths + np.linalg.norm(pose[:3, 3] - self.poses[-1, :3, 3]) / scene_depth + 1e-6
        is_kept = np.ones(len(self.poses), bool)
        if len(self.poses) == MAX_KEYFRAMES:
            shared_count = np.isfinite(features.observations[:, 0, 0]).sum()
            is_expired = shared_count < CONFIG.min_shared_features or lengths[0] > CONFIG.max_path_length
            is_kept[0 if is_expired else 1 + np.argmin((lengths[:-2] - lengths[2:]) / np.sqrt(lengths[1:-1]))] = False
        self.poses = np.concatenate([self.poses[is_kept], pose[None]])
        self.stamps = np.append(self.stamps[is_kept], stamp)
        self._path_lengths = np.append(lengths[is_kept], 0)
        columns = np.append(np.arange(MAX_KEYFRAMES - len(is_kept)) > 0, is_kept)
        features.observations = np.hstack([features.observations[:, columns], self.get_observations(features.pixels)])
        features.keyframe_counts = features.keyframe_counts + 1

    def adjust(
        self,
        features: LandmarkMap,
        prediction: PosePrediction,
        get_priors: Callable[[Array], list[MotionPrior]],
        scene_depth: float,
    ) -> tuple[Array, float]:
        """Adjust the poses, the intrinsics and `features`.

        get_priors: the sensors' motion priors between K stamps.
        Returns the K x N residuals in sigmas, and `Trajectory.length_sigma`.
        """
        old_depths = features.get_depths(self.poses[-1])
        weights = compute_gauge_weights(features)
        weights /= weights.sum()
        bundle = Bundle(self.poses, features.positions, self.intrinsics)
        observations = np.ascontiguousarray(features.observations[:, -len(self.poses) :])

        def linearise(cauchy_scale: float) -> SchurSystem:
            priors = features.linearise_depth_priors(bundle.points)
            return build_schur_system(bundle, observations, self.observation_sigma, priors, cauchy_scale)

        system = linearise(CONFIG.window_cauchy_scales[0])
        image_weight = 1 / CONFIG.correlation_factor
        image_only = self._make_camera_prior(prediction).add(system.cameras, image_weight)
        motion_priors = get_priors(self.stamps)
        total = add_motion_priors(image_only, motion_priors, self.poses, self.stamps, scene_depth)
        prior = total.add(system.cameras, -image_weight)
        prior_effect = np.linalg.solve(*total) - np.linalg.solve(*image_only) if motion_priors else None
        for cauchy_scale in CONFIG.window_cauchy_scales[1:]:
            step = np.linalg.solve(*total)
            bundle = apply_step(bundle, system, step)
            prior = InformationForm(prior.matrix, prior.vector - prior.matrix @ step)
            system = linearise(cauchy_scale)
            total = prior.add(system.cameras, image_weight)

        self.poses = bundle.poses
        features.positions = bundle.points
        features.information = system.information
        depths = features.get_depths(self.poses[-1]).clip(1e-3 * scene_depth)
        covariance = np.linalg.inv(total.matrix)
        if not self.is_calibrated:
            covariance = self._intrinsics.update(bundle.intrinsics, covariance)
        length_jacobian = self._propagate_covariance(features, system, covariance, depths, weights)
        length_sigma = float(np.sqrt(length_jacobian @ covariance @ length_jacobian))
        if prior_effect is not None and np.isfinite([one.steps[-3:] for one in motion_priors]).any():
            self._prior_stamp = max(self.stamps[1:][np.isfinite(one.steps[:, 0])].max() for one in motion_priors)
            gain = CONFIG.bias_gain * (length_sigma < landmark_map.CONFIG.max_triangulated_sigma)
            self._bias_variance += gain * (float(length_jacobian @ prior_effect) ** 2 - self._bias_variance)
        self._estimate_noise(system.residuals[:, features.keyframe_counts > 2])
        factor = float(np.exp(weights @ np.log(old_depths.clip(1e-3 * scene_depth) / depths)))
        features.rescale(factor, self.poses[-1, :3, 3])
        self.rescale(factor, self.poses[-1, :3, 3].copy())
        return system.residuals, length_sigma

    def pop_bias_variance(self) -> float:
        """The variance of the log scale's bias that motion priors corrected. It is returned once, when they stop."""
        if self.stamps[-1] - self._prior_stamp < CONFIG.max_prior_age_s:
            return 0.0
        variance = CONFIG.bias_factor**2 * self._bias_variance
        self._bias_variance = 0.0
        return variance

    def rescale(self, factor: float, origin: Array) -> None:
        """Multiply all distances from `origin` by `factor`."""
        self.poses[:, :3, 3] = scale_about(self.poses[:, :3, 3], factor, origin)

    def _make_camera_prior(self, prediction: PosePrediction) -> InformationForm:
        diagonal = np.tile(CONFIG.keyframe_damping * prediction.information, len(self.poses))
        diagonal[-6:] = FIXED_INFORMATION
        prior = InformationForm(np.diag(np.append(diagonal, [0, 0])), np.zeros(len(diagonal) + 2))
        prior.matrix[-2:, -2:], prior.vector[-2:] = self._intrinsics.get_prior(self.is_calibrated)
        return prior

    def _propagate_covariance(
        self, features: LandmarkMap, system: SchurSystem, covariance: Array, depths: Array, weights: Array
    ) -> Array:
        """Set the sigmas of the features' log depths, from the cameras' D x D `covariance`.

        Returns the derivative of the window's log length by the D camera parameters.
        """
        whitened = system.factors @ self.poses[-1, :3, 2] / depths[:, None]
        variances = np.square(whitened).sum(axis=1)
        is_triangulated = variances < landmark_map.CONFIG.max_triangulated_sigma**2
        jacobians = -(whitened[:, None] @ system.coupling)[:, 0]
        # A feature follows a change of the poses' scale only as far as parallax, and not the network, places it.
        offsets = self.poses[:, :3, 3] - self.poses[-1, :3, 3]
        scaling = _to_camera_parameters(self.poses, offsets)
        responses = jacobians @ scaling
        gauge = weights @ jacobians / max(weights @ responses, 0.05)
        jacobians -= responses[:, None] * gauge
        shared = (jacobians[:, None] @ covariance @ jacobians[..., None]).ravel()  # By row, for MAX_SERIAL_PRODUCT.
        features.depth_sigmas = np.sqrt(variances + shared + CONFIG.min_depth_sigma**2)
        self.relief_sigma = float(np.sqrt(np.mean(shared[is_triangulated]))) if is_triangulated.any() else 0.0
        offsets -= offsets.mean(axis=0)
        return np.asarray(_to_camera_parameters(self.poses, offsets) / (np.square(offsets).sum() + 1e-30) - gauge)

    def _estimate_noise(self, residuals: Array) -> None:
        if len(residuals := residuals[np.isfinite(residuals)]):
            factor = np.sqrt(CONFIG.noise_per_residual * np.median(residuals))
            self.noise_px = float(np.clip(self.noise_px * factor, *CONFIG.noise_range_px))


def compute_gauge_weights(features: LandmarkMap) -> Array:
    """How much each feature counts towards the map's scale."""
    return np.asarray(1 / (features.depth_sigmas**2 + CONFIG.gauge_sigma_floor**2))


def _to_camera_parameters(poses: Array, translations: Array) -> Array:
    """The D increments that move K poses by these K x 3 `translations` in the world."""
    increments = np.zeros((len(poses), 6))
    increments[:, 3:] = np.einsum("kij,ki->kj", poses[:, :3, :3], translations)
    return np.append(increments, [0, 0])
