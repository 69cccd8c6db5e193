"""Metric depth for one camera: which frames form a sequence, which get a new estimate, and their full-size depth."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, Size
from ..common.clock import FrameClock
from ..common.image_utils import ImagePyramid, to_srgb_uint8
from ..cues.table import CUES, CueInputs, erase_cues, measure_cues
from ..geometry.camera import Camera
from ..inputs.mask import find_unoccluded
from ..inputs.stereo import StereoCheck
from ..inputs.validation import CameraFrame
from ..scale.measurements import Measurements, PriorSet
from ..settings import DepthSettings
from ..tracking.flow import FLOW_SIZE, Flow, FlowEstimator
from ..tracking.visual_odometry import VisualOdometry
from .camera_pose import CameraPose, make_first_pose
from .coarse import CoarseDepth
from .forward_pass import estimate_depth, get_scale_source
from .free_space import FreeSpaceEvidence
from .guided import open_model
from .state import EstimatorState, FrameInputs, skip_frame
from .temporal_filter import can_warp
from .upright import MAX_MOUNT_ERROR_RAD, choose_quarter_turns
from .upsample import to_full_size

PRIORS_TIMEOUT_S = 0.09  # Depth that was fused with priors is recomputed after this long without any.


class DepthEstimate(NamedTuple):
    depth_map: Array  # H x W float32 z in metres. +inf is open water, and NaN is unknown.
    sigma: Array  # One standard deviation in metres.
    camera: Camera  # The frame's, or without a calibration the best estimate so far.
    scale_source: str
    prior_count: int  # How many priors the fusion accepted.
    scale_error: float  # The component of sigma / depth due to global scale.
    warnings: dict[str, str]  # About the sensors, by subject.
    evidence: FreeSpaceEvidence = FreeSpaceEvidence()
    blind: str = ""  # Why the frame has no depth at all, as in `Result`.
    sensor_prior_count: int = 0  # As in `Result`.
    pose: CameraPose | None = None  # None without tracking.
    camera_delay_s: float | None = None  # As in `MotionSensors`.
    flow: Flow | None = None  # From the previous frame of a sequence.


class DepthEstimator:
    def __init__(self, settings: DepthSettings) -> None:
        self.settings = settings
        self._runner = open_model(settings)
        self.reset()

    def reset(self) -> None:
        """Discard all state from earlier frames."""
        self._clock = FrameClock()
        self._stereo_check = StereoCheck()
        self._start_sequence((0, 0), np.eye(4))

    def estimate(self, frame: CameraFrame, measurements: Measurements, is_behind: bool = False) -> DepthEstimate:
        """`frame`'s depth. `measurements` are in its camera's frame, with the readings since the previous frame.

        `is_behind` says that a newer frame is already waiting, so a new estimate is better spent on that one.
        """
        elapsed_s = self._clock.advance(frame.stamp)
        prediction_size = self._runner.get_prediction_size(frame.size)
        if elapsed_s is None or prediction_size != self._state.prediction_size:
            self._start_sequence(
                prediction_size, np.eye(4) if frame.stamp is None else make_first_pose(measurements.down)
            )
            elapsed_s = 0.0
        state = self._state
        stamp = frame.stamp or 0.0
        state.stamp = stamp if stamp > state.stamp else state.stamp + elapsed_s
        state.elapsed_s += elapsed_s
        measurements = measurements.shift_stamps(state.stamp - stamp) if state.stamp > stamp else measurements
        state.ground = measurements.ground or state.ground
        state.sensors.add_measurements(state.stamp, measurements)
        is_down_wrong = measurements.gravity is None and state.sensors.mount_error_rad > MAX_MOUNT_ERROR_RAD
        state.quarter_turns = 0 if is_down_wrong else choose_quarter_turns(measurements.known_down, state.quarter_turns)
        camera = frame.camera if frame.is_calibrated else state.odometry.intrinsics.get_camera(frame.camera)
        frozen = state.freeze_detector.detect_freeze(frame.scene_mask.thumbnail, stamp, elapsed_s, measurements)
        if blind := frame.scene_mask.invalid_exposure or (frozen and "frozen"):
            skip_frame(state)
            warnings = {"frozen camera": frozen} if blind == "frozen" else {}
            return _make_unknown_depth(camera)._replace(blind=blind, warnings=warnings)

        inputs = self._prepare_inputs(frame, camera, measurements)
        if self.settings.stereo_check and frame.right is None:
            self._stereo_check.validate_frame(inputs.grey)
        state.priors_stamp = state.stamp if inputs.prior_sets else state.priors_stamp
        pose = self._get_pose()
        flow = inputs.flow.subtract(state.warp_flow) if inputs.flow and state.warp_flow else inputs.flow
        coarse = self._warp_depth(inputs, pose, is_behind)
        state.warp_flow = inputs.flow if coarse else None
        if coarse:
            state.flow_estimator.discard_last_image()
        else:
            estimate_depth(state, self._add_cue_priors(inputs), self._runner, self.settings)
            coarse = state.depth
            pose = self._get_pose()
        if coarse is None:
            return _make_unknown_depth(camera)
        depth_map, sigma = to_full_size(coarse, inputs.pyramid, inputs.rgb, frame.scene_mask, self.settings.threads)
        warnings = {"disagreement": state.scale.warning, **state.sensors.get_warnings(frame.is_calibrated)}
        warnings |= {
            name: CUES[name].failure_warning for name, is_found in state.cue_detections.items() if not is_found
        }
        return DepthEstimate(
            depth_map,
            sigma,
            camera,
            get_scale_source(coarse, state.scale),
            coarse.prior_count,
            coarse.scale_error,
            {subject: text for subject, text in warnings.items() if text},
            coarse.evidence._replace(grey=inputs.grey),
            sensor_prior_count=coarse.sensor_prior_count,
            pose=pose,
            camera_delay_s=state.sensors.camera_delay_s,
            flow=flow,
        )

    def _start_sequence(self, prediction_size: Size, pose: Array) -> None:
        odometry = VisualOdometry(self.settings.features, pose)
        self._state = EstimatorState(odometry, FlowEstimator(prediction_size), prediction_size)

    def _prepare_inputs(self, frame: CameraFrame, camera: Camera, measurements: Measurements) -> FrameInputs:
        state = self._state
        rgb = frame.scene_mask.inpaint_occluded(to_srgb_uint8(frame.rgb, self.settings.linear_input))
        min_size = np.maximum(self._runner.input_size, state.odometry.get_working_size(frame.size))
        full_pyramid = ImagePyramid(rgb)
        pyramid = ImagePyramid(full_pyramid.downsample(self._runner.input_size))
        flow = None
        if frame.stamp is not None:
            flow = state.flow_estimator.estimate_flow(cv2.cvtColor(pyramid.downsample(FLOW_SIZE), cv2.COLOR_RGB2GRAY))
        prior_sets = [_remove_occluded_priors(priors, frame) for priors in measurements.priors]
        prior_sets = [priors for priors in prior_sets if len(priors.rows) and state.sensors.is_usable(priors)]
        grey = cv2.cvtColor(full_pyramid.get_level(tuple(min_size)), cv2.COLOR_RGB2GRAY)
        return FrameInputs(frame, camera, rgb, grey, pyramid, flow, prior_sets, state.ground)

    def _add_cue_priors(self, inputs: FrameInputs) -> FrameInputs:
        state = self._state
        frame = inputs.frame
        cue_inputs = CueInputs(frame, inputs.rgb, inputs.camera, self.settings)
        measured = measure_cues(cue_inputs, None if frame.stamp is None else state.stamp)
        prior_sets = [_remove_occluded_priors(priors, frame) for priors in measured]
        state.cue_detections = {
            priors.source: len(priors.rows) > 0 or state.cue_detections.get(priors.source, False)
            for priors in prior_sets
        }
        if not prior_sets:
            return inputs
        return inputs._replace(
            prior_sets=inputs.prior_sets + [priors for priors in prior_sets if len(priors.rows)],
            rgb=erase_cues(inputs.rgb, prior_sets, frame.size),
            grey=erase_cues(inputs.grey, prior_sets, frame.size),
            pyramid=ImagePyramid(erase_cues(inputs.pyramid.image, prior_sets, frame.size)),
        )

    def _warp_depth(self, inputs: FrameInputs, pose: CameraPose | None, is_behind: bool) -> CoarseDepth | None:
        """The last depth, warped to this frame at `pose`. None if a new estimate is due or the priors contradict it."""
        state = self._state
        if not (state.depth and inputs.flow):
            return None
        if not can_warp(inputs.flow, state.elapsed_s, self.settings, float(self._has_unseen_change(inputs)), is_behind):
            return None
        size = inputs.frame.size
        advance_m = 0.0
        if pose and state.camera_pose:
            previous = state.camera_pose.world_from_camera
            advance_m = float((pose.world_from_camera[:3, 3] - previous[:3, 3]) @ previous[:3, 2])
        warped = state.depth.warp(inputs.flow, size, advance_m)
        return warped if all(warped.agrees_with_priors(priors.rows, size) for priors in inputs.prior_sets) else None

    def _has_unseen_change(self, inputs: FrameInputs) -> bool:
        """Whether depth may be out of date for a reason that the optical flow cannot show."""
        state = self._state
        odometry = state.odometry
        is_tracked = odometry.is_tracking and len(odometry.trajectory.stamps) > 1  # Without texture, no motion shows.
        has_new_ground = inputs.ground is not None and "ground" not in state.scale.fresh_labels
        has_priors = state.depth is not None and state.depth.has_sensed_priors
        have_priors_stopped = has_priors and state.stamp - state.priors_stamp > PRIORS_TIMEOUT_S
        return not is_tracked or has_new_ground or have_priors_stopped

    def _get_pose(self) -> CameraPose | None:
        state = self._state
        if state.camera_pose is None or not state.odometry.is_tracking:
            return None
        return state.camera_pose._replace(world_from_camera=state.odometry.get_world_pose(state.stamp))


def _remove_occluded_priors(priors: PriorSet, frame: CameraFrame) -> PriorSet:
    is_visible = find_unoccluded(frame.scene_mask.occlusion_mask, priors.rows[:, :2])
    return priors._replace(rows=priors.rows[is_visible])


def _make_unknown_depth(camera: Camera) -> DepthEstimate:
    unknown = np.full(camera.size[::-1], np.nan, np.float32)
    return DepthEstimate(unknown, unknown.copy(), camera, "none", 0, math.nan, {})
