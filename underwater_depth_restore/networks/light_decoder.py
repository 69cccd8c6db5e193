"""A decoder for a frozen vision transformer, light enough to train on a CPU.

Most of its arithmetic is at the patch grid's resolution. The image supplies the edges that are finer than a patch.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .blocks import TYPICAL_LOG_DEPTH, assemble_prediction, make_conv_block, normalise_images
from .network_io import CHANNEL_COUNT

# Channel counts at the patch grid, at twice its resolution, and at the output's.
WIDTHS = (192, 64, 32)
EDGE_WIDTH = 24
FEATURE_DROPOUT = 0.15  # Of the encoder's channels. Cached features repeat in every epoch, so they can be memorised.


class LightDecoder(nn.Module):
    def __init__(self, feature_count: int) -> None:
        """`feature_count` is the encoder's channel count, summed over the layers that are read."""
        super().__init__()
        coarse, middle, fine = WIDTHS
        self.dropout = nn.Dropout1d(FEATURE_DROPOUT)
        self.project = nn.Linear(feature_count, coarse)
        self.coarse = nn.Sequential(nn.BatchNorm2d(coarse), _ResidualBlock(coarse), _ResidualBlock(coarse))
        self.unfold = nn.Sequential(nn.Conv2d(coarse, 4 * middle, 1), nn.PixelShuffle(2))
        self.fine_edges = nn.Sequential(
            nn.PixelUnshuffle(2), make_conv_block(12, EDGE_WIDTH), make_conv_block(EDGE_WIDTH, EDGE_WIDTH)
        )
        self.middle_edges = nn.Conv2d(EDGE_WIDTH, middle, 2, 2)
        self.middle = nn.Sequential(_ResidualBlock(middle), _ResidualBlock(middle), nn.Conv2d(middle, fine, 1))
        self.fine = nn.Sequential(make_conv_block(fine + EDGE_WIDTH + 2, fine), make_conv_block(fine, fine))
        self.out = nn.Conv2d(fine, CHANNEL_COUNT, 1)
        self.displacement = nn.Conv2d(fine, 2, 1)
        nn.init.zeros_(self.displacement.weight)

    def forward(self, features: Tensor, patch_grid: tuple[int, int], image: Tensor, rays: Tensor) -> Tensor:
        """Return the prediction, at the size of `rays`. `image` and `rays` are as in `DepthNetwork.forward`.

        `features` is layers x B x tokens x channels, with the class token first. `patch_grid` is rows and columns.
        """
        height, width = rays.shape[2:]
        tokens = torch.cat(list(features[:, :, 1:]), 2)
        tokens = tokens * self.dropout(torch.ones_like(tokens[:, :1]).mT).mT
        coarse = self.coarse(self.project(tokens).unflatten(1, patch_grid).permute(0, 3, 1, 2))
        edges = self.fine_edges(
            normalise_images(functional.interpolate(image, (2 * height, 2 * width), mode="bilinear"))
        )
        unfolded = self.unfold(coarse)
        middle = self.middle(
            unfolded + functional.interpolate(self.middle_edges(edges), unfolded.shape[2:], mode="bilinear")
        )
        upsampled = functional.interpolate(middle, (height, width), mode="bilinear")
        fine = self.fine(torch.cat([upsampled, edges, (3 * rays).to(edges.dtype)], 1))
        with torch.autocast(image.device.type, enabled=False):
            raw_outputs = displace_cells(self.out((upsampled + fine).float()), 2 * self.displacement(fine.float()))
            return assemble_prediction(0.5 * raw_outputs[:, :1] + TYPICAL_LOG_DEPTH, raw_outputs[:, 1:], rays)


def displace_cells(maps: Tensor, offsets: Tensor) -> Tensor:
    """Return B x C x h x w `maps`, each cell sampled at its own position plus B x 2 x h x w `offsets` (x, y in cells).

    Offsets that point away from a blurred depth edge sharpen it (Ramamonjisoa et al. 2020).
    """
    height, width = maps.shape[2:]
    x = (2 * (torch.arange(width, device=maps.device) + offsets[:, 0]) + 1) / width - 1
    y = (2 * (torch.arange(height, device=maps.device)[:, None] + offsets[:, 1]) + 1) / height - 1
    return functional.grid_sample(maps, torch.stack([x, y], 3), padding_mode="border", align_corners=False)


class _ResidualBlock(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            make_conv_block(channel_count, channel_count), nn.Conv2d(channel_count, channel_count, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + self.layers(x)
        return output
