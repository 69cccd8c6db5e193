"""The camera's pose for users, with the uncertainty that it has accumulated since the sequence began."""

import math
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..geometry.transforms import compute_level_axes, make_transform

MAX_RELATIVE_ERROR = 0.5  # Of one step.
UNTRACKED_SPEED = 0.2  # While tracking is lost: radians, and fractions of the scene's depth, per second.


class CameraPose(NamedTuple):
    """The world frame has its origin at the first frame's camera, with x along its heading and z up."""

    world_from_camera: Array  # 4 x 4, of the optical frame.
    position_sigma: float = 0.0  # On each axis, in the unit of depth.
    rotation_sigma: float = 0.0  # In radians.

    @property
    def covariance(self) -> Array:
        """6 x 6, of the position and then the rotation, as in ROS."""
        return np.diag(np.repeat([self.position_sigma, self.rotation_sigma], 3) ** 2)

    def advance(
        self, pose: Array, scene_depth: float, length_sigma: float, scale_sigma: float, untracked_s: float
    ) -> "CameraPose":
        """Move to the 4 x 4 `pose`. Errors are summed, not their squares, because successive steps share them.

        length_sigma, scale_sigma: the step's error relative to `scene_depth`, and that of the scale, as fractions.
        untracked_s: for how long the motion was not measured.
        """
        distance = float(np.linalg.norm(pose[:3, 3] - self.world_from_camera[:3, 3]))
        step_error = distance * min(length_sigma, MAX_RELATIVE_ERROR) + UNTRACKED_SPEED * scene_depth * untracked_s
        position_error = math.hypot(step_error, distance * scale_sigma, distance * self.rotation_sigma)
        rotation_sigma = min(self.rotation_sigma + step_error / scene_depth, math.pi)
        return CameraPose(pose, self.position_sigma + position_error, rotation_sigma)


def make_first_pose(down: Array | None) -> Array:
    """4 x 4 world-from-camera. `down` is a unit vector in the camera's frame. Without it, the camera is level."""
    forward_right_down = compute_level_axes(np.array([0, 1.0, 0]) if down is None else down)
    return make_transform((forward_right_down * [1, -1, -1]).T, (0, 0, 0))
