import pytest
from toys import torch

from underwater_depth_restore.training.optimizer import Optimizer, compute_learning_rate_factor
from underwater_depth_restore.training.recipes import Recipe


def test_schedule_has_linear_warm_up_and_cosine_decay():
    factors = [compute_learning_rate_factor(Recipe(warm_up=0.1), step, 100) for step in (0, 4, 9, 10, 40, 55, 99)]
    assert factors == pytest.approx([0.1, 0.5, 1, 1, 0.75, 0.5, 0], abs=1e-3)
    assert {compute_learning_rate_factor(Recipe(warm_up=0, cosine=False), step, 100) for step in (0, 99)} == {1}


def test_step_scales_each_parameter_group_rate_by_factor():
    network = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("encoder", "head")})
    initial_weights = [layer.weight.item() for layer in network.values()]
    sum(layer.weight.sum() for layer in network.values()).backward()
    Optimizer(network, Recipe(learning_rate=0.1, encoder_rate=0.4, weight_decay=0)).step(0.5)
    updates = [initial - layer.weight.item() for initial, layer in zip(initial_weights, network.values(), strict=True)]
    assert updates == pytest.approx([0.02, 0.05], rel=1e-3)  # Adam's first step equals the learning rate.
