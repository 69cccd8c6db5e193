"""Running checkpoints and transformers models in torch. It is imported lazily, because torch is optional."""

import inspect
import re
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from ..common.arrays import Array, Size, get_image_size
from ..common.errors import InputError
from ..common.image_utils import compute_fitted_size, downsample_to_fit
from ..geometry.camera import Camera, compute_nearest_indices
from . import checkpoint
from .relative import convert_relative_to_metric
from .runner_base import NativeRunner, get_heuristic_prediction_size, log_depth_to_prediction

METRIC_FAMILIES = ("zoedepth", "depth_pro", "glpn")
DEPTH_RANGE_M = (0.05, 100)
MAX_IMAGE_SIDE = 1536  # Pixels. No supported model has a larger input.


def select_torch_device(name: str, threads: int) -> torch.device:
    """Return the torch device called `name`, and set torch's thread count to `threads`."""
    torch.set_num_threads(threads)
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name):
        raise InputError(
            f"device {name!r} cannot run this model; expected cpu or cuda, or `uwdr export` it for ONNX Runtime"
        )
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name!r} is not available: torch finds {torch.cuda.device_count()} CUDA devices")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    """With hardware support, bfloat16 is over twice as fast and changes depth by about 0.5 %."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


class CheckpointRunner(NativeRunner):
    def __init__(self, path: Path, device: torch.device) -> None:
        self._network = checkpoint.load_checkpoint(path)[0].to(device)
        self._device = device
        self.input_size = self._network.input_size
        self.map_size = self._network.map_size
        self.has_full_output = self._network.has_full_output
        self.metric_priors = self._network.metric_priors
        self._use_bfloat16 = self._network.prefers_bfloat16 and has_fast_bfloat16(device)
        self._network.select_attention_kernel(device.type, self._use_bfloat16)

    @torch.inference_mode()
    def run_inference(self, inputs: dict[str, Array]) -> Array:
        image, rays, priors = (torch.tensor(inputs[name], device=self._device) for name in ("image", "rays", "priors"))
        with torch.autocast(self._device.type, torch.bfloat16, self._use_bfloat16):
            prediction = self._network(image.permute(0, 3, 1, 2).float(), rays, priors)[0]
        return np.ascontiguousarray(prediction.cpu().numpy())


class HubRunner:
    """Runs any transformers depth model, with its published pre- and post-processing."""

    input_size = (288, 192)  # Only for edge-guided upsampling: the model's processor gets the full image.

    def __init__(self, name: str, device: torch.device) -> None:
        import transformers

        try:
            # The default dtype is the checkpoint's, and float16 is very slow on a CPU.
            loader = transformers.AutoModelForDepthEstimation
            self._model: Any = loader.from_pretrained(name, use_safetensors=True, dtype=torch.float32).to(device).eval()
            self._processor: Any = transformers.AutoImageProcessor.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load {name} as a transformers depth model: {str(error).strip().splitlines()[0]}"
            ) from error
        config = self._model.config
        self.model_type: str = config.model_type
        self._is_metric = (
            config.model_type in METRIC_FAMILIES or getattr(config, "depth_estimation_type", "") == "metric"
        )
        self._use_bfloat16 = config.model_type == "zoedepth" and has_fast_bfloat16(device)
        if self._use_bfloat16:
            self._model.backbone.bfloat16()
            self._model.neck.bfloat16()

    def get_prediction_size(self, image_size: Size) -> Size:
        return get_heuristic_prediction_size(compute_fitted_size(image_size, MAX_IMAGE_SIDE))

    def __call__(self, rgb: Array, resized_rgb: Array, camera: Camera, priors: Array) -> Array | None:
        depth_map = self.predict_depth(rgb, camera, priors)
        return None if depth_map is None else log_depth_to_prediction(cv2.log(depth_map))

    @torch.inference_mode()
    def predict_depth(
        self, rgb: Array, camera: Camera, priors: Array, inference_size: Size | None = None
    ) -> Array | None:
        """Return z in metres at `rgb`'s size, up to MAX_IMAGE_SIDE, or None if a relative model has too few priors.

        `rgb`, `camera` and `priors` are as in `Runner.__call__`. The model runs at about `inference_size`, or by
        default at its processor's size.
        """
        resize_options = {"size": {"width": inference_size[0], "height": inference_size[1]}} if inference_size else {}
        rgb = downsample_to_fit(rgb, MAX_IMAGE_SIDE)
        resized_camera = camera.resize(get_image_size(rgb))
        inputs = self._processor(images=rgb, return_tensors="pt", input_data_format="channels_last", **resize_options)
        post_process = self._processor.post_process_depth_estimation
        size_options = {
            name: [rgb.shape[:2]]
            for name in ("target_sizes", "source_sizes")
            if name in inspect.signature(post_process).parameters
        }
        with torch.autocast(self._model.device.type, torch.bfloat16, self._use_bfloat16):
            raw_output = self._model(**inputs.to(self._model.device))
        output = post_process(raw_output, **size_options)[0]
        values = output["predicted_depth"].float().cpu().numpy().reshape(rgb.shape[:2])
        if output.get("focal_length") is not None:  # Depth Pro's scale depends on its focal length estimate.
            values = values * (resized_camera.fx / abs(float(output["focal_length"])))
        if not self._is_metric:
            relative_at_priors = values[compute_nearest_indices(priors[:, :2], camera.size, resized_camera.size)]
            values = convert_relative_to_metric(values, relative_at_priors, priors[:, 2])
            if values is None:
                return None
        return np.asarray(np.nan_to_num(values).clip(*DEPTH_RANGE_M), np.float32)
