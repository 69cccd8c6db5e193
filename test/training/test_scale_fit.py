import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image
from toys import torch

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common.resources import get_resource_path
from underwater_depth_restore.io.images import write_depth, write_image
from underwater_depth_restore.training.scale_fit import fit_ridge

SHIPPED_CHECKPOINT = get_resource_path("models/umdepth.safetensors")


def test_ridge_recovers_linear_map():
    features = 3 + torch.randn(2000, 3, generator=torch.Generator().manual_seed(0))
    weights, bias = fit_ridge(features, features @ torch.tensor([1.0, -2, 0]) + 5)
    assert [*weights.tolist(), bias] == pytest.approx([1, -2, 0, 5], abs=0.03)


def test_fit_scale_changes_scale_and_preserves_shape(uwdr, tmp_path):
    initial_depth = Pipeline(model=SHIPPED_CHECKPOINT).process(make_underwater_image()).depth
    write_image(tmp_path / "data/rgb/0.png", make_underwater_image())
    write_depth(tmp_path / "data/depth/0.png", make_depth_ramp(9, 9))
    uwdr("export", SHIPPED_CHECKPOINT, "-o", tmp_path / "fitted.safetensors", "--fit-scale", tmp_path / "data")
    fitted_depth = Pipeline(model=tmp_path / "fitted.safetensors").process(make_underwater_image()).depth
    assert np.median(initial_depth) < 5 and np.median(fitted_depth) == pytest.approx(9, rel=0.25)
    assert np.std(np.log(fitted_depth / initial_depth)) < 0.005


def test_depth_scale_multiplies_depth_without_priors(uwdr, tmp_path):
    output_path = tmp_path / "scaled.safetensors"
    command = "export", SHIPPED_CHECKPOINT, "-o", output_path, "--depth-scale"
    assert "depth_scale is 0; expected 0.01 to 100" in uwdr(*command, 0, status=1)
    uwdr(*command, 2)
    initial_depth = Pipeline(model=SHIPPED_CHECKPOINT).process(make_underwater_image()).depth
    scaled_depth = Pipeline(model=output_path).process(make_underwater_image()).depth
    assert np.median(scaled_depth / initial_depth) == pytest.approx(2, rel=0.01)


def test_ridge_penalty_prevents_overfitting_noise():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(64, 60, generator=generator)
    weights, _ = fit_ridge(features, torch.randn(64, generator=generator))
    # The targets are independent of the features, so the true weights are 0. Least squares gives a norm of about 4.
    assert weights.norm() < 1.2
