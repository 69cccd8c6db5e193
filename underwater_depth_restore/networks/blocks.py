"""The networks' building blocks."""

import torch
from torch import Tensor, nn

MIN_BIN_WIDTH = 1e-3  # The paper's tau.
HEAD_GAIN = 0.3  # Scales down the bin head, so that the bins change slowly early in training.
TYPICAL_RANGE_M = 25.0
TYPICAL_LOG_DEPTH = 0.9


def make_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3) -> nn.Sequential:
    """Convolution, batch norm and ReLU, with the spatial size unchanged."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(True),
    )


def normalise_images(images: Tensor) -> Tensor:
    """Remove colour cast and exposure from B x 3 x H x W `images` (0 to 255). Low contrast, a haze cue, remains."""
    mean = images.mean((2, 3), True)
    centred = images - mean
    return centred / (centred.abs().mean((1, 2, 3), True) + 0.1 * mean.mean(1, True) + 1)


class CSHAM(nn.Module):
    """Channel-spatial hybrid attention module: channel attention, then spatial attention."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = nn.Sequential(
            nn.Conv2d(channels, channels // 4, 1), nn.ReLU(), nn.Conv2d(channels // 4, channels, 1)
        )
        self.spatial = nn.Conv2d(2, 1, 5, padding=2)

    def forward(self, x: Tensor) -> Tensor:
        x = x * torch.sigmoid(self.channel(x.mean((2, 3), True)) + self.channel(x.amax((2, 3), True)))
        return x * torch.sigmoid(self.spatial(torch.cat([x.mean(1, True), x.amax(1, True)], 1)))


class DecoderStage(nn.Module):
    """A transposed convolution, concatenated with a skip connection, then a convolution and optional CSHAM."""

    def __init__(
        self, in_channels: int, skip_channels: int, out_channels: int, stride: int, use_attention: bool
    ) -> None:
        super().__init__()
        up = nn.ConvTranspose2d(in_channels, out_channels, 3, stride, padding=1, output_padding=stride - 1, bias=False)
        self.up = nn.Sequential(up, nn.BatchNorm2d(out_channels), nn.ReLU(True))
        self.join = make_conv_block(out_channels + skip_channels, out_channels)
        self.attention = CSHAM(out_channels) if use_attention else nn.Identity()

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        features: Tensor = self.attention(self.join(torch.cat([self.up(x), skip], 1)))
        return features


class MiniViT(nn.Module):
    """The paper's m-ViT: predicts adaptive depth bins from the feature map, and each pixel's distribution over them."""

    def __init__(
        self,
        in_channels: int,
        embedding_size: int,
        patch_size: int,
        patch_count: int,
        layer_count: int,
        hidden_size: int,
        bin_count: int,
    ) -> None:
        super().__init__()
        self.embed = nn.Conv2d(in_channels, embedding_size, patch_size, patch_size)
        self.position = nn.Parameter(0.2 * torch.randn(patch_count, embedding_size))
        layer = nn.TransformerEncoderLayer(embedding_size, 4, hidden_size, dropout=0, batch_first=True, norm_first=True)
        self.transformer = nn.TransformerEncoder(
            layer, layer_count, nn.LayerNorm(embedding_size), enable_nested_tensor=False
        )
        self.bin_head = nn.Sequential(nn.Linear(embedding_size, 256), nn.LeakyReLU(), nn.Linear(256, bin_count + 1))
        self.regression = nn.Linear(embedding_size, bin_count)  # The 1x1 convolution over the range attention maps.
        self.spacing = nn.Parameter(torch.linspace(-3.2, 0.8, bin_count))  # Log widths: near bins start narrow.

    @torch.no_grad()
    def add_log_scale(self, bias: float, weights: Tensor | float = 0.0) -> None:
        """Add `bias + weights @ x` to every log depth, where x is the input of `bin_head`'s last layer."""
        self.get_parameter("bin_head.2.bias")[0] += bias / HEAD_GAIN
        self.get_parameter("bin_head.2.weight")[0] += weights / HEAD_GAIN

    def forward(self, features: Tensor, pixel_embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return depth (B x 1 x h x w) and bin centres (B x bin_count), both in metres.

        `features` is B x in_channels x h x w, and `pixel_embeddings` is B x embedding_size x h x w.
        """
        tokens = self.transformer(self.embed(features).flatten(2).transpose(1, 2) + self.position).float()
        with torch.autocast(features.device.type, enabled=False):
            head = HEAD_GAIN * self.bin_head(tokens[:, 0])
            widths = torch.exp(head[:, 1:] + self.spacing) + MIN_BIN_WIDTH
            widths = TYPICAL_RANGE_M * torch.exp(head[:, :1]) * widths / widths.sum(1, True)
            centres = widths.cumsum(1) - widths / 2
            # Multiply the queries and the 1x1 convolution into one small matrix per image.
            embedding_size = tokens.shape[2]
            combined_weights = self.regression.weight @ tokens[:, 1 : embedding_size + 1] / embedding_size**0.5
            logits = (
                pixel_embeddings.float().flatten(2).transpose(1, 2) @ combined_weights.transpose(1, 2)
                + self.regression.bias
            )
            depth = logits.softmax(2) @ centres[:, :, None]
        return depth.reshape(-1, 1, *pixel_embeddings.shape[2:]), centres


def assemble_prediction(log_depth: Tensor, raw_outputs: Tensor, rays: Tensor) -> Tensor:
    """Return the B x CHANNEL_COUNT x h x w prediction, in `network_io`'s channel order and units.

    `log_depth` is B x 1 x h x w, `raw_outputs` has the other channels, and `rays` is B x 2 x h x w.
    The offsets give a usable covariance kernel at the start of training.
    """
    open_water, correlated, independent, modes, position, depth_embedding, free_embedding = raw_outputs.split(
        [1, 1, 1, 3, 2, 1, 3], 1
    )
    centred_rays = rays - rays.mean((2, 3), True)
    centred_rays = centred_rays / centred_rays.abs().mean((1, 2, 3), True)
    relative_log_depth = log_depth - log_depth.mean((2, 3), True)
    sigmas = [0.01 + 0.5 * torch.sigmoid(correlated - 1), 0.003 + 0.4 * torch.sigmoid(independent - 3)]
    modes = 0.1 * modes + torch.cat([0.04 * centred_rays, 0.15 * relative_log_depth], 1)
    embedding = [position + 0.5 * centred_rays, depth_embedding + relative_log_depth, free_embedding]
    return torch.cat([log_depth, 3 * open_water, *sigmas, modes, *embedding], 1)
