"""Training batches, built on the training device. Each depends only on the seed and its index, so runs can resume."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..networks.base import DepthNetwork
from . import priors
from .examples import ExamplePool, Examples, ExampleStream
from .frames import Frame
from .image_ops import resize_images
from .randomness import BatchRandom, get_constant
from .recipes import Recipe
from .views import OPEN_WATER_M

QUERY_COUNT = 512  # Pixels per frame at which the loss evaluates the fused depth.


class Batch(NamedTuple):
    image: Tensor  # B x 3 x H x W, 0 to 255.
    rays: Tensor  # B x 2 x h x w.
    prior_maps: Tensor  # B x 2 x h x w.
    depth: Tensor  # B x h x w z in metres, 0 where there is no target.
    open_water: Tensor  # B x h x w fraction of each cell, -1 where unknown.
    priors: Tensor  # B x N x 4: x and y from -1 to 1, z in metres, and sigma in log depth.
    queries: Tensor  # B x QUERY_COUNT x 3: x, y, and z (0 if unknown).
    is_metric: Tensor  # B: 1 where depth is in metres, and 0 where its scale is arbitrary.
    is_ground_truth: Tensor  # B: 1 where depth was measured or rendered, and 0 where a teacher predicted it.


class BatchLoader:
    def __init__(self, frames: list[Frame], recipe: Recipe, network: DepthNetwork, device: torch.device) -> None:
        self._source = (ExamplePool if recipe.cached_batches else ExampleStream)(frames, recipe, network, device)
        self.epoch_length = self._source.sampler.epoch_length
        self._recipe = recipe
        self._network = network
        self._device = device

    def iterate_batches(self, batch_indices: Sequence[int]) -> Iterator[Batch]:
        """Yield the batch for each of `batch_indices`."""
        return map(self._make_batch, batch_indices, self._source.iterate_examples(batch_indices))

    @torch.no_grad()
    def _make_batch(self, batch_index: int, examples: Examples) -> Batch:
        """Add priors and the loss's targets to `examples`."""
        recipe = self._recipe
        network = self._network
        random = BatchRandom.from_keys([recipe.seed, batch_index, 2], recipe.batch, self._device)
        image = examples.image.float()
        rays = examples.rays
        open_water = torch.where(examples.depth == 0, -1e3, (examples.depth >= OPEN_WATER_M).float())
        depth = examples.depth * (examples.depth <= recipe.max_depth)
        if not recipe.label_depth:
            depth *= examples.is_ground_truth[:, None, None, None]
        prior_maps = torch.zeros_like(rays)
        if recipe.priors == "none":
            prior_rows = get_constant(priors.PADDING_PRIOR, self._device).expand(len(image), 1, -1)
        else:
            make_priors = priors.find_paper_priors if recipe.priors == "sift" else priors.draw_varied_priors
            prior_rows, is_network_input = make_priors(random, image, depth)
            if network.uses_priors:
                prior_maps = priors.make_prior_maps(
                    prior_rows, is_network_input, network.map_size, network.metric_priors
                )
        return Batch(
            image.contiguous(memory_format=torch.channels_last),
            rays,
            prior_maps,
            resize_images(depth, network.map_size, "nearest-exact")[:, 0],
            functional.adaptive_avg_pool2d(open_water, network.map_size[::-1])[:, 0].clamp(min=-1),
            prior_rows,
            priors.get_points(depth, priors.draw_pixels(random, depth, QUERY_COUNT)),
            examples.is_metric,
            examples.is_ground_truth,
        )
