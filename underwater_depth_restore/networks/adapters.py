"""Low-rank adaptation (LoRA, Hu et al. 2021): a frozen encoder is fine-tuned through a few megabytes of weights."""

import torch
from torch import Tensor, nn


class LowRankAdapter(nn.Module):
    """An additive update of rank `rank` to `layer`'s weight, initialised to zero."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(layer.in_features, rank, bias=False)
        self.up = nn.Parameter(torch.zeros(rank, layer.out_features))

    def forward(self, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """Forward hook for `layer`: return `output` plus the low-rank update applied to `inputs[0]`."""
        return torch.addmm(output.flatten(0, -2), self.down(inputs[0]).flatten(0, -2), self.up).view_as(output)


def attach_adapters(encoder: nn.Module, rank: int) -> nn.ModuleList:
    """Register an adapter as a forward hook on each linear layer of `encoder`, and return the adapters.

    They are indexed in layer order, so that state_dict keys do not depend on a library's names for those layers.
    """
    adapters = nn.ModuleList()
    for layer in encoder.modules():
        if isinstance(layer, nn.Linear):
            adapters.append(LowRankAdapter(layer, rank))
            layer.register_forward_hook(adapters[-1])
    return adapters
