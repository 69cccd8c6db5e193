"""The model registry. To add a model, define a `DepthNetwork` in a new module and add a row to MODELS.
A model from the transformers hub needs only the row.

This module does not import torch, so that the settings can list the models and ONNX can run without it.
"""

from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from ..common.resources import get_resource_path


class Model(NamedTuple):
    weights: str  # A shipped checkpoint in models/, or the name of a transformers model on the hub.
    module: str = ""  # For a checkpoint: the module of this package that defines the network.
    class_name: str = ""  # The network's class, which checkpoints store as `network`.
    onnx: str = ""  # A shipped export, which is preferred unless the device needs torch.
    guide: str = ""  # For a network trained in air: the model that supplies its scale, as in `depth/guided.py`.

    def resolve_weights(self, prefer_onnx: bool = False) -> str:
        """Return the shipped file's path, or else the hub name. `prefer_onnx` selects the export if there is one."""
        if not self.class_name:
            return self.weights
        file_name = self.onnx if prefer_onnx and self.onnx else self.weights
        return str(get_resource_path(f"models/{file_name}"))


MODELS = {
    "umdepth": Model("umdepth.safetensors", "umdepth", "UMdepth", onnx="umdepth.onnx"),
    "depth_anything": Model("depth_anything.safetensors", "depth_anything", "DepthAnything"),
    "zoedepth": Model("Intel/zoedepth-nyu-kitti", guide="umdepth"),
}
MODEL_CHOICES = f"{', '.join(MODELS)}, a .onnx or .safetensors file, or a transformers hub name or directory"
# Of checkpoints and ONNX exports. Version 2 added `metric_priors`, which is false in version 1.
FORMAT_VERSION = 2


def validate_format_version(path: Path, metadata: dict[str, str]) -> None:
    """Raise InputError if the `metadata` of `path` is from a later release or from another program."""
    version = metadata.get("format_version")
    if version not in [str(known) for known in range(1, FORMAT_VERSION + 1)]:
        raise InputError(
            f"{path} has format version {version}; expected 1 to {FORMAT_VERSION}, from `uwdr train` or `uwdr export`"
        )
