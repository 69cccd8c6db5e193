"""What the forward pass reads: one frame's inputs, and the state of its sequence."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ..common.arrays import Array, Size
from ..common.image_utils import ImagePyramid
from ..geometry.camera import Camera
from ..inputs.validation import CameraFrame
from ..networks import network_io
from ..scale.filter import ScaleEstimate, ScaleFilter
from ..scale.ground import Ground
from ..scale.measurements import PriorSet
from ..scale.motion_sensors import MotionSensors
from ..tracking.edges import ThinStructureTracker
from ..tracking.flow import Flow, FlowEstimator
from ..tracking.keyframe_images import KeyframeImages
from ..tracking.visual_odometry import VisualOdometry
from .camera_pose import CameraPose
from .coarse import CoarseDepth
from .free_space import NO_POINTS
from .frozen import FreezeDetector
from .temporal_filter import TemporalFilter


class FrameInputs(NamedTuple):
    frame: CameraFrame  # With the calibrated or assumed camera.
    camera: Camera  # The calibrated or estimated camera.
    rgb: Array  # 8-bit sRGB.
    grey: Array  # Reduced, but large enough to track in.
    pyramid: ImagePyramid  # Of `rgb` at the network's size.
    flow: Flow | None  # From the last frame whose depth was estimated.
    prior_sets: list[PriorSet]
    ground: Ground | None


@dataclass
class EstimatorState:
    """All that one frame passes to the next. A still is a sequence of one frame."""

    odometry: VisualOdometry
    flow_estimator: FlowEstimator
    prediction_size: Size
    network: TemporalFilter = field(default_factory=TemporalFilter)
    freeze_detector: FreezeDetector = field(default_factory=FreezeDetector)
    sensors: MotionSensors = field(default_factory=MotionSensors)
    scale_filter: ScaleFilter = field(default_factory=ScaleFilter)
    keyframes: KeyframeImages = field(default_factory=KeyframeImages)
    structures: ThinStructureTracker = field(default_factory=ThinStructureTracker)
    cue_detections: dict[str, bool] = field(default_factory=dict)  # Whether each enabled cue has ever given priors.
    stamp: float = -math.inf  # The frame's, made to increase.
    elapsed_s: float = 0.0  # Since depth was last estimated.
    ground: Ground | None = None  # The newest since then.
    warp_flow: Flow | None = None  # The previous frame's `FrameInputs.flow`, if its depth was warped.
    priors_stamp: float = -math.inf  # Of the newest frame that was given priors.
    prior_noise: float | None = None  # The last `FusionResult.noise`.
    quarter_turns: int = 0  # As in `run_upright`.
    network_offset: float = 0.0  # The log of the factor from the network's depths to the map's.
    network_priors: Array = field(default_factory=lambda: NO_POINTS)  # The last triangulated features, less particles.
    depth: CoarseDepth | None = None
    camera_pose: CameraPose | None = None  # At that depth.
    scale: ScaleEstimate = ScaleEstimate(0.0, network_io.SCALE_SIGMA, 0.0, set(), set(), "")


def skip_frame(state: EstimatorState) -> None:
    """For a frame that shows nothing. Tracking restarts after it, and only the network's scale links the two maps."""
    state.odometry.reset_tracking()
    state.flow_estimator = FlowEstimator(state.prediction_size)
    state.network = TemporalFilter()
    state.network_priors = NO_POINTS
    state.depth = None
    state.ground = None
