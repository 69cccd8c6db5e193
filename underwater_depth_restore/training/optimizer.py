"""The optimizer and its schedule."""

import math
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn

from .muon import Muon
from .recipes import Recipe

ENCODER_PREFIXES = ("encoder.", "model.backbone.", "adapters.")  # Of pretrained weights and their adapters.


def compute_learning_rate_factor(recipe: Recipe, step: int, step_count: int) -> float:
    """Return the fraction of the peak learning rate at `step` (from 0) of `step_count`."""
    warm_up_steps = recipe.warm_up * step_count
    if step < warm_up_steps:
        return min((step + 1) / warm_up_steps, 1)
    return (1 + math.cos(math.pi * (step - warm_up_steps) / (step_count - warm_up_steps))) / 2 if recipe.cosine else 1.0


def _view_as_matrix(tensor: Tensor) -> Tensor:
    """Return a view of `tensor` with one row per output channel, in either memory format."""
    column_count = tensor[0].numel()
    return tensor.detach().as_strided((len(tensor), column_count), (column_count, 1))


def _group_by_rate(parameters: list[tuple[float, Tensor]]) -> list[dict[str, Any]]:
    """Group (peak rate, parameter) pairs by rate. Their order is preserved, because saved state is indexed by it."""
    groups = groupby(parameters, key=lambda pair: pair[0])
    return [{"params": [parameter for _, parameter in group], "peak": peak_rate} for peak_rate, group in groups]


class Optimizer:
    """AdamW, with Muon for the larger matrices if `recipe.optimizer` is "muon", which is more sample-efficient."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        for name, parameter in network.named_parameters():
            if name.startswith(ENCODER_PREFIXES) and not recipe.encoder_rate:
                parameter.requires_grad_(False)
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._matrices: list[tuple[Tensor, Tensor]] = []
        adamw_parameters: list[tuple[float, Tensor]] = []
        muon_parameters: list[tuple[float, Tensor]] = []
        for name, parameter in network.named_parameters():
            if not parameter.requires_grad:
                continue
            peak_rate = recipe.learning_rate * (recipe.encoder_rate if name.startswith(ENCODER_PREFIXES) else 1)
            is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) >= 16 and not name.startswith("adapters.")
            if recipe.optimizer == "muon" and is_matrix:
                self._matrices.append((parameter, _view_as_matrix(parameter)))
                muon_parameters.append((peak_rate, self._matrices[-1][1]))
            else:
                adamw_parameters.append((peak_rate, parameter))
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(_group_by_rate(adamw_parameters), weight_decay=recipe.weight_decay)
        ]
        if muon_parameters:
            dtype = torch.bfloat16 if recipe.bfloat16 else torch.float32
            self._optimizers.append(Muon(_group_by_rate(muon_parameters), recipe.weight_decay, dtype))

    def step(self, learning_rate_factor: float) -> None:
        """Step at `learning_rate_factor` times the peak rate, then clear the gradients. Non-finite ones count as 0."""
        nn.utils.clip_grad_norm_(self._parameters, 2.0)
        for weights in self._parameters:
            if weights.grad is not None:
                weights.grad.nan_to_num_(0, 0, 0)
        for parameter, matrix in self._matrices:
            matrix.grad = None if parameter.grad is None else _view_as_matrix(parameter.grad)
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = learning_rate_factor * group["peak"]
            optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{optimizer_index}.{index}.{name}": value
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for index, values in optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        state_dicts = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, value in state.items():
            optimizer_index, index, name = key.split(".")
            state_dicts[int(optimizer_index)]["state"].setdefault(int(index), {})[name] = value
        for optimizer, values in zip(self._optimizers, state_dicts, strict=True):
            optimizer.load_state_dict(values)
