"""Refitting UMdepth's scale prior. Only the predicted depth range changes: shape, sigma and open water do not."""

import math
from pathlib import Path

import torch
from torch import Tensor

from ..common.errors import InputError
from ..networks import network_io
from ..networks.base import DepthNetwork
from ..networks.umdepth import UMdepth
from .data import BatchLoader
from .frames import find_frames
from .losses import compute_scale_error
from .recipes import Recipe

MIN_SAMPLE_COUNT = 64
MAX_SAMPLE_COUNT = 2048
SAMPLES_PER_FRAME = 2  # Each has a different crop and different water.
RIDGE = 10.0  # The L2 penalty, in samples, for features of unit variance.


def multiply_scale(network: DepthNetwork, depth_scale: float) -> None:
    """Multiply `network`'s depth without priors by `depth_scale`, in place."""
    if not isinstance(network, UMdepth):
        raise InputError(f"the network is {type(network).__name__}; --depth-scale expects UMdepth")
    if not 0.01 <= depth_scale <= 100:
        raise InputError(f"depth_scale is {depth_scale:g}; expected 0.01 to 100")
    network.vit.add_log_scale(math.log(depth_scale))


@torch.no_grad()
def fit_scale(network: DepthNetwork, underwater: list[Path], in_air: list[Path], shrinkage: float) -> None:
    """Refit `network`'s scale in place, on the data directories `underwater` and `in_air`.

    The log scale error without priors is ridge-regressed on the features from which the depth range is predicted.
    `shrinkage`, from 0 to 1, interpolates each frame's target log scale towards the data's mean.
    """
    if not isinstance(network, UMdepth):
        raise InputError(f"the network is {type(network).__name__}; --fit-scale expects UMdepth")
    if not 0 <= shrinkage <= 1:
        raise InputError(f"shrinkage is {shrinkage}; expected 0 to 1")
    frames = [frame for frame in find_frames(underwater, in_air) if frame.is_metric]
    if not frames:
        raise InputError("the data for fitting the scale has no depth in metres")
    recipe = Recipe(priors="none", cache_gb=0, balance=0)
    sample_count = min(max(SAMPLES_PER_FRAME * len(frames), MIN_SAMPLE_COUNT), MAX_SAMPLE_COUNT)
    head_inputs: list[Tensor] = []
    features = []
    errors = []
    log_scales = []
    with network.vit.bin_head[-1].register_forward_pre_hook(lambda _, arguments: head_inputs.append(arguments[0])):
        loader = BatchLoader(frames, recipe, network, torch.device("cpu"))
        for batch in loader.iterate_batches(range(math.ceil(sample_count / recipe.batch))):
            log_depth = network(batch.image, batch.rays, batch.prior_maps)[0][:, network_io.LOG_DEPTH]
            has_depth = batch.depth.any((1, 2))
            features.append(head_inputs.pop()[has_depth])
            errors.append(compute_scale_error(log_depth, batch.depth)[has_depth])
            log_scales.append(-compute_scale_error(torch.zeros_like(log_depth), batch.depth)[has_depth])
    if not sum(map(len, errors)):
        raise InputError(f"the data for fitting the scale has no depth within {recipe.max_depth} m")
    log_scale = torch.cat(log_scales)
    weights, bias = fit_ridge(torch.cat(features), shrinkage * (log_scale.mean() - log_scale) - torch.cat(errors))
    network.vit.add_log_scale(bias, weights)


def fit_ridge(features: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """Return C weights and an unpenalised bias that predict the N `targets` from the N x C `features`."""
    centred = (features - features.mean(0)).double()
    penalty = (RIDGE * centred.square().mean() + 1e-9) * torch.eye(features.shape[1])
    weights = torch.linalg.solve(centred.T @ centred + penalty, centred.T @ targets.double()).float()
    return weights, float(targets.mean() - features.mean(0) @ weights)
