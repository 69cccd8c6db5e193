import numpy as np
import pytest
from scenes import make_underwater_image
from toys import torch, transformers, write_toy_depth_anything, write_toy_depth_pro, write_toy_zoedepth

from underwater_depth_restore import InputError, Pipeline
from underwater_depth_restore.common.resources import get_resource_path

PRIORS = [[80, 100, 1.5], [40, 30, 4], [120, 60, 2.5], [20, 110, 1.2]]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_shipped_checkpoint_matches_shipped_onnx(device):
    if device == "cuda" and not torch.cuda.is_available():
        with pytest.raises(InputError, match="not available"):
            Pipeline(device="cuda").process(make_underwater_image())
        pytest.skip("there is no CUDA device")
    image = make_underwater_image()
    torch_pipeline = Pipeline(model=get_resource_path("models/umdepth.safetensors"), device=device)
    torch_depth = torch_pipeline.process(image, PRIORS).depth
    onnx_depth = Pipeline().process(image, PRIORS).depth
    assert np.nanmedian(np.abs(torch_depth / onnx_depth - 1)) < 0.03
    assert sum(path.stat().st_size for path in get_resource_path("models").iterdir()) < 25e6


def test_relative_model_with_too_few_priors_returns_nan_depth(tmp_path):
    pipeline = Pipeline(model=write_toy_depth_anything(tmp_path, "relative"))
    result = pipeline.process(make_underwater_image(), PRIORS[:2])
    assert np.isnan(result.depth).all() and result.scale_source == "none"
    assert result.restored.std() > make_underwater_image().std()


def test_float16_hub_model_runs_in_float32(tmp_path):
    model = transformers.AutoModelForDepthEstimation.from_pretrained(write_toy_depth_anything(tmp_path / "single"))
    model.half().save_pretrained(write_toy_depth_anything(tmp_path / "half"))
    model.float().save_pretrained(tmp_path / "single")
    float16_depth, float32_depth = (
        Pipeline(model=tmp_path / name).process(make_underwater_image()).depth for name in ("half", "single")
    )
    np.testing.assert_array_equal(float16_depth, float32_depth)


@pytest.mark.parametrize("write_model", [write_toy_depth_anything, write_toy_zoedepth, write_toy_depth_pro])
def test_metric_transformers_models_are_fused_with_priors(tmp_path, write_model):
    pipeline = Pipeline(model=write_model(tmp_path))
    assert np.isfinite(pipeline.process(make_underwater_image()).depth).all()
    assert pipeline.process(make_underwater_image(), PRIORS[:1]).depth[100, 80] == pytest.approx(1.5, rel=0.3)
