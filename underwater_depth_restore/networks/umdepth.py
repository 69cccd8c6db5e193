"""UMdepth: a MobileNetV3 encoder, a CSHAM decoder, late fusion of priors, and an m-ViT with adaptive bins."""

from dataclasses import dataclass

import timm
import torch
from torch import Tensor, nn

from ..common.arrays import Size
from . import network_io
from .base import DepthNetwork
from .blocks import DecoderStage, MiniViT, assemble_prediction, make_conv_block, normalise_images

ENCODER_NAME = "mobilenetv3_small_100.lamb_in1k"
# The channels and stride of the encoder's layers, which the paper counts from 1.
LAYER_CHANNELS = (16, 16, 24, 24, 40, 40, 40, 48, 48, 96, 96, 96, 576)
LAYER_STRIDES = (2, 4, 8, 8, 16, 16, 16, 16, 16, 32, 32, 32, 32)


@dataclass(frozen=True)
class UMdepthConfig:
    """The defaults are the shipped small network. Checkpoints store the field names."""

    size: Size = (288, 192)
    skips: tuple[int, ...] = (9, 4, 2)  # The encoder layer of each decoder stage's skip connection.
    widths: tuple[int, ...] = (96, 48, 32)  # Each decoder stage's channel count.
    embedding: int = 32  # The m-ViT's embedding size. The next four are its other dimensions.
    patch: int = 8
    layers: int = 2
    hidden: int = 128
    bins: int = 32
    attention: bool = True  # CSHAM.
    fusion: bool = True  # Take the camera's rays, and output all of `network_io`'s channels instead of depth only.
    metric_priors: bool = False  # Take M1 in metres, and learn scale from it. Otherwise only the fusion sets scale.


PAPER_CONFIG = UMdepthConfig(
    size=(640, 480),
    skips=(10, 8, 5, 3, 2, 1),
    widths=(448, 352, 256, 160, 96, 48),
    embedding=48,
    patch=16,
    layers=4,
    hidden=1024,
    bins=80,
    fusion=False,
    metric_priors=True,
)


class UMdepth(DepthNetwork):
    config_type = UMdepthConfig
    config: UMdepthConfig
    uses_priors = True

    def __init__(self, config: UMdepthConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.has_full_output = config.fusion
        self.metric_priors = config.metric_priors
        self.input_size: Size = (config.size[0], config.size[1])
        stride = LAYER_STRIDES[config.skips[-1] - 1]
        self.map_size = (self.input_size[0] // stride, self.input_size[1] // stride)
        patch_count = (self.map_size[0] // config.patch) * (self.map_size[1] // config.patch)
        if self.input_size[0] % 32 or self.input_size[1] % 32 or patch_count <= config.embedding:
            raise ValueError(
                f"size is {config.size}; expected a width and height that are multiples of 32, "
                f"and more than {config.embedding} patches"
            )

        mobilenet: nn.Module = timm.create_model(ENCODER_NAME, pretrained=pretrained)
        stem = nn.Sequential(mobilenet.get_submodule("conv_stem"), mobilenet.get_submodule("bn1"))
        blocks = [block for stage in mobilenet.get_submodule("blocks").children() for block in stage.children()]
        self.encoder = nn.ModuleList([stem, *blocks])

        ray_channels = 2 if config.fusion else 0
        self.decoder = nn.ModuleList()
        channels = LAYER_CHANNELS[-1]
        stride = LAYER_STRIDES[-1]
        for layer, width in zip(config.skips, config.widths, strict=True):
            skip_channels = LAYER_CHANNELS[layer - 1] + (0 if self.decoder else ray_channels)
            self.decoder.append(
                DecoderStage(channels, skip_channels, width, stride // LAYER_STRIDES[layer - 1], config.attention)
            )
            channels = width
            stride = LAYER_STRIDES[layer - 1]
        channels += 2 + ray_channels
        self.pixels = make_conv_block(channels, config.embedding)
        self.vit = MiniViT(
            channels, config.embedding, config.patch, patch_count, config.layers, config.hidden, config.bins
        )
        self.errors = nn.Conv2d(config.embedding, network_io.CHANNEL_COUNT - 1, 1) if config.fusion else None

    def forward(self, image: Tensor, rays: Tensor, priors: Tensor) -> tuple[Tensor, Tensor]:
        """As `DepthNetwork.forward`. Without `config.fusion`, the prediction is log depth only."""
        x = normalise_images(image)
        layer_outputs = []
        for layer in self.encoder:
            x = layer(x)
            layer_outputs.append(x)
        skips = [layer_outputs[layer - 1] for layer in self.config.skips]
        m1 = priors[:, :1]
        m2 = priors[:, 1:]
        late_inputs = [m1 if self.metric_priors else torch.log(m1 + (m1 == 0)), m2]
        if self.config.fusion:
            late_inputs.append(3 * rays)
            coarse_rays = nn.functional.avg_pool2d(3 * rays, rays.shape[2] // skips[0].shape[2])
            skips[0] = torch.cat([skips[0], coarse_rays.to(x.dtype)], 1)
        for stage, skip in zip(self.decoder, skips, strict=True):
            x = stage(x, skip)
        features = torch.cat([x, *(part.to(x.dtype) for part in late_inputs)], 1)
        pixel_embeddings = self.pixels(features)
        depth, centres = self.vit(features, pixel_embeddings)
        if self.errors is None:
            return depth.log(), centres
        with torch.autocast(image.device.type, enabled=False):
            return assemble_prediction(depth.log(), self.errors(pixel_embeddings.float()), rays), centres
