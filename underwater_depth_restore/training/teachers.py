"""The networks that label photographs: a native model, or a transformers model that supplies only shape."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.errors import InputError
from ..common.image_utils import downsample
from ..depth.guided import restore_with_prediction
from ..geometry.camera import Camera
from ..inputs.validation import validate_camera
from ..networks import network_io
from ..networks.models import MODELS
from ..networks.runners import Runner, open_runner
from ..networks.torch_runners import CheckpointRunner, HubRunner, select_torch_device

ZOEDEPTH_PIXEL_COUNT = 352 * 256  # Three times as fast as at its default size, and nearly as accurate.
NO_PRIORS = np.empty((0, 4))


class TeacherPrediction(NamedTuple):
    depth: Array  # H x W z in metres.
    water_log_odds: Array  # 2 x H x W log odds of open water: from the image, and from its mirror image.


def is_native_model(name: str) -> bool:
    """Whether `name`, a model name or path, refers to a network from `uwdr train`."""
    return bool(MODELS[name].class_name) if name in MODELS else Path(name).suffix in (".safetensors", ".onnx")


class UnderwaterTeacher:
    """Any model that `--model` takes, run on each image and on its mirror image."""

    def __init__(self, name: str, device: str, threads: int) -> None:
        self._runner = open_runner(name, device, threads)

    def predict(self, images: list[Array]) -> list[TeacherPrediction]:
        """Return a prediction for each of `images`, which are H x W x 3 uint8 sRGB and may differ in size."""
        outputs = _run_without_priors(self._runner, [view for rgb in images for view in (rgb, cv2.flip(rgb, 1))])
        predictions = []
        for rgb, direct, mirrored in zip(images, outputs[::2], outputs[1::2], strict=True):
            log_depth, water_log_odds = (
                np.stack(
                    [cv2.resize(plane, get_image_size(rgb)) for plane in (direct[channel], mirrored[channel, :, ::-1])]
                )
                for channel in (network_io.LOG_DEPTH, network_io.OPEN_WATER)
            )
            predictions.append(TeacherPrediction(np.exp(log_depth.mean(axis=0)), water_log_odds))
        return predictions


class HubTeacher:
    """A metric transformers model. It was trained in air, so its input is restored first and its scale is discarded."""

    def __init__(self, name: str, device: str, threads: int) -> None:
        self._name = name
        self._runner = HubRunner(MODELS[name].weights if name in MODELS else name, select_torch_device(device, threads))
        self._guide = open_runner("umdepth", "cpu", threads)

    def predict_shape(self, rgb: Array, in_air: bool) -> Array:
        """Return H x W depth with a median of 1 for `rgb` (H x W x 3 uint8 sRGB). `in_air` skips the restoration."""
        camera = _get_default_camera(rgb)
        if not in_air:
            rgb = restore_with_prediction(rgb, camera, _run_without_priors(self._guide, [rgb])[0])
        factor = math.sqrt(ZOEDEPTH_PIXEL_COUNT / (camera.width * camera.height))
        input_size = round(factor * camera.width), round(factor * camera.height)
        is_zoedepth = self._runner.model_type == "zoedepth"  # Depth Pro, for one, works only at its default size.
        depth = self._runner.predict_depth(rgb, camera, NO_PRIORS, input_size if is_zoedepth else None)
        if depth is None:
            raise InputError(f"teacher {self._name} gives only relative depth; expected a metric model")
        return np.asarray(depth / np.median(depth))


def _get_default_camera(rgb: Array) -> Camera:
    return validate_camera(None, get_image_size(rgb))


def _run_without_priors(runner: Runner, images: list[Array]) -> list[Array]:
    """Return the CHANNEL_COUNT x h x w prediction for each of `images`."""
    if isinstance(runner, CheckpointRunner) and runner.has_full_output:  # A GPU is fast only on batches.
        rays = np.stack([network_io.compute_ray_map(_get_default_camera(rgb), runner.map_size) for rgb in images])
        batch = np.stack([downsample(rgb, runner.input_size) for rgb in images])
        return list(runner.run_inference({"image": batch, "rays": rays, "priors": np.zeros_like(rays)}))
    outputs = []
    for rgb in images:
        if (prediction := runner(rgb, downsample(rgb, runner.input_size), _get_default_camera(rgb), NO_PRIORS)) is None:
            raise InputError("the water teacher gives only relative depth; expected a model that predicts open water")
        outputs.append(prediction)
    return outputs
