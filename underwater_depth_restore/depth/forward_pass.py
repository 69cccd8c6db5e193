"""Coarse depth for one frame: one pass through six stages, over the state of its sequence.

Stages return values. They feed back to each other only through the state that the previous frame left. The map is in
metres at the current estimate of scale, and `update_scale` rescales it whenever that estimate changes.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.threads import run_concurrently
from ..geometry.camera import rescale_pixels
from ..networks import network_io
from ..networks.runners import Runner
from ..scale.filter import ScaleEstimate, to_relative_sigma
from ..scale.ground import measure_ground_scale
from ..scale.types import Scale, ScaleMeasurement
from ..settings import DepthSettings
from ..tracking.landmark_map import Source
from ..tracking.visual_odometry import NO_LINK, ScaleDrift, TrackingFrame, VisibleLandmarks
from . import prior_scale
from .camera_pose import CameraPose
from .coarse import CoarseDepth, upsample_2x
from .feature_priors import FeaturePriors, align_network, make_feature_priors
from .free_space import NO_POINTS, FreeSpaceEvidence
from .fusion import compute_unfused_sigma, fuse_priors, fuse_scale_only
from .live_stereo import add_stereo_detail
from .priors import subsample_priors
from .state import EstimatorState, FrameInputs
from .textureless import correct_open_water
from .upright import run_upright


@dataclass(frozen=True)
class ForwardPassConfig:
    alignment_sigma: float = 0.1  # Of the network's log depth against the map, before the fusion.
    max_metric_sigma: float = 0.3  # With a larger sigma of the log scale, depth is not metric.
    # Depth that is not metric keeps its scale while the estimate is within this, since a steady scale is of more use.
    scale_deadband: float = 0.25
    target_prior_count: int = 300  # Features make a sensor's priors up to this many, and add at least the next.
    min_feature_priors: int = 60
    min_sensed_sigma: float = 0.01  # Of a prior's log depth, once it is in the map.
    initial_depth_m: float = 2.5  # For new features, while a relative model waits for them to be triangulated.


CONFIG = ForwardPassConfig()


class ScaleMeasurements(NamedTuple):
    network_offset: float  # As in `EstimatorState`.
    measurements: list[ScaleMeasurement]


def estimate_depth(state: EstimatorState, inputs: FrameInputs, runner: Runner, settings: DepthSettings) -> None:
    """Set `state.depth`, which is None if the model gives no depth."""
    frame = inputs.frame
    prediction, drift = run_concurrently(
        [partial(predict_depth, state, inputs, runner, settings), partial(track_features, state, inputs)],
        parallel=frame.stamp is not None and settings.threads > 1,
    )
    measured = measure_scale(state, inputs, prediction)
    previous_scale = update_scale(state, drift, measured)
    landmarks = state.odometry.project_landmarks(inputs.camera)
    if prediction is None:
        state.depth = None
        state.network_priors = landmarks.triangulated
    else:
        relief_sigma = state.odometry.window.relief_sigma if state.odometry.window else 0.0
        features = make_feature_priors(
            landmarks.triangulated, prediction, frame.size, relief_sigma, frame.is_calibrated
        )
        state.network_priors = features.rows
        state.depth = fuse_depth(state, inputs, prediction, landmarks, features, previous_scale, settings)
    if frame.stamp is not None:
        update_map(state, inputs, prediction)
        state.camera_pose = _advance_pose(state, drift)
    state.elapsed_s = 0.0
    state.ground = None


def track_features(state: EstimatorState, inputs: FrameInputs) -> ScaleDrift:
    frame = inputs.frame
    if frame.stamp is None:
        return NO_LINK
    tracking_frame = TrackingFrame(
        inputs.grey, frame.camera, frame.is_calibrated, frame.scene_mask, state.stamp, inputs.flow
    )
    return state.odometry.track_features(tracking_frame, state.sensors)


def predict_depth(state: EstimatorState, inputs: FrameInputs, runner: Runner, settings: DepthSettings) -> Array | None:
    """The network's output. It is given the sensors' priors, or else the previous frame's triangulated features."""
    priors = np.concatenate([priors.rows for priors in inputs.prior_sets] or [state.network_priors])
    priors = subsample_priors(priors, inputs.frame.size)
    run = partial(run_upright, runner, state.quarter_turns, inputs.rgb, inputs.pyramid.image, inputs.camera, priors)
    return state.network.predict(run, inputs.flow, state.elapsed_s, settings)


def measure_scale(state: EstimatorState, inputs: FrameInputs, prediction: Array | None) -> ScaleMeasurements:
    """Each source's factor on the map's depths. With too few features, the network's depth stands for the map."""
    offset = state.network_offset
    measurements = []
    if prediction is not None:
        size = inputs.frame.size
        landmarks = state.odometry.project_landmarks(inputs.camera)
        aligned, anchor_features = align_network(landmarks.features, prediction, size)
        offset = offset if aligned is None else aligned
        anchors = landmarks._replace(features=anchor_features)
        measurements = [
            prior_scale.measure_prior_scale(priors, prediction, offset, anchors, size) for priors in inputs.prior_sets
        ]
        measurements += _measure_ground(state, inputs, prediction, offset)
    measurements += state.sensors.measure_scale(state.odometry.trajectory, state.odometry.is_keyframe, -offset)
    return ScaleMeasurements(offset, measurements)


def update_scale(state: EstimatorState, drift: ScaleDrift, measured: ScaleMeasurements) -> Scale:
    """Update `state.scale`, and rescale the map. Returns the network's scale as it was before the measurements."""
    scale_filter = state.scale_filter
    scale_filter.predict(state.elapsed_s, *drift)
    scale_filter.update_network(-measured.network_offset)
    predicted = scale_filter.get_estimate()
    for measurement in measured.measurements:
        scale_filter.update(measurement)
    estimate = scale_filter.get_estimate() if measured.measurements else predicted
    is_steady = estimate.sigma > CONFIG.max_metric_sigma and not estimate.fresh_labels
    residual = float(np.clip(estimate.log_scale, -CONFIG.scale_deadband, CONFIG.scale_deadband)) * is_steady
    change = estimate.log_scale - residual
    scale_filter.shift(change)
    state.odometry.rescale(math.exp(change))
    state.network_offset = measured.network_offset + change
    state.scale = estimate._replace(log_scale=residual, sigma=math.hypot(estimate.sigma, residual))
    return Scale(measured.network_offset + predicted.log_scale, predicted.sigma)


def fuse_depth(
    state: EstimatorState,
    inputs: FrameInputs,
    prediction: Array,
    landmarks: VisibleLandmarks,
    feature_priors: FeaturePriors,
    previous_scale: Scale,
    settings: DepthSettings,
) -> CoarseDepth:
    """The network's depth, corrected by the sensors' priors and the map. `previous_scale` is `update_scale`'s."""
    size = inputs.frame.size
    accepted = _select_accepted_priors(state, inputs)
    has_priors = len(accepted) > 0
    sensed = accepted if has_priors else landmarks.sensed
    features = feature_priors.rows
    feature_count = max(CONFIG.target_prior_count - len(sensed), CONFIG.min_feature_priors)
    priors = subsample_priors(np.concatenate([sensed, subsample_priors(features, size, feature_count)]), size)
    # Without parallax the sensors' priors alone give the scale, and the fusion finds its error.
    is_scale_fused = has_priors and not len(features)
    scale = Scale(state.network_offset, CONFIG.alignment_sigma)
    if is_scale_fused:
        scale = previous_scale._replace(sigma=max(previous_scale.sigma, CONFIG.alignment_sigma))
    log_depth = prediction[network_io.LOG_DEPTH]
    open_water = prediction[network_io.OPEN_WATER]
    if len(priors):
        cells = rescale_pixels(priors[:, :2], size, network_io.get_prediction_size(prediction))
        if settings.fusion == "scale":
            fused = fuse_scale_only(prediction, cells, priors)
        else:
            fused = fuse_priors(prediction, cells, priors, scale, state.prior_noise, settings.threads > 1)
        state.prior_noise = fused.noise
        sensor_count = int((fused.accepted & np.isin(priors[:, 2], accepted[:, 2])).sum()) if has_priors else 0
        log_depth = upsample_2x(log_depth + fused.correction) + fused.detail
        depth = CoarseDepth(log_depth, fused.sigma, open_water, int(fused.accepted.sum()), has_priors, sensor_count)
    else:
        log_depth = upsample_2x(log_depth + np.float32(scale.log_scale))
        depth = CoarseDepth(log_depth, compute_unfused_sigma(prediction, 0), open_water)
    depth = add_stereo_detail(depth, state.odometry, state.keyframes, landmarks.triangulated, size)

    # One error of scale lasts through a whole sequence, so there its sigma must cover the far tail too.
    scale_sigma = state.scale.sigma if inputs.frame.stamp is None else to_relative_sigma(state.scale.sigma)
    if is_scale_fused:
        scale_sigma = min(one.shared_sigma for one in inputs.prior_sets if one.source in state.scale.sources)
    scale_error = math.hypot(scale_sigma, state.scale.ambiguity_sigma, _get_focal_sigma(state, inputs))
    shared_error = math.hypot(scale_error, feature_priors.shared_sigma)
    given = np.concatenate([NO_POINTS, *(one.rows for one in inputs.prior_sets)])
    is_triangulated = len(landmarks.triangulated) >= prior_scale.CONFIG.min_triangulated
    untriangulated = NO_POINTS if is_triangulated else landmarks.features
    tracked = np.concatenate([landmarks.triangulated, landmarks.edges])
    evidence = FreeSpaceEvidence(given, tracked, untriangulated * (1, 1, 1, np.nan), scale_error=shared_error)
    # A lone range return that is rejected as a scale may still be an obstacle.
    returns = [
        one.rows
        for one in inputs.prior_sets
        if len(one.rows) <= prior_scale.CONFIG.max_sparse_priors and not has_priors
    ]
    depth = depth._replace(edges=np.nan_to_num(np.concatenate([landmarks.edges, *returns])), evidence=evidence)
    small = inputs.pyramid.downsample(network_io.get_prediction_size(prediction))
    depth = correct_open_water(depth, small, given if len(given) else landmarks.sensed, features, size)
    return depth._replace(sigma=np.hypot(depth.sigma, np.float32(shared_error)), scale_error=scale_error)


def update_map(state: EstimatorState, inputs: FrameInputs, prediction: Array | None) -> None:
    """Add new features, the accepted priors and points on thin structures to the map."""
    odometry = state.odometry
    if prediction is None or state.depth is None:
        odometry.update_features(np.full((1, 1), CONFIG.initial_depth_m), np.full((1, 1), np.nan))
        return
    depth_map = np.exp(state.depth.log_depth)
    network_depth_map = np.exp(prediction[network_io.LOG_DEPTH] + state.network_offset)
    odometry.update_features(depth_map, np.where(prediction[network_io.OPEN_WATER] < 0, network_depth_map, np.nan))
    if len(priors := subsample_priors(_select_accepted_priors(state, inputs), inputs.frame.size)):
        points = inputs.camera.rays(priors[:, :2]) * priors[:, 2:3]
        odometry.replace_landmarks(Source.SENSOR, points, np.fmax(priors[:, 3] / priors[:, 2], CONFIG.min_sensed_sigma))
    if odometry.is_keyframe:
        inverse_depths = (upsample_2x(state.depth.open_water) < network_io.OPEN_WATER_THRESHOLD) / depth_map
        state.keyframes.add_keyframe(odometry, inputs.camera)
        state.structures.update_map(odometry, state.keyframes, inverse_depths)


def get_scale_source(depth: CoarseDepth, scale: ScaleEstimate) -> str:
    """As in `Result`."""
    if depth.has_sensed_priors:
        return "priors"
    if scale.sigma > CONFIG.max_metric_sigma:
        return "guess"
    return next((label for label in ("priors", "ground") if label in scale.fresh_labels), "carried")


def _get_focal_sigma(state: EstimatorState, inputs: FrameInputs) -> float:
    """The estimated focal length's sigma if only cues give the scale, since their depths are proportional to it.

    It is kept out of the filter, which would otherwise trade the cues' exact lateral scale for the network's guess.
    """
    detected = {source for source, is_detected in state.cue_detections.items() if is_detected}
    is_from_cues = detected and state.scale.sources <= detected
    return state.odometry.intrinsics.focal_sigma if is_from_cues and not inputs.frame.is_calibrated else 0.0


def _measure_ground(
    state: EstimatorState, inputs: FrameInputs, prediction: Array, network_offset: float
) -> list[ScaleMeasurement]:
    """One measurement or none. The previous depth is used where possible, since parallax has corrected its shape."""
    if inputs.ground is None:
        return []
    log_depth = prediction[network_io.LOG_DEPTH] + network_offset
    if state.depth and inputs.flow and not inputs.flow.is_cut:
        warped = inputs.flow.warp(state.depth.log_depth[::2, ::2])
        log_depth = warped + np.median(log_depth - warped)
    scale = measure_ground_scale(log_depth, prediction[network_io.OPEN_WATER], inputs.camera, inputs.ground)
    return [ScaleMeasurement(inputs.ground.source, scale, inputs.ground.stamp, label="ground")] if scale else []


def _advance_pose(state: EstimatorState, drift: ScaleDrift) -> CameraPose:
    odometry = state.odometry
    pose = odometry.get_world_pose(state.stamp)
    if state.camera_pose is None:
        return CameraPose(pose)
    scale_sigma = math.hypot(to_relative_sigma(state.scale.sigma), state.scale.ambiguity_sigma)
    untracked_s = state.elapsed_s * math.isinf(drift.sigma)
    length_sigma = odometry.trajectory.length_sigma
    return state.camera_pose.advance(pose, odometry.scene_depth, length_sigma, scale_sigma, untracked_s)


def _select_accepted_priors(state: EstimatorState, inputs: FrameInputs) -> Array:
    """N x 4: the priors of the sources that agree with the estimate of scale."""
    return np.concatenate([NO_POINTS, *(one.rows for one in inputs.prior_sets if one.source in state.scale.sources)])
