import numpy as np
import pytest
from scenes import make_depth_ramp
from toys import torch

from underwater_depth_restore.depth import fusion
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.training import losses
from underwater_depth_restore.training.priors import IGNORED_SIGMA, MAX_PRIOR_COUNT


def test_paper_losses_match_closed_form_values():
    depth = torch.tensor([[[1.1, 3, 9]]])
    truth = torch.tensor([[[1.0, 2, 0]]])
    centres = torch.tensor([[1.0, 3]])
    log_errors = np.log([1.1, 1.5])
    silog = np.mean(log_errors**2) - 0.85 * log_errors.mean() ** 2
    assert losses.compute_rmse(depth, truth) == pytest.approx(0.505**0.5)
    assert losses.compute_berhu_loss(depth, truth) == pytest.approx((0.1 + 2.6) / 2)
    assert losses.compute_silog_loss(depth, truth) == pytest.approx(silog)
    assert losses.compute_chamfer_loss(centres, truth) == pytest.approx(2)  # It samples every fourth pixel.
    assert losses.compute_paper_loss(depth, centres, truth) == pytest.approx((0.505**0.5 + 1.35 + 2) / 6 + silog / 2)


def test_training_fusion_matches_inference_fusion():
    prediction = network_io.make_heuristic_prediction(np.log(make_depth_ramp(size=(72, 48))))
    cells = np.array([[10.0, 10], [50, 40]])
    z = np.array([3.0, 2.0])
    fused = fusion.fuse_priors(prediction, cells, np.column_stack([cells, z, 0.01 * z]), fusion.Scale())
    priors = np.column_stack([(cells + 0.5) / (36, 24) - 1, z, [0.01, 0.01]])
    queries = torch.tensor([[[30.5 / 36 - 1, 20.5 / 24 - 1, 0]]])
    log_depth, _ = losses.fuse_priors(torch.tensor(prediction)[None], torch.tensor(priors).float()[None], queries)
    assert float(log_depth) == pytest.approx(prediction[0, 20, 30] + fused.correction[20, 30], abs=1e-3)


def test_chamfer_loss_is_bidirectional():
    truth = torch.tensor([1.0, 10]).repeat_interleave(4).reshape(1, 1, 8)
    # The centres are 1 and 2 from their nearest depths, and the depths 1 and 7 from their nearest centres.
    assert losses.compute_chamfer_loss(torch.tensor([[2.0, 3]]), truth) == pytest.approx((1 + 4) / 2 + (1 + 49) / 2)


def test_ignored_priors_do_not_reveal_the_scale():
    prediction = torch.tensor(network_io.make_heuristic_prediction(np.zeros((48, 72), np.float32)))[None]
    priors = torch.tensor([0, 0, np.e, IGNORED_SIGMA]).expand(1, MAX_PRIOR_COUNT, 4)
    log_depth, _ = losses.fuse_priors(prediction, priors, torch.zeros(1, 1, 3))
    assert abs(float(log_depth)) < 1e-4
