"""Opening a depth network by name, and running ONNX exports."""

import json
from pathlib import Path
from typing import Protocol

import numpy as np

from ..common.arrays import Array, Size
from ..common.errors import InputError, require_extra
from ..geometry.camera import Camera
from . import network_io
from .models import MODEL_CHOICES, MODELS, validate_format_version
from .runner_base import NativeRunner


class Runner(Protocol):
    input_size: Size  # The size of `resized_rgb`.

    def get_prediction_size(self, image_size: Size) -> Size:
        """Return the width and height of the prediction for an image of `image_size`."""

    def __call__(self, rgb: Array, resized_rgb: Array, camera: Camera, priors: Array, /) -> Array | None:
        """Return the CHANNEL_COUNT x h x w prediction, or None if a relative network has too few priors.

        `rgb` is H x W x 3 uint8 sRGB, with intrinsics `camera`. `resized_rgb` is the same image at `input_size`.
        `priors` is N x 4: u and v in pixels of `rgb`, z in metres, and sigma.
        """


class OnnxRunner(NativeRunner):
    def __init__(self, path: Path, device: str, threads: int) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        providers = {
            name.removesuffix("ExecutionProvider").lower(): name for name in onnxruntime.get_available_providers()
        }
        providers.pop("azure", None)  # It is for remote endpoints, and runs nothing.
        provider = providers.get(device.removesuffix("executionprovider"))
        if provider is None:
            raise InputError(f"device {device!r} is not available; this ONNX Runtime has {', '.join(providers)}")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Stop spin-waiting between frames: other work, above all the other node, needs the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        try:
            self._session = onnxruntime.InferenceSession(path.read_bytes(), options, providers=[provider])
            metadata = self._session.get_modelmeta().custom_metadata_map
            sizes = json.loads(metadata["sizes"])
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise InputError(f"{path} is not a model from `uwdr export`: {error}") from error
        validate_format_version(path, metadata)
        self.metric_priors = metadata.get("metric_priors") == "true"
        if provider not in self._session.get_providers():
            raise InputError(f"device {device!r} failed to initialise: ONNX Runtime could not load its libraries")
        self.input_size, self.map_size = (tuple(size) for size in sizes)
        self.has_full_output = self._session.get_outputs()[0].shape[1] == network_io.CHANNEL_COUNT
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]

    def run_inference(self, inputs: dict[str, Array]) -> Array:
        return np.asarray(self._session.run(None, {name: inputs[name] for name in self._input_names})[0])


def open_runner(name: str, device: str, threads: int) -> Runner:
    """Load the model `name` on `device`. The arguments are the `model`, `device` and `threads` settings."""
    device = device.lower()
    if model := MODELS.get(name):
        needs_torch = device.startswith("cuda") and not device.endswith("provider")
        name = model.resolve_weights(prefer_onnx=not needs_torch)
    path = Path(name).expanduser()
    if path.suffix in (".onnx", ".safetensors") and not path.is_file():
        raise InputError(f"the model file {path} does not exist")
    if path.suffix == ".onnx":
        return OnnxRunner(path, device, threads)
    is_hub_model = path.is_dir() or (name.count("/") == 1 and not path.is_file())
    if path.suffix != ".safetensors" and not is_hub_model:
        raise InputError(f"unknown model {name!r}; expected {MODEL_CHOICES}")
    with require_extra("torch", f"model {path.name} on device {device}"):
        from .torch_runners import CheckpointRunner, HubRunner, select_torch_device

        torch_device = select_torch_device(device, threads)
        return (
            CheckpointRunner(path, torch_device)
            if path.suffix == ".safetensors"
            else HubRunner(str(path), torch_device)
        )
