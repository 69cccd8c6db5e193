import pytest
from toys import ENCODER_CONFIG, torch, transformers, write_toy_depth_anything

from underwater_depth_restore.networks import checkpoint
from underwater_depth_restore.networks.depth_anything import DepthAnything, DepthAnythingConfig, load_architecture

INPUTS = 255 * torch.rand(2, 3, 42, 56, generator=torch.Generator().manual_seed(0)), *torch.rand(2, 2, 2, 21, 28)


def build_network(base, **options):
    config = DepthAnythingConfig(str(base), (56, 42), architecture=load_architecture(str(base), 20), **options)
    return DepthAnything(config, pretrained=True).eval()


@pytest.mark.parametrize("estimation_type", ["relative", "metric"])
def test_head_is_reinitialised_unless_base_model_is_metric(tmp_path, estimation_type):
    source = transformers.AutoModelForDepthEstimation.from_pretrained(
        write_toy_depth_anything(tmp_path, estimation_type)
    )
    source.head.conv3.bias.data.fill_(50)  # As large as the published disparities.
    source.half().save_pretrained(tmp_path)
    network = build_network(tmp_path)
    torch.testing.assert_close(network.model.backbone.state_dict(), source.float().backbone.state_dict())
    depth = network(*INPUTS)[0].exp()
    assert depth.median().item() == pytest.approx(20 if estimation_type == "metric" else 3, rel=0.3)


def test_adapters_are_zero_initialised_and_saved_without_encoder(tmp_path):
    encoder = transformers.Dinov2Model(transformers.Dinov2Config(**ENCODER_CONFIG, image_size=56, patch_size=14))
    encoder.save_pretrained(tmp_path / "encoder")
    network = build_network(tmp_path / "encoder", fusion=True, frozen=0.25, adapter_rank=2, cells_per_patch=7)
    assert len(network.adapters) == 3 * 6 and network.map_size == (28, 21)
    pixels = INPUTS[0] / 255
    torch.testing.assert_close(network.model.backbone(pixels).feature_maps[-1], encoder.eval()(pixels)[0])

    initial_output = network(*INPUTS)[0]
    initial_output.sum().backward()
    assert all(adapter.up.grad.any() for adapter in network.adapters)
    assert all(weights.grad is None for weights in network.model.backbone.parameters())
    for adapter in network.adapters:
        torch.nn.init.normal_(adapter.up)
    checkpoint.save_checkpoint(tmp_path / "a.safetensors", network)
    assert b"model.backbone" not in (tmp_path / "a.safetensors").read_bytes()
    reloaded_output = checkpoint.load_checkpoint(tmp_path / "a.safetensors")[0](*INPUTS)[0]
    assert torch.equal(reloaded_output, network(*INPUTS)[0]) and not torch.equal(reloaded_output, initial_output)


@pytest.mark.parametrize(
    ("device_type", "use_bfloat16", "expected_kernel"),
    [("cpu", True, "eager"), ("cpu", False, "sdpa"), ("cuda", True, "sdpa")],
)
def test_attention_kernel_is_eager_only_for_bfloat16_on_cpu(tmp_path, device_type, use_bfloat16, expected_kernel):
    network = build_network(write_toy_depth_anything(tmp_path))
    assert network.model.backbone.config._attn_implementation == "sdpa"  # Export relies on this default.
    network.select_attention_kernel(device_type, use_bfloat16)
    assert network.model.backbone.config._attn_implementation == expected_kernel
