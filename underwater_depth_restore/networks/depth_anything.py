"""Depth Anything V2 as a metric network that can be trained, saved and exported like UMdepth."""

from dataclasses import dataclass, field
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from ..common.arrays import Size
from .adapters import attach_adapters
from .base import DepthNetwork
from .blocks import TYPICAL_LOG_DEPTH, assemble_prediction, make_conv_block, normalise_images
from .light_decoder import LightDecoder
from .network_io import CHANNEL_COUNT

# DINOv2 was trained with ImageNet's normalisation.
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
PATCH_SIZE = 14
SMALL_ENCODER_WIDTH = 384
# Each neck stage's channel count, and the fusion layers' channel count.
NARROW_NECK = ([32, 64, 96, 128], 48)
WIDE_NECK = ([48, 96, 192, 256], 64)


@dataclass(frozen=True)
class DepthAnythingConfig:
    base: str  # Hub name or directory of the pretrained model.
    size: Size = (518, 518)
    max_depth: int = 20
    frozen: float = 0.5  # Fraction of the encoder that is not trained. At 1, checkpoints omit the encoder.
    architecture: dict[str, Any] = field(default_factory=dict)  # The transformers configuration.
    fusion: bool = False  # Take the camera's rays and output all channels. Checkpoints omit the frozen layers.
    adapter_rank: int = 0  # If not 0, freeze the encoder and add LoRA to its layers after the fraction `frozen`.
    cells_per_patch: int = 4  # Along each side, with `fusion`.
    decoder: str = "dpt"  # With `fusion`, "light" replaces the neck and head with a `LightDecoder`.


def load_architecture(base: str, max_depth: int) -> dict[str, Any]:
    """Return the transformers configuration of a metric model with a range of `max_depth` metres.

    `base` is the hub name or directory of a Depth Anything model, or of a DINOv2 encoder that gets a new neck and head.
    """
    config = transformers.AutoConfig.from_pretrained(base)
    if config.model_type == "dinov2":
        output_layers = [config.num_hidden_layers * quarter // 4 for quarter in (1, 2, 3, 4)]
        encoder = transformers.AutoConfig.from_pretrained(base, out_indices=output_layers, reshape_hidden_states=False)
        neck_widths, fusion_width = NARROW_NECK if encoder.hidden_size <= SMALL_ENCODER_WIDTH else WIDE_NECK
        config = transformers.DepthAnythingConfig(
            backbone_config=encoder,
            reassemble_hidden_size=encoder.hidden_size,
            neck_hidden_sizes=neck_widths,
            fusion_hidden_size=fusion_width,
            head_hidden_size=8,
        )
    elif config.model_type != "depth_anything":
        raise ValueError(f"{base} has model_type {config.model_type}; expected depth_anything or dinov2")
    return {**config.to_dict(), "depth_estimation_type": "metric", "max_depth": max_depth}


class DepthAnything(DepthNetwork):
    config_type = DepthAnythingConfig
    config: DepthAnythingConfig

    def __init__(self, config: DepthAnythingConfig, pretrained: bool = False) -> None:
        super().__init__()
        if config.size[0] % PATCH_SIZE or config.size[1] % PATCH_SIZE:
            raise ValueError(f"size is {config.size}; expected a width and height that are multiples of {PATCH_SIZE}")
        self.config = config
        self.input_size: Size = (config.size[0], config.size[1])
        self.has_full_output = config.fusion
        cells_per_patch = config.cells_per_patch if config.fusion else PATCH_SIZE // 2
        self.map_size = (
            self.input_size[0] // PATCH_SIZE * cells_per_patch,
            self.input_size[1] // PATCH_SIZE * cells_per_patch,
        )
        architecture = transformers.DepthAnythingConfig.from_dict(config.architecture)
        omits_frozen_weights = config.fusion or config.frozen == 1 or config.adapter_rank > 0
        self.model: Any = (
            _load_base_model(config.base, architecture)
            if pretrained or omits_frozen_weights
            else transformers.DepthAnythingForDepthEstimation(architecture)
        )
        backbone = self.model.backbone
        self.prefers_bfloat16 = config.fusion
        if config.decoder == "light":
            self.model.neck = None
            self.model.head = LightDecoder(sum(backbone.channels))
        elif config.fusion:
            self.model.head = PredictionHead(architecture.fusion_hidden_size)
        frozen_count = round(config.frozen * len(backbone.encoder.layer))
        if config.frozen == 1 or config.adapter_rank:
            backbone.requires_grad_(False)
        elif config.frozen:
            for module in (backbone.embeddings, *backbone.encoder.layer[:frozen_count]):
                module.requires_grad_(False)
        if config.adapter_rank:
            self.adapters = attach_adapters(backbone.encoder.layer[frozen_count:], config.adapter_rank)
        frozen_names = {name for name, weights in self.named_parameters() if not weights.requires_grad}
        self._downloaded_names = frozen_names if omits_frozen_weights else set()
        self.register_buffer(
            "normalisation", 255 * torch.tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None], persistent=False
        )

    def select_attention_kernel(self, device_type: str, use_bfloat16: bool) -> None:
        is_sdpa_slow = device_type == "cpu" and use_bfloat16  # The fused CPU kernel is slow in bfloat16.
        self.model.backbone.set_attn_implementation("eager" if is_sdpa_slow else "sdpa")

    def is_downloaded(self, name: str) -> bool:
        return name in self._downloaded_names

    def encode(self, image: Tensor) -> Tensor:
        """Return the encoder's 4 x B x tokens x channels features of `image` (B x 3 x H x W, 0 to 255)."""
        mean, std = self.get_buffer("normalisation")
        return torch.stack(self.model.backbone((image - mean) / std).feature_maps)

    def forward(
        self, image: Tensor, rays: Tensor, priors: Tensor, features: Tensor | None = None
    ) -> tuple[Tensor, None]:
        """As `DepthNetwork.forward`. `features` is a cached `encode(image)`. Only `config.fusion` uses `rays`."""
        patch_grid = self.input_size[1] // PATCH_SIZE, self.input_size[0] // PATCH_SIZE
        features = self.encode(image) if features is None else features
        if self.config.decoder == "light":
            return self.model.head(features, patch_grid, image, rays), None
        stages = self.model.neck(list(features), *patch_grid)
        if not self.config.fusion:
            depth = self.model.head(stages, *patch_grid)
            return nn.functional.avg_pool2d(torch.log(depth[:, None].float() + 1e-3), 2), None
        resized_features = nn.functional.interpolate(stages[-1], rays.shape[2:], mode="bilinear")
        return self.model.head(resized_features, image, rays), None


def _load_base_model(base: str, architecture: Any) -> Any:
    """Return a Depth Anything model with the encoder of `base`, a hub name or directory.

    The neck and head are reinitialised unless `base` is metric. A relative head outputs disparity, which the metric
    sigmoid would convert to inverted and saturated depth.
    """
    base_config = transformers.AutoConfig.from_pretrained(base)
    is_depth_model = base_config.model_type == "depth_anything"
    loader = transformers.AutoModelForDepthEstimation if is_depth_model else transformers.AutoModel
    source = loader.from_pretrained(base, use_safetensors=True, dtype=torch.float32)
    with torch.device("meta"):  # Initialising a large encoder only to replace it takes seconds.
        model = transformers.DepthAnythingForDepthEstimation(architecture)
    if is_depth_model and base_config.depth_estimation_type == "metric":
        model.load_state_dict(source.state_dict(), assign=True)
        return model
    model.backbone.load_state_dict((source.backbone if is_depth_model else source).state_dict(), assign=True)
    for part in (model.neck, model.head):
        for module in part.to_empty(device="cpu").modules():
            if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
                module.reset_parameters()
    nn.init.constant_(model.head.conv3.bias, -1.8)  # About 3 m.
    return model


class PredictionHead(nn.Module):
    """Predicts all channels from the neck's features and from the image, whose edges are finer than a patch."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.edges = nn.Sequential(nn.PixelUnshuffle(2), make_conv_block(12, 16))
        self.join = nn.Sequential(
            make_conv_block(channel_count + 16 + 2, channel_count), make_conv_block(channel_count, channel_count)
        )
        self.out = nn.Conv2d(channel_count, CHANNEL_COUNT, 1)

    def forward(self, features: Tensor, image: Tensor, rays: Tensor) -> Tensor:
        resized_image = nn.functional.interpolate(image, [2 * side for side in rays.shape[2:]], mode="bilinear")
        edges = self.edges(normalise_images(resized_image))
        merged = self.join(torch.cat([features.to(edges.dtype), edges, (3 * rays).to(edges.dtype)], 1))
        with torch.autocast(image.device.type, enabled=False):
            raw_outputs = self.out(merged.float())
            return assemble_prediction(0.5 * raw_outputs[:, :1] + TYPICAL_LOG_DEPTH, raw_outputs[:, 1:], rays)
