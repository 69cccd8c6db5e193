"""Evaluating a network on the validation frames."""

import math
from dataclasses import replace

import torch

from ..networks import network_io
from ..networks.base import DepthNetwork
from .data import BatchLoader
from .forward import ForwardPass
from .frames import Frame
from .losses import align_to_label_scale, compute_scale_error, fuse_priors
from .recipes import Recipe

MAX_FRAME_COUNT = 256
MAX_BATCH_SIZE = 32


class Validator:
    """Evaluates the same batches on every call."""

    def __init__(
        self, network: DepthNetwork, forward: ForwardPass, frames: list[Frame], recipe: Recipe, device: torch.device
    ) -> None:
        self._network = network
        self._forward = forward
        batch_size = min(recipe.batch, MAX_BATCH_SIZE)
        validation_recipe = replace(recipe, augment="none", batch=batch_size, balance=0, workers=0, cached_batches=0)
        self._loader = BatchLoader(
            frames[:: math.ceil(len(frames) / MAX_FRAME_COUNT)], validation_recipe, network, device
        )
        self._batch_indices = range(math.ceil(self._loader.epoch_length / batch_size))

    @torch.no_grad()
    def compute_metrics(self) -> dict[str, float]:
        """Return each metric for which the frames have data.

        abs_rel: mean absolute relative error, after fusion if the network has the full output.
        scale_bias, scale_error: the mean, and the mean magnitude, of each frame's log scale error without fusion.
        water_found: the recall of open water.
        false_water: the fraction of surface cells that are classified as open water.
        """
        network = self._network.eval()
        errors = []
        scale_errors = []
        detections_on_water = []
        detections_on_surfaces = []
        for batch in self._loader.iterate_batches(self._batch_indices):
            prediction = self._forward(network, batch)[0]
            has_metric_depth = (batch.is_metric > 0) & batch.depth.any((1, 2))
            scale_errors.append(compute_scale_error(prediction[:, network_io.LOG_DEPTH], batch.depth)[has_metric_depth])
            prediction = align_to_label_scale(prediction, batch)
            log_depth = prediction[:, network_io.LOG_DEPTH]
            truth = batch.depth
            if network.has_full_output:
                log_depth = fuse_priors(prediction, batch.priors, batch.queries)[0]
                truth = batch.queries[..., 2]
                is_water = prediction[:, network_io.OPEN_WATER] > network_io.OPEN_WATER_THRESHOLD
                detections_on_water.append(is_water[batch.open_water == 1])
                detections_on_surfaces.append(is_water[batch.open_water == 0])
            errors.append((log_depth.exp() / truth - 1).abs()[truth > 0])
        metrics = {
            "abs_rel": errors,
            "scale_bias": scale_errors,
            "scale_error": [part.abs() for part in scale_errors],
            "water_found": detections_on_water,
            "false_water": detections_on_surfaces,
        }
        return {name: float(torch.cat(parts).float().mean()) for name, parts in metrics.items() if sum(map(len, parts))}
