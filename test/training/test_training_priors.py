import numpy as np
import pytest
from scenes import make_depth_ramp
from toys import make_random, make_views, torch

from underwater_depth_restore.networks import network_io
from underwater_depth_restore.training import priors


@pytest.mark.parametrize("is_metric", [True, False])
def test_training_prior_maps_match_inference_prior_maps(is_metric):
    size = 72, 48
    rows = np.float32([[10, 10, 1], [50, 41, 2], [60, 5, 4], [20, 40, 7], [30, 20, 9]])
    points = torch.tensor(np.column_stack([(2 * rows[:, :2] + 1) / size - 1, rows[:, 2]])).float().expand(2, -1, -1)
    is_network_input = torch.tensor([[True] * 4 + [False], [False] * 5])
    maps = priors.make_prior_maps(points, is_network_input, size, is_metric).numpy()
    expected = network_io.make_prior_maps(rows[:4], size, size, is_metric)
    assert np.isclose(maps[0, 0], expected[0]).mean() > 0.98  # OpenCV's distance transform is approximate.
    np.testing.assert_allclose(maps[0, 1], expected[1], atol=0.03)
    assert not maps[1].any()


def test_varied_priors_lie_on_known_depth_within_their_sigma():
    views = make_views(make_depth_ramp(), count=64)
    views.depth[..., :80] = 0
    views.depth[0] = 0
    rows, is_network_input = priors.draw_varied_priors(make_random(64), views.rgb, views.depth)
    counts = is_network_input.sum(1)
    assert counts[0] == 0 and counts.max() == priors.MAX_PRIOR_COUNT and (counts[1:] < 5).any()
    x, y, z, sigma = rows[rows[..., 3] < priors.IGNORED_SIGMA].T
    normalised_errors = (z / views.depth[1, 0, ((y + 1) * 60).long(), -1]).log() / sigma
    assert (x > 0).all() and normalised_errors.std() == pytest.approx(1, abs=0.1)
