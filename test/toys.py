"""Tiny networks with random weights, and a tiny data set. Without torch, importing this skips the test module."""

import pytest
from scenes import CAMERA, encode_srgb_image, make_colour_patches, make_depth_ramp

from underwater_depth_restore.io.images import write_depth, write_image
from underwater_depth_restore.networks import network_io

torch = pytest.importorskip("torch", reason="this needs the torch extra")
transformers = pytest.importorskip("transformers", reason="this needs the torch extra")

ENCODER_CONFIG = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
BACKBONE_CONFIG = {"out_indices": [1, 2, 3, 4], "reshape_hidden_states": False}
NECK_CONFIG = {"neck_hidden_sizes": [4, 8, 8, 8], "fusion_hidden_size": 8}


def write_in_air_dataset(root):
    for seed in range(6):
        write_image(root / f"room{seed % 3}/rgb/{seed}.png", encode_srgb_image(make_colour_patches(seed)))
        write_depth(root / f"room{seed % 3}/depth/{seed}.png", make_depth_ramp(1, 3 + seed))
    return root


def make_random(count):
    from underwater_depth_restore.training.randomness import BatchRandom

    return BatchRandom(torch.Generator().manual_seed(0), count)


def make_views(depth, count=1):
    """Return `count` black views of the 120 x 160 map `depth`."""
    from underwater_depth_restore.training.views import Views

    depth = torch.as_tensor(depth).repeat(count, 1, 1, 1)
    rays = torch.tensor(network_io.compute_ray_map(CAMERA, CAMERA.size)).repeat(count, 1, 1, 1)
    return Views(torch.zeros(count, 3, 120, 160), depth, rays, torch.zeros_like(depth, dtype=bool))


def _write_model(directory, config, processor):
    torch.manual_seed(0)
    transformers.AutoModelForDepthEstimation.from_config(config).save_pretrained(directory)
    processor.save_pretrained(directory)
    return directory


def write_toy_depth_anything(directory, estimation_type="metric"):
    encoder = transformers.Dinov2Config(**ENCODER_CONFIG, **BACKBONE_CONFIG, image_size=56, patch_size=14)
    config = transformers.DepthAnythingConfig(
        backbone_config=encoder,
        reassemble_hidden_size=16,
        head_hidden_size=8,
        depth_estimation_type=estimation_type,
        initializer_range=0.1,
        **NECK_CONFIG,
    )
    processor = transformers.DPTImageProcessor(
        size={"height": 56, "width": 56}, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    return _write_model(directory, config, processor)


def write_toy_zoedepth(directory):
    encoder = transformers.Dinov2Config(**ENCODER_CONFIG, **BACKBONE_CONFIG, image_size=64, patch_size=16)
    config = transformers.ZoeDepthConfig(
        backbone_config=encoder, bottleneck_features=8, num_relative_features=8, **NECK_CONFIG
    )
    return _write_model(directory, config, transformers.ZoeDepthImageProcessor(size={"height": 64, "width": 64}))


def write_toy_depth_pro(directory):
    encoder = {"model_type": "dinov2", **ENCODER_CONFIG, "patch_size": 4, "image_size": 32}
    config = transformers.DepthProConfig(
        patch_size=32, fusion_hidden_size=8, intermediate_hook_ids=[1, 0], intermediate_feature_dims=[8, 8],
        scaled_images_feature_dims=[8, 8, 8], merge_padding_value=1, use_fov_model=True, num_fov_head_layers=1,
        **{f"{part}_model_config": dict(encoder) for part in ("image", "patch", "fov")},
    )  # fmt: skip
    return _write_model(directory, config, transformers.DepthProImageProcessor(size={"height": 128, "width": 128}))
