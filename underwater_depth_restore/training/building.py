"""Building the network that a recipe specifies, or loading a checkpoint that must match the recipe."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ..common.errors import InputError
from ..networks import checkpoint
from ..networks.base import DepthNetwork
from ..networks.models import MODELS
from ..networks.umdepth import PAPER_CONFIG, UMdepth, UMdepthConfig
from .recipes import Recipe


def find_start_checkpoint(recipe: Recipe) -> Path | None:
    """Return the checkpoint that `recipe.start` names, as a path or a shipped model, or None if it names neither."""
    if (model := MODELS.get(recipe.start)) and model.class_name:
        return Path(model.resolve_weights())
    return Path(recipe.start) if recipe.start.endswith(".safetensors") else None


def build_network(recipe: Recipe) -> DepthNetwork:
    """Load the checkpoint `recipe.start` if there is one. Otherwise start from published or random weights."""
    if start := find_start_checkpoint(recipe):
        return load_matching_checkpoint(recipe, start)[0]
    size = recipe.width, recipe.height
    try:
        if recipe.network == "depth-anything":
            from ..networks.depth_anything import DepthAnything, DepthAnythingConfig, load_architecture

            architecture = load_architecture(recipe.start, recipe.max_depth)
            fusion = recipe.loss == "fusion"
            config = DepthAnythingConfig(
                recipe.start,
                size,
                recipe.max_depth,
                recipe.frozen,
                architecture,
                fusion,
                recipe.adapter_rank,
                recipe.cells_per_patch,
                recipe.decoder,
            )
            return DepthAnything(config, pretrained=True)
        if recipe.start:
            raise ValueError(f"start is {recipe.start}; expected a .safetensors checkpoint or umdepth")
        base_config = PAPER_CONFIG if recipe.network == "umdepth-paper" else UMdepthConfig()
        return UMdepth(replace(base_config, size=size, attention=recipe.attention), recipe.pretrained)
    except (ValueError, OSError) as error:
        raise InputError(f"cannot build {recipe.network}: {str(error).splitlines()[0]}") from error


def load_matching_checkpoint(recipe: Recipe, path: Path) -> tuple[DepthNetwork, dict[str, torch.Tensor]]:
    """Return the network and training state at `path`. Raise InputError if its architecture differs from `recipe`."""
    network, state = checkpoint.load_checkpoint(path)
    checkpoint_options = {"width": network.input_size[0], "height": network.input_size[1]} | _get_recipe_options(
        network
    )
    differences = [
        f"{name} {value}, not {getattr(recipe, name)}"
        for name, value in checkpoint_options.items()
        if value != getattr(recipe, name)
    ]
    if differences:
        raise InputError(f"{path} does not match the recipe: it has {'; '.join(differences)}. Change those options")
    return network, state


def _get_recipe_options(network: DepthNetwork) -> dict[str, Any]:
    """Return the recipe options that would build `network`'s architecture."""
    config = network.config
    if isinstance(config, UMdepthConfig):
        return {"network": "umdepth" if config.fusion else "umdepth-paper", "attention": config.attention}
    names = "max_depth", "frozen", "adapter_rank", "cells_per_patch", "decoder"
    return {"network": "depth-anything"} | {name: getattr(config, name) for name in names}


def freeze_filters(network: UMdepth) -> None:
    """Freeze the encoder's first layers and its depthwise filters, whose gradients are slowest on a CPU."""
    network.encoder[:3].requires_grad_(False)
    for module in network.encoder.modules():
        if isinstance(module, torch.nn.Conv2d) and module.groups > 1:
            module.requires_grad_(False)
            if module.stride != (1, 1):  # bfloat16 has no fast kernel for the gradient through these.
                module.forward = partial(_convolve_in_float32, module)  # type: ignore[method-assign]


def _convolve_in_float32(convolution: torch.nn.Conv2d, x: torch.Tensor) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return torch.nn.Conv2d.forward(convolution, x.float()).to(x.dtype)
