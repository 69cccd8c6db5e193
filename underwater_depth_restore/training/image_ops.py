"""Operations on batches of B x C x H x W images."""

import torch
from torch import Tensor
from torch.nn import functional

from ..common.arrays import Size


def get_size(images: Tensor) -> Size:
    return images.shape[-1], images.shape[-2]


def get_coordinates(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return x (W) and y (H x 1), from -1 to 1 across `images`."""
    x, y = (torch.linspace(-1, 1, side, device=images.device) for side in get_size(images))
    return x, y[:, None]


def resize_images(images: Tensor, size: Size, mode: str = "bilinear") -> Tensor:
    return functional.interpolate(images, size[::-1], mode=mode)


def blur_images(images: Tensor) -> Tensor:
    """Apply a 3 x 3 binomial filter."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    return functional.avg_pool2d(functional.avg_pool2d(padded, 2, 1), 2, 1)


def compute_masked_mean(images: Tensor, mask: Tensor) -> Tensor:
    """Return the B x C x 1 x 1 mean of `images` over `mask` (booleans or weights), or 0 where `mask` is empty."""
    return (images * mask).sum((2, 3), True) / mask.sum((2, 3), True).clamp(min=1)
