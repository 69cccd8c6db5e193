"""Checkpoints: safetensors files whose metadata holds a format version and the network's configuration."""

import importlib
import json
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ..common.errors import InputError
from ..common.files import write_atomic
from .base import DepthNetwork
from .models import FORMAT_VERSION, MODELS, validate_format_version

TRAINING_PREFIX = "training."  # Of the tensors that are needed only to resume training.


def save_checkpoint(
    path: Path, network: DepthNetwork, training_state: dict[str, Tensor] | None = None, half_precision: bool = False
) -> None:
    """Write `network` and `training_state` to `path` atomically, so an interruption leaves the previous file valid."""
    weights = {name: value for name, value in network.state_dict().items() if not network.is_downloaded(name)}
    if half_precision:  # Vectors stay float32: batch norm's variances can overflow, and they are small.
        weights = {name: value.half() if value.ndim > 1 else value for name, value in weights.items()}
    weights |= {TRAINING_PREFIX + name: value for name, value in (training_state or {}).items()}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "network": type(network).__name__,
        "config": json.dumps(asdict(network.config)),
    }
    tensors = {name: value.detach().cpu().contiguous() for name, value in weights.items()}
    write_atomic(path, safetensors.torch.save(tensors, metadata))


def load_checkpoint(path: Path) -> tuple[DepthNetwork, dict[str, Tensor]]:
    """Return the network, in eval mode on the CPU, and the training state saved with it (empty for an export)."""
    file_bytes = path.read_bytes()  # safetensors' own file loader rejects paths that are not UTF-8.
    try:
        tensors = safetensors.torch.load(file_bytes)
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a safetensors file: {error}") from error
    metadata = json.loads(file_bytes[8 : 8 + int.from_bytes(file_bytes[:8], "little")]).get("__metadata__") or {}
    validate_format_version(path, metadata)
    training_state = {
        name.removeprefix(TRAINING_PREFIX): tensors.pop(name)
        for name in list(tensors)
        if name.startswith(TRAINING_PREFIX)
    }
    network_class = _import_network_class(path, metadata.get("network"))
    try:
        network = network_class(network_class.config_type(**json.loads(metadata["config"])))
        downloaded = {name: value for name, value in network.state_dict().items() if network.is_downloaded(name)}
        network.load_state_dict(downloaded | tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a complete {network_class.__name__} checkpoint: {str(error)[:200]}") from error
    return network.eval(), training_state


def _import_network_class(path: Path, name: str | None) -> type[DepthNetwork]:
    """Return the class called `name`. Its module is imported lazily, because each one loads large libraries."""
    modules = {model.class_name: model.module for model in MODELS.values() if model.class_name}
    if name not in modules:
        raise InputError(f"{path} has unknown network type {name!r}; expected one of {', '.join(modules)}")
    network_class: type[DepthNetwork] = getattr(importlib.import_module(f".{modules[name]}", __package__), name)
    return network_class
