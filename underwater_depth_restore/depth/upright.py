"""Running the network on an upright image. It expects the seabed below and open water above."""

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.image_utils import downsample
from ..geometry.camera import Camera
from ..networks.runners import Runner

MIN_GAIN = 0.35  # In gravity's component towards the image's bottom. It is also the hysteresis.
MAX_MOUNT_ERROR_RAD = (
    np.pi / 4
)  # A mount that the camera's motion contradicts by more does not give the down direction.


def choose_quarter_turns(down: Array | None, current: int) -> int:
    """Return the number of anticlockwise 90 degree rotations that make the image upright.

    `down` is gravity's unit vector in the optical frame. Returns `current` if `down` is None, if the camera looks
    nearly vertically, or if gravity is near an image diagonal.
    """
    if down is None:
        return current
    components = [down[1], -down[0], -down[1], down[0]]
    best = int(np.argmax(components))
    return best if components[best] > max(components[current], 0) + MIN_GAIN else current


def run_upright(
    runner: Runner, quarter_turns: int, rgb: Array, small: Array, camera: Camera, priors: Array
) -> Array | None:
    """As `runner(rgb, small, camera, priors)`, with the inputs rotated and the output rotated back."""
    if not quarter_turns:
        return runner(rgb, small, camera, priors)
    prediction_size = runner.get_prediction_size(camera.size)
    for _ in range(quarter_turns):
        priors = np.column_stack([priors[:, 1], camera.width - 1 - priors[:, 0], priors[:, 2:]])
        camera = camera.rotate_90()
    rotation = (cv2.ROTATE_90_COUNTERCLOCKWISE, cv2.ROTATE_180, cv2.ROTATE_90_CLOCKWISE)[quarter_turns - 1]
    rgb = cv2.rotate(rgb, rotation)
    small = downsample(rgb, runner.input_size) if quarter_turns % 2 else cv2.rotate(small, rotation)
    prediction = runner(rgb, small, camera, priors)
    if prediction is None:
        return None
    return np.stack([cv2.resize(plane, prediction_size) for plane in np.rot90(prediction, -quarter_turns, axes=(1, 2))])
