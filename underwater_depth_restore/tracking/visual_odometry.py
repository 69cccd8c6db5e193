"""The camera's motion and the landmark map, from tracked features and any motion sensors.

Lengths are in metres at the current estimate of scale. `rescale` applies each change of that estimate.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import compute_fitted_size, downsample
from ..geometry.camera import Camera, compute_nearest_indices, rescale_pixels
from ..geometry.transforms import interpolate_pose, make_transform, transform_points
from ..inputs.mask import SceneMask, find_unoccluded
from .features import FlowTracker, SiftTracker
from .flow import Flow
from .intrinsics import IntrinsicsEstimator
from .keyframe_window import KeyframeWindow, Localisation, PosePrediction, compute_gauge_weights
from .landmark_map import LandmarkMap, Source, get_image_plane
from .motion_prior import MotionPrior, OdometryStep
from .trajectory import Trajectory
from .zoom import is_zoom


@dataclass(frozen=True)
class OdometryConfig:
    min_side_px: int = 32
    mask_margin_px: int = 8  # Half of a tracked patch.
    keyframe_distance: float = 0.02  # As a fraction of the scene's depth.
    min_surviving_fraction: float = 0.8  # Of the last keyframe's features. With fewer, a keyframe is made.
    sparse_keyframe_period_s: float = 1.0  # Between keyframes while there are fewer than the next.
    sparse_feature_count: int = 100
    few_features: int = 40  # Triangulated ones. With fewer, the relief is unknown.
    min_inliers: int = 8
    min_inliers_at_cut: int = 30  # Some features match by chance.
    min_inlier_fraction: float = 0.5  # With fewer, the pose is found again by RANSAC.
    inlier_residual: float = 2.5  # In sigmas.
    max_residual: float = 4.0
    # The error of a predicted pose: radians, and a fraction of the scene's depth.
    extrapolation_sigmas: tuple[float, float] = (0.05, 0.03)
    odometry_sigmas: tuple[float, float] = (0.003, 0.002)
    overlay_motion_px: tuple[float, float] = (0.5, 6.0)  # Features that move less, while a third move more.
    # The sigma of the log scale's drift over a view change of 1: the least; per sigma of a triangulated feature's log
    # depth; and where only the network passes the scale from old features to new ones.
    min_drift_sigma: float = 0.015
    drift_factor: float = 0.3
    network_drift_sigma: float = 0.25
    unlinked_drift_sigma: float = 0.1  # In each frame that odometry alone links to the last.


CONFIG = OdometryConfig()
MAX_TURNOVER = 3.0


class TrackingFrame(NamedTuple):
    grey: Array  # 8-bit, at any size.
    camera: Camera  # Calibrated or assumed.
    is_calibrated: bool
    scene_mask: SceneMask
    stamp: float
    flow: Flow | None = None  # From the previous frame.


class MotionSensors(Protocol):
    def get_priors(self, stamps: Array) -> list[MotionPrior]:
        """Between K keyframes with these stamps."""

    def get_motion(self, start: float, end: float) -> OdometryStep | None:
        """The camera's motion between two stamps, if odometry has proved consistent."""


class ScaleDrift(NamedTuple):
    """What one frame did to the map's scale."""

    view_change: float  # The features' turnover, plus the distance moved as a fraction of the scene's depth.
    sigma: float  # Of the log scale's drift over a view change of 1. +inf if no feature links the frame to the last.
    latent_variance: float = 0.0  # Of the log scale: the bias that a motion sensor corrected until now.


NO_LINK = ScaleDrift(0.0, math.inf)


class VisibleLandmarks(NamedTuple):
    """Each is N x 4: u and v in the image, z, and its sigma."""

    features: Array  # All inliers. One without parallax has about the depth that it was initialised with.
    triangulated: Array  # The features that parallax has measured.
    sensed: Array
    edges: Array


class VisualOdometry:
    """For each frame, call `track_features`, and then `update_features` once the frame has a depth."""

    def __init__(self, features: str, pose: Array) -> None:
        """`features` is the setting of that name, and `pose` the first frame's 4 x 4 world-from-camera."""
        self.landmarks = LandmarkMap.make_empty()
        self.trajectory = Trajectory()
        self.intrinsics = IntrinsicsEstimator()
        self.pose = pose  # Map-from-camera. It is held while tracking is lost.
        # An adjustment holds the newest keyframe and moves the earlier ones. This applies the inverse of that motion,
        # so that `get_world_pose` integrates the adjusted steps.
        self._world_from_map = np.eye(4)
        self.window: KeyframeWindow | None = None
        self.tracker: FlowTracker | SiftTracker = SiftTracker() if features == "sift" else FlowTracker()
        self.is_keyframe = False
        self.occlusion_mask: Array | None = None  # At the tracker's size.
        self._stamp = -math.inf
        self._centroid = np.array([0, 0, 1.0])  # As in `Trajectory`.
        self._keyframe_feature_count = 0
        self._is_zooming = False

    @property
    def scene_depth(self) -> float:
        return float(self._centroid[2])

    @property
    def is_tracking(self) -> bool:
        """Whether there are enough features to localise a frame."""
        return bool((self.landmarks.sources == Source.FEATURE).sum() >= CONFIG.min_inliers)

    def get_working_size(self, size: Size) -> Size:
        return compute_fitted_size(size, self.tracker.longer_side, min_side=CONFIG.min_side_px)

    def track_features(self, frame: TrackingFrame, sensors: MotionSensors) -> ScaleDrift:
        """Move the camera to `frame`, and adjust the window if it is a keyframe."""
        camera = frame.camera.resize(self.get_working_size(frame.camera.size))
        self.occlusion_mask = _dilate_mask(frame.scene_mask.get_occlusion_mask(camera.size))
        self.tracker.set_image(downsample(frame.grey, camera.size))
        if self.window is None or (self.window.camera, self.window.is_calibrated) != (camera, frame.is_calibrated):
            self.window = KeyframeWindow(camera, frame.is_calibrated, self.intrinsics)
            self.reset_tracking()
        elapsed_s = frame.stamp - self._stamp
        motion = sensors.get_motion(self._stamp, frame.stamp)
        self._stamp = frame.stamp
        is_feature = self.landmarks.sources == Source.FEATURE
        others = self.landmarks.select(~is_feature)
        tracked = None
        if len(self.trajectory.stamps):
            tracked = self._track(self.window, self.landmarks.select(is_feature), frame, sensors, motion)
        others = others.age(frame.stamp, elapsed_s, is_tracking=tracked is not None)
        if tracked:
            self.landmarks = tracked[0].concatenate(others)
            return tracked[1]
        is_cut = frame.flow is not None and frame.flow.is_cut
        self.landmarks = LandmarkMap.make_empty() if is_cut else others
        self.pose = self.pose if motion is None else self.pose @ motion.transform
        self.is_keyframe = True
        self.window.restart(frame.stamp, self.pose)
        self.reset_tracking()
        return NO_LINK._replace(view_change=MAX_TURNOVER * is_cut)

    def reset_tracking(self) -> None:
        """Start again at the next frame."""
        self.trajectory = Trajectory()

    def rescale(self, factor: float) -> None:
        """Multiply all distances from the camera by `factor`."""
        origin = self.pose[:3, 3].copy()
        self._centroid = factor * self._centroid
        for part in (self.landmarks, self.trajectory, self.window):
            if part is not None:
                part.rescale(factor, origin)

    def get_world_pose(self, stamp: float) -> Array:
        """4 x 4 world-from-camera at `stamp`, which is that of the last tracked frame or a little later."""
        return np.asarray(self._world_from_map @ self._extrapolate_pose(stamp))

    def project_landmarks(self, camera: Camera) -> VisibleLandmarks:
        """In the image of `camera`, at the current pose."""
        landmarks = self.landmarks
        if not len(landmarks):
            return VisibleLandmarks(*np.empty((4, 0, 4)))
        points = transform_points(np.linalg.inv(self.pose), landmarks.positions)
        is_feature = landmarks.sources == Source.FEATURE
        pixels = rescale_pixels(landmarks.pixels, self.get_working_size(camera.size), camera.size)
        is_visible = landmarks.is_inlier & (points[:, 2] > 0)
        if not is_feature.all():
            pixels[~is_feature], is_visible[~is_feature] = camera.project(points[~is_feature])
        rows = np.column_stack([pixels, points[:, 2], points[:, 2] * landmarks.depth_sigmas])
        masks = (
            is_feature,
            landmarks.is_triangulated,
            landmarks.sources == Source.SENSOR,
            landmarks.sources == Source.EDGE,
        )
        return VisibleLandmarks(*(rows[mask & is_visible] for mask in masks))

    def replace_landmarks(self, source: Source, points: Array, sigmas: Array | float) -> None:
        """Put N x 3 `points` in the camera's frame, with these sigmas of log depth, in place of all from `source`."""
        added = LandmarkMap.from_points(points, sigmas, source, self.pose, self._stamp)
        self.landmarks = self.landmarks.select(self.landmarks.sources != source).concatenate(added)

    def update_features(self, depth_map: Array, network_depth_map: Array) -> None:
        """Refresh the features' depth priors and, at a keyframe, add new features.

        depth_map: z at any size, at which new features start.
        network_depth_map: the network's z at the map's scale, at any size. NaN where it has none.
        """
        assert self.window is not None
        size = self.window.camera.size
        landmarks = self.landmarks
        is_feature = landmarks.sources == Source.FEATURE
        depths = network_depth_map[compute_nearest_indices(landmarks.pixels, size, get_image_size(network_depth_map))]
        has_prior = is_feature & np.isfinite(depths)
        landmarks.prior_planes[has_prior] = get_image_plane(self.pose) / depths[has_prior, None]
        if not self.is_keyframe:
            return
        pixels = self.tracker.detect_features(landmarks.pixels[is_feature])
        pixels = pixels[find_unoccluded(self.occlusion_mask, pixels)]
        depths = depth_map[compute_nearest_indices(pixels, size, get_image_size(depth_map))].astype(float)
        self.landmarks = landmarks.concatenate(self.window.make_features(pixels, depths))
        self._keyframe_feature_count = int(is_feature.sum()) + len(pixels)
        if not len(self.trajectory.stamps):
            self._centroid = _compute_centroid(self.window.get_rays(pixels), depths) if len(pixels) else self._centroid
            self.trajectory.append(self._stamp, self.pose, self._centroid, 0.0)

    def _track(
        self,
        window: KeyframeWindow,
        features: LandmarkMap,
        frame: TrackingFrame,
        sensors: MotionSensors,
        motion: OdometryStep | None,
    ) -> tuple[LandmarkMap, ScaleDrift] | None:
        """The features that survive into `frame`. None if tracking is lost."""
        old_weight = float(compute_gauge_weights(features).sum())
        expected = frame.flow.propagate_pixels(features.pixels, window.camera.size) if frame.flow else features.pixels
        features.pixels, is_found = self.tracker.track_features(features.pixels, expected)
        features = features.select(is_found & find_unoccluded(self.occlusion_mask, features.pixels))

        prediction = self._predict_pose(frame.stamp, motion)
        found = self._localise(window, features, prediction)
        min_inliers = CONFIG.min_inliers_at_cut if frame.flow and frame.flow.is_cut else CONFIG.min_inliers
        if _count_inliers(found) < min_inliers and motion is None:
            return None
        self.is_keyframe = self._needs_keyframe(window, len(features), found.pose)
        if self.is_keyframe and self._detect_zoom(window, features):
            self.intrinsics.reset()
            self.pose = window.poses[-1].copy()  # The motion since then was the zoom.
            return None

        distance = float(np.linalg.norm(found.pose[:3, 3] - self.pose[:3, 3])) / self.scene_depth
        self.pose = found.pose
        residuals = found.residuals[None]
        if self.is_keyframe:
            is_inlier = found.residuals < CONFIG.inlier_residual
            features.positions = np.where(is_inlier[:, None], found.positions, features.positions)
            window.add_keyframe(features, frame.stamp, self.pose, self.scene_depth)
            self.trajectory.length_sigma = 1.0  # Until the adjustment measures it.
        if self.is_keyframe and len(features) >= CONFIG.min_inliers:
            old_poses = window.poses.copy()
            damping = self._make_prediction(self.pose, CONFIG.extrapolation_sigmas)
            residuals, self.trajectory.length_sigma = window.adjust(
                features, damping, sensors.get_priors, self.scene_depth
            )
            self.trajectory.correct(window.stamps, old_poses, window.poses)
            self._world_from_map = self._world_from_map @ old_poses[-2] @ np.linalg.inv(window.poses[-2])
        depths = features.get_depths(self.pose)
        features.is_inlier = is_inlier = (np.fmax.reduce(residuals) < CONFIG.inlier_residual) & (depths > 0)
        if is_inlier.any():
            self._centroid = _compute_centroid(window.get_rays(features.pixels[is_inlier]), depths[is_inlier])
        features = features.select((residuals[-1] < CONFIG.max_residual) & (depths > 0))
        if self.is_keyframe:
            features = features.select(~_find_overlay(features, window.camera))
        drift = _measure_drift(features, old_weight, distance)._replace(latent_variance=window.pop_bias_variance())
        variance = CONFIG.unlinked_drift_sigma**2 if math.isinf(drift.sigma) else drift.view_change * drift.sigma**2
        self.trajectory.append(frame.stamp, self.pose, self._centroid, variance)
        return features, drift

    def _predict_pose(self, stamp: float, motion: OdometryStep | None) -> PosePrediction:
        """By odometry's `motion` since the previous frame, or else at constant velocity."""
        if motion is not None:
            sigmas = CONFIG.odometry_sigmas if motion.is_current else CONFIG.extrapolation_sigmas
            return self._make_prediction(self.pose @ motion.transform, sigmas)
        return self._make_prediction(self._extrapolate_pose(stamp), CONFIG.extrapolation_sigmas)

    def _extrapolate_pose(self, stamp: float) -> Array:
        """Map-from-camera at a later `stamp`, at constant velocity for at most one more frame interval."""
        stamps, poses = self.trajectory.stamps[-2:], self.trajectory.poses[-2:]
        if len(stamps) < 2 or stamp <= stamps[1]:
            return self.pose
        step = np.linalg.inv(poses[0]) @ poses[1]
        return np.asarray(
            self.pose @ interpolate_pose(np.eye(4), step, min((stamp - stamps[1]) / (stamps[1] - stamps[0]), 1))
        )

    def _make_prediction(self, pose: Array, sigmas: tuple[float, float]) -> PosePrediction:
        return PosePrediction(pose, np.repeat([sigmas[0], sigmas[1] * self.scene_depth], 3) ** -2.0)

    def _localise(self, window: KeyframeWindow, features: LandmarkMap, prediction: PosePrediction) -> Localisation:
        found = window.localise_frame(features, prediction)
        if len(features) >= CONFIG.min_inliers and _count_inliers(found) < CONFIG.min_inlier_fraction * len(features):
            pose = _solve_pose_by_ransac(window, features)
            if pose is not None:
                retried = window.localise_frame(features, self._make_prediction(pose, CONFIG.extrapolation_sigmas))
                return max(found, retried, key=_count_inliers)
        return found

    def _needs_keyframe(self, window: KeyframeWindow, feature_count: int, pose: Array) -> bool:
        return bool(
            np.linalg.norm(pose[:3, 3] - window.poses[-1, :3, 3]) > CONFIG.keyframe_distance * self.scene_depth
            or feature_count < CONFIG.min_surviving_fraction * self._keyframe_feature_count
            or (
                feature_count < CONFIG.sparse_feature_count
                and self._stamp - window.stamps[-1] > CONFIG.sparse_keyframe_period_s
            )
        )

    def _detect_zoom(self, window: KeyframeWindow, features: LandmarkMap) -> bool:
        """Approaching a wall looks the same, so a calibrated camera is tested only where the relief is known."""
        if not window.is_calibrated or self._is_zooming or features.is_triangulated.sum() >= CONFIG.few_features:
            before, after = features.observations[:, -1], window.get_observations(features.pixels)[:, 0]
            inverse_depths = 1 / features.get_depths(window.poses[-1])
            self._is_zooming = is_zoom(before, after, inverse_depths, window.observation_sigma, self._is_zooming)
        return self._is_zooming


def _measure_drift(survivors: LandmarkMap, old_weight: float, distance: float) -> ScaleDrift:
    """From the features that survived a frame, and their total gauge weight before it.

    distance: that the camera moved, as a fraction of the scene's depth.
    """
    if len(survivors) < CONFIG.min_inliers:
        return NO_LINK
    weights = compute_gauge_weights(survivors)
    turnover = min(max(math.log(old_weight / weights.sum()), 0), MAX_TURNOVER)
    errors = np.where(
        survivors.is_triangulated, CONFIG.drift_factor * survivors.depth_sigmas, CONFIG.network_drift_sigma
    )
    return ScaleDrift(turnover + distance, math.hypot(CONFIG.min_drift_sigma, np.average(errors, weights=weights)))


def _compute_centroid(rays: Array, depths: Array) -> Array:
    """The point on the mean of N x 3 `rays` whose parallax is the mean for these `depths`."""
    return np.asarray(rays.mean(axis=0) / np.mean(1 / depths.clip(0.3 * np.median(depths))))


def _count_inliers(found: Localisation) -> int:
    return int((found.residuals < CONFIG.inlier_residual).sum())


def _solve_pose_by_ransac(window: KeyframeWindow, features: LandmarkMap) -> Array | None:
    observed = np.ascontiguousarray(window.get_rays(features.pixels)[:, :2])
    tolerance = 2 * CONFIG.max_residual * window.observation_sigma
    is_solved, rotation, translation, _ = cv2.solvePnPRansac(
        features.positions, observed, np.eye(3), None, None, None, False, 30, tolerance, flags=cv2.SOLVEPNP_AP3P
    )
    if not is_solved or not np.isfinite([rotation, translation]).all():
        return None
    return np.linalg.inv(make_transform(cv2.Rodrigues(rotation)[0], translation.ravel()))


def _find_overlay(features: LandmarkMap, camera: Camera) -> Array:
    """N booleans: the features that stayed still in the image while many others moved."""
    observations = features.observations
    shifts = camera.fx * np.fmax.reduce(np.abs(observations - observations[:, -1:]).sum(axis=2), axis=1)
    shifts[features.keyframe_counts < 3] = np.nan
    still_px, moving_px = CONFIG.overlay_motion_px
    return np.asarray((shifts < still_px) & ((shifts > moving_px).sum() > (shifts < moving_px).sum() / 2))


def _dilate_mask(mask: Array | None) -> Array | None:
    kernel = np.ones((2 * CONFIG.mask_margin_px + 1,) * 2, np.uint8)
    return None if mask is None else cv2.dilate(mask.view(np.uint8), kernel)
