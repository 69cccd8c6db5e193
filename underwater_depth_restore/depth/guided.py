"""Large networks trained in air, with a small underwater network as their guide.

The guide's depth restores the image for the large network. The guide also supplies the scale prior and open water.
"""

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import compute_fitted_size, downsample_to_fit
from ..geometry.camera import Camera
from ..inputs.validation import CameraFrame
from ..networks import network_io
from ..networks.models import MODELS
from ..networks.runners import Runner, open_runner
from ..restoration.restorer import Restorer
from ..settings import DepthSettings, RestorationSettings
from .coarse import get_foreground_mask

RESTORED_SIDE = 1024  # In pixels: larger than the input of any large network.
GUIDE_RELATIVE_SIGMA = 0.5  # The guide's sigma / depth without priors. It limits the restoration's strength.


def open_model(settings: DepthSettings) -> Runner:
    """Return the runner for `settings.model`, combined with its guide if it has one."""
    # The small network gains little from another thread, which the visual odometry can use meanwhile.
    threads = max(settings.threads - (settings.model == "umdepth"), 1)
    runner = open_runner(settings.model, settings.device, threads)
    model = MODELS.get(settings.model)
    if model is None or not model.guide:
        return runner
    return GuidedRunner(runner, open_runner(model.guide, "cpu", settings.threads))


class GuidedRunner:
    """A `Runner` that aligns the scale of `large` to `guide`."""

    def __init__(self, large: Runner, guide: Runner) -> None:
        self._large = large
        self._guide = guide
        self.input_size = guide.input_size

    def get_prediction_size(self, image_size: Size) -> Size:
        return self._large.get_prediction_size(compute_fitted_size(image_size, RESTORED_SIDE))

    def __call__(self, rgb: Array, small: Array, camera: Camera, priors: Array) -> Array | None:
        # The guide gets no priors, because the fusion applies them.
        guide_prediction = self._guide(rgb, small, camera, priors[:0])
        if guide_prediction is None:
            return None
        prediction = self._large(restore_with_prediction(rgb, camera, guide_prediction), small, camera, priors)
        if prediction is None:
            return None
        log_depth, open_water = (
            cv2.resize(guide_prediction[channel], network_io.get_prediction_size(prediction))
            for channel in (network_io.LOG_DEPTH, network_io.OPEN_WATER)
        )
        prediction[network_io.LOG_DEPTH] += np.median(
            (log_depth - prediction[network_io.LOG_DEPTH])[get_foreground_mask(open_water)]
        )
        prediction[network_io.OPEN_WATER] = open_water
        return prediction


def restore_with_prediction(rgb: Array, camera: Camera, prediction: Array) -> Array:
    """Restore H x W x 3 `rgb` with the depth in the network's `prediction`, at most RESTORED_SIDE pixels long."""
    rgb = downsample_to_fit(rgb, RESTORED_SIDE)
    restorer = Restorer(RestorationSettings())
    frame = CameraFrame.from_image(rgb, camera.resize(get_image_size(rgb)), None, restorer.settings)
    depth_map = cv2.resize(np.exp(prediction[network_io.LOG_DEPTH]), frame.size)
    restorer.fit(frame, depth_map, GUIDE_RELATIVE_SIGMA * depth_map)
    return restorer.restore(frame, depth_map)
