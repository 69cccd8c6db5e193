"""The forward pass on a batch, common to training and validation."""

import hashlib
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ..common.files import write_atomic
from .data import Batch
from .recipes import Recipe


class ForwardPass:
    """With `recipe.cached_batches`, the frozen encoder's features are cached on disk and reused in later epochs."""

    def __init__(self, network: Any, recipe: Recipe, cache_directory: Path) -> None:
        self._network = network
        self._recipe = recipe
        self._cache_directory = cache_directory

    def __call__(self, module: Any, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the prediction and bin centres. `module` is the network, or its compiled or distributed wrapper."""
        with torch.autocast(batch.image.device.type, torch.bfloat16, self._recipe.bfloat16):
            features = []
            if self._recipe.cached_batches:
                features = [torch.cat([self._get_features(image) for image in batch.image.split(1)], 1).float()]
            return module(batch.image, batch.rays, batch.prior_maps, *features)

    @torch.no_grad()
    def _get_features(self, image: Tensor) -> Tensor:
        """Cache files are named by a hash of the encoder's name and 1 x 3 x H x W `image`, so none can be stale."""
        key = repr((self._network.config.base, tuple(image.shape))).encode() + image.byte().cpu().numpy().tobytes()
        path = self._cache_directory / f"{hashlib.sha256(key).hexdigest()}.safetensors"
        if not path.exists():
            write_atomic(path, safetensors.torch.save({"features": self._network.encode(image).half()}))
        return safetensors.torch.load(path.read_bytes())["features"].to(image.device)
