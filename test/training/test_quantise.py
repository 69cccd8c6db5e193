import numpy as np
from scenes import make_underwater_image
from toys import torch, write_in_air_dataset

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common.resources import get_resource_path
from underwater_depth_restore.networks import checkpoint
from underwater_depth_restore.training import quantise

SHIPPED_CHECKPOINT = get_resource_path("models/umdepth.safetensors")


def test_replacement_convolutions_match_transposed_convolutions():
    network = checkpoint.load_checkpoint(SHIPPED_CHECKPOINT)[0]
    stage = network.decoder[-1]
    features = torch.randn(1, stage.up[0].in_channels, 5, 7, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected = stage.up(features)
        quantise.replace_transposed_convolutions(network)
        assert not any(isinstance(module, torch.nn.ConvTranspose2d) for module in stage.modules())
        torch.testing.assert_close(stage.up(features), expected, atol=1e-4, rtol=1e-4)


def test_quantised_export_uses_integer_convolutions_and_preserves_depth(uwdr, tmp_path, monkeypatch):
    import onnx

    monkeypatch.setattr(quantise, "CALIBRATION_BATCHES", 12)
    uwdr(
        "export",
        SHIPPED_CHECKPOINT,
        "-o",
        tmp_path / "q.onnx",
        "--quantise-dry",
        write_in_air_dataset(tmp_path / "air"),
    )
    op_types = [node.op_type for node in onnx.load(tmp_path / "q.onnx").graph.node]
    assert op_types.count("QLinearConv") >= 6 and op_types.count("Conv") > 30  # The encoder stays float32.
    float_depth, quantised_depth = (
        Pipeline(model=path).process(make_underwater_image()).depth
        for path in (SHIPPED_CHECKPOINT, tmp_path / "q.onnx")
    )
    assert np.median(np.abs(quantised_depth / float_depth - 1)) < 0.03
    (tmp_path / "unrelated.onnx").write_text("A model from another program.")
    assert "not an earlier result" in uwdr(
        "export", SHIPPED_CHECKPOINT, "-o", tmp_path / "unrelated.onnx", "--overwrite", status=1
    )
