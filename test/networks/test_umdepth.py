import numpy as np
import pytest
from scenes import CAMERA, make_depth_ramp, make_underwater_image
from toys import torch, write_in_air_dataset

from underwater_depth_restore.networks import checkpoint
from underwater_depth_restore.networks.runners import open_runner
from underwater_depth_restore.networks.umdepth import PAPER_CONFIG, UMdepth, UMdepthConfig
from underwater_depth_restore.training.data import BatchLoader
from underwater_depth_restore.training.frames import find_frames
from underwater_depth_restore.training.recipes import Recipe


def test_paper_config_has_expected_parameter_count_and_outputs():
    network = UMdepth(PAPER_CONFIG).eval()
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(11.9e6, rel=0.02)
    with torch.no_grad():
        log_depth, centres = network(255 * torch.rand(1, 3, 480, 640), *torch.ones(2, 1, 2, 240, 320))
    assert log_depth.shape == (1, 1, 240, 320) and centres.shape == (1, 80)
    assert (centres.diff() > 0).all()
    assert centres[0, 0] <= log_depth.exp().min() <= log_depth.exp().max() <= centres[0, -1]


@pytest.mark.parametrize("metric_priors", [True, False])
def test_metric_priors_flag_applies_in_training_torch_and_onnx(uwdr, tmp_path, metric_priors):
    torch.manual_seed(0)
    network = UMdepth(UMdepthConfig((224, 160), fusion=False, metric_priors=metric_priors, embedding=8))
    checkpoint.save_checkpoint(tmp_path / "u.safetensors", network)
    uwdr("export", tmp_path / "u.safetensors", "-o", tmp_path / "u.onnx")
    rgb = make_underwater_image(z=make_depth_ramp(size=network.input_size))
    for name in ("u.safetensors", "u.onnx"):
        runner = open_runner(str(tmp_path / name), "cpu", 1)
        near, far = (runner(rgb, rgb, CAMERA.resize(network.input_size), np.array([[9, 9, z, 0]])) for z in (1, 8))
        assert np.array_equal(near, far) != metric_priors
    frames = find_frames([write_in_air_dataset(tmp_path / "air")], [])
    loader = BatchLoader(frames, Recipe(priors="sift", batch=1, augment="none"), network, torch.device("cpu"))
    m1 = next(loader.iterate_batches([0])).prior_maps[0, 0]
    assert (m1.min() >= 1) == metric_priors and PAPER_CONFIG.metric_priors
