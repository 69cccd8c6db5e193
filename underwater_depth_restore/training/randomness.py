"""Seeded random tensors on the training device, shaped to broadcast over a batch of B x C x H x W images."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..common.arrays import Size


@cache
def get_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return `values` (nested tuples) as a float32 tensor. It is cached, as each copy to a GPU synchronises it."""
    return torch.tensor(values, dtype=torch.float32, device=device)


@dataclass(frozen=True)
class BatchRandom:
    """Each `draw_` method returns independent values for `count` images, as B x channels x 1 x 1 unless stated."""

    generator: torch.Generator
    count: int

    @classmethod
    def from_keys(cls, keys: list[int], count: int, device: torch.device) -> "BatchRandom":
        """Return a `BatchRandom` whose values depend only on `keys`."""
        return cls(torch.Generator(device).manual_seed(int(np.random.default_rng(keys).integers(2**62))), count)

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def with_count(self, count: int) -> "BatchRandom":
        """Return a `BatchRandom` on the same generator, for `count` images."""
        return replace(self, count=count)

    def _allocate(self, *shape: int) -> Tensor:
        return torch.empty(self.count, *shape, device=self.device)

    def draw_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self._allocate(channels, 1, 1).uniform_(low, high, generator=self.generator)

    def draw_log_uniform(self, low: float, high: float) -> Tensor:
        return self.draw_uniform(math.log(low), math.log(high)).exp()

    def draw_normal(self, mean: float, sigma: float, channels: int = 1) -> Tensor:
        return self._allocate(channels, 1, 1).normal_(mean, sigma, generator=self.generator)

    def draw_bernoulli(self, probability: float) -> Tensor:
        return self.draw_uniform(0, 1) < probability

    def draw_indices(self, weights: Tensor) -> Tensor:
        """B indices into the one-dimensional `weights`, with probability in proportion to them."""
        return (weights / self._allocate(len(weights)).exponential_(generator=self.generator)).argmax(1)

    def draw_uniform_noise(self, *shape: int) -> Tensor:
        """B x `shape`, from 0 to 1."""
        return self._allocate(*shape).uniform_(generator=self.generator)

    def draw_normal_noise(self, *shape: int) -> Tensor:
        """B x `shape`, with unit variance."""
        return self._allocate(*shape).normal_(generator=self.generator)

    def draw_smooth_noise(self, grid_size: Size, size: Size) -> Tensor:
        """B x 1 x H x W at `size`: unit normal noise on a grid of `grid_size`, interpolated."""
        noise = self.draw_normal_noise(1, *grid_size[::-1])
        return functional.interpolate(noise, size[::-1], mode="bilinear", align_corners=True)
