"""Sparse or dense depth images registered to the camera, such as from stereo."""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array, get_image_size
from ...common.options import ValidatedConfig
from ...messages.header import Message
from ...messages.images import decode_depth
from ...messages.outputs import IMAGE
from ..base import make_error_option
from ..points import PointSensor, Reading
from ..vehicle import CameraView

MAX_POINTS = 2000  # Denser images are sampled randomly.


@dataclass(frozen=True)
class DepthImageSettings(ValidatedConfig):
    depth_error: float = make_error_option(0.02, "priors/depth")


class DepthImage(PointSensor):
    name = "prior_depth"
    topic = "priors/depth"
    message_type = IMAGE
    description = "sparse or dense depth to use as priors"
    settings_type = DepthImageSettings
    queue_depth = 2
    compressed_transport = "compressedDepth"
    max_reading_count = 16
    bag_topic_pattern = "priors/depth|loop_depth"  # Any other depth topic may be ground truth.

    def decode(self, message: Message) -> Array:
        """Return the H x W depth map in metres. `get_points` back-projects it later, since that needs the camera."""
        return decode_depth(message)

    @property
    def relative_sigma(self) -> float:
        return self.vehicle.settings.depth_error

    def get_points(self, reading: Reading, view: CameraView) -> tuple[Array, str]:
        """Back-project the depth map, which is assumed to cover `view` regardless of its size and frame_id."""
        depth_map = reading.values
        valid_indices = np.flatnonzero((depth_map > 0) & (depth_map < np.inf))
        if len(valid_indices) > MAX_POINTS:
            valid_indices = valid_indices[np.random.default_rng(0).integers(len(valid_indices), size=MAX_POINTS)]
        v, u = np.divmod(valid_indices, depth_map.shape[1])
        return view.camera.resize(get_image_size(depth_map)).rays(np.column_stack([u, v])) * depth_map[
            v, u, None
        ], view.frame
