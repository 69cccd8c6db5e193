"""The one optical flow that restoration uses: the depth estimator's if there is one, and otherwise its own."""

import cv2
import numpy as np

from ..common.image_utils import to_srgb_uint8
from ..inputs.validation import CameraFrame
from ..tracking.flow import FLOW_SIZE, Flow, FlowEstimator

FLOW_MAP_SIZE = (48, 32)


class FrameMotion:
    """For one sequence. Its own flow is computed only for the frames that need it."""

    def __init__(self, linear_input: bool) -> None:
        self._linear_input = linear_input
        self._estimator = FlowEstimator(FLOW_MAP_SIZE)
        self._pending_frame: CameraFrame | None = None
        self._flow: Flow | None = None
        self._accumulated: Flow | None = None

    def add_frame(self, frame: CameraFrame, flow: Flow | None) -> None:
        """`flow` is from the previous frame, if it is already known."""
        self._pending_frame = None if flow or frame.stamp is None else frame
        self._set_flow(flow)

    def get_flow(self) -> Flow | None:
        """Return the flow to the newest frame, from the previous frame for which one was given or requested."""
        if self._pending_frame:
            rgb = to_srgb_uint8(cv2.resize(self._pending_frame.rgb, np.multiply(FLOW_SIZE, 2)), self._linear_input)
            self._pending_frame = None
            self._set_flow(self._estimator.estimate_flow(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)))
        return self._flow

    def pop_accumulated_flow(self) -> Flow | None:
        """Return the flow to the newest frame, from the frame of the previous call."""
        self.get_flow()
        accumulated = self._accumulated
        self._accumulated = None
        return accumulated

    def _set_flow(self, flow: Flow | None) -> None:
        self._flow = flow
        if flow:
            earlier = self._accumulated
            self._accumulated = (
                flow.compose(earlier) if earlier and earlier.confidence.shape == flow.confidence.shape else flow
            )
