"""Augmented training examples, built on the training device. Each batch depends only on the seed and its index."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..networks.base import DepthNetwork
from . import augment, photometric
from .frames import EpochSampler, Frame, make_epoch_indices
from .image_ops import resize_images
from .randomness import BatchRandom
from .recipes import Recipe
from .synthetic_water import submerge_views
from .view_cache import ViewCache
from .views import Views

PASTE_PROBABILITY = 0.25
ISOLATE_PROBABILITY = 0.12
MIN_CROP_SIDE = 0.7  # As a fraction of the view's side.
STORED_SIZE_RATIO = 1.2  # Relative to the network's input size, so that a typical crop is not upsampled.


class Examples(NamedTuple):
    image: Tensor  # B x 3 x H x W uint8 sRGB.
    depth: Tensor  # B x 1 x H x W, as in `Views`.
    rays: Tensor  # B x 2 x h x w, at the network's `map_size`.
    is_metric: Tensor  # B: 1 where depth is in metres, and 0 where its scale is arbitrary.
    is_ground_truth: Tensor  # B: 1 where depth was measured or rendered, and 0 where a teacher predicted it.


class ExampleStream:
    """Augments `frames` anew in every batch."""

    def __init__(self, frames: list[Frame], recipe: Recipe, network: DepthNetwork, device: torch.device) -> None:
        self.sampler = EpochSampler(make_epoch_indices(frames, recipe.balance), recipe.batch, recipe.seed)
        self._frames = frames
        self._recipe = recipe
        self._network = network
        self._device = device
        ratio = 1 if recipe.augment == "none" else STORED_SIZE_RATIO
        stored_size = round(ratio * network.input_size[0]), round(ratio * network.input_size[1])
        self._cache = ViewCache(frames, stored_size, recipe.batch, recipe.cache_gb * 1e9, device)

    def iterate_examples(self, batch_indices: Sequence[int]) -> Iterator[Examples]:
        """Yield the examples for each of `batch_indices`."""
        stored_views = self._cache.iterate_views(map(self._select_frames, batch_indices), self._recipe.workers)
        for views, batch_index in zip(stored_views, batch_indices, strict=True):
            yield self._make_examples(batch_index, views)

    def _select_frames(self, batch_index: int) -> list[int]:
        """Return a batch's frame indices, with the in-air frames first."""
        return sorted(self.sampler.get_indices(batch_index), key=lambda index: not self._frames[index].in_air)

    @torch.no_grad()
    def _make_examples(self, batch_index: int, stored_views: Views) -> Examples:
        recipe = self._recipe
        frames = [self._frames[index] for index in self._select_frames(batch_index)]
        random = BatchRandom.from_keys([recipe.seed, batch_index, 1], recipe.batch, self._device)
        min_side, mirror_probability = (1, 0) if recipe.augment == "none" else (MIN_CROP_SIDE, 0.5)
        views = augment.crop_views(random, stored_views, self._network.input_size, min_side, mirror_probability)
        in_air_count = sum(frame.in_air for frame in frames)
        groups = (views.select(slice(in_air_count)), True), (views.select(slice(in_air_count, None)), False)
        parts = [self._augment(random, group, in_air) for group, in_air in groups if len(group.rgb)]
        image, depth = (torch.cat(part) for part in zip(*parts, strict=True))
        flags = torch.tensor([[frame.is_metric, frame.is_ground_truth] for frame in frames], dtype=torch.float32)
        rays = resize_images(views.rays, self._network.map_size)
        return Examples((255 * image).round().byte(), depth, rays, *flags.to(self._device, non_blocking=True).T)

    def _augment(self, random: BatchRandom, views: Views, in_air: bool) -> tuple[Tensor, Tensor]:
        """Return the augmented images and depth of `views`, which are all in air or all under water."""
        random = random.with_count(len(views.rgb))
        mode = self._recipe.augment
        if mode == "all":
            views = augment.isolate_objects(random, views, ISOLATE_PROBABILITY) if in_air else views
            views = augment.paste_objects(random, views, PASTE_PROBABILITY, match_colour=not in_air)
        images = views.rgb
        depth = views.depth
        if in_air:
            radiance, depth = submerge_views(random, views)
            images = photometric.degrade_images(random, photometric.simulate_camera(random, radiance))
        elif mode == "all":
            images = photometric.degrade_images(random, photometric.recolour_images(random, images))
        return photometric.relight_images(random, images) if mode == "colour" else images, depth


class ExamplePool:
    """`recipe.cached_batches` batches that are augmented once and then shuffled, so their features can be cached.

    In-air and underwater frames are augmented separately, so adding frames of one kind keeps the other's cache valid.
    """

    def __init__(self, frames: list[Frame], recipe: Recipe, network: DepthNetwork, device: torch.device) -> None:
        batches: list[Examples] = []
        in_air_count = round(recipe.cached_batches * sum(frame.in_air for frame in frames) / len(frames))
        for in_air, batch_count in (True, in_air_count), (False, recipe.cached_batches - in_air_count):
            if batch_count:
                stream = ExampleStream([frame for frame in frames if frame.in_air == in_air], recipe, network, device)
                batches += stream.iterate_examples(range(batch_count))
        self._examples = Examples(*(torch.cat(part) for part in zip(*batches, strict=True)))
        self.sampler = EpochSampler(range(len(self._examples.image)), recipe.batch, recipe.seed)

    def iterate_examples(self, batch_indices: Sequence[int]) -> Iterator[Examples]:
        """Yield the examples for each of `batch_indices`."""
        for rows in map(self.sampler.get_indices, batch_indices):
            yield Examples(*(part[rows] for part in self._examples))
