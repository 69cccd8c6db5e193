import numpy as np
import pytest

from underwater_depth_restore.depth.feature_priors import align_network, make_feature_priors
from underwater_depth_restore.networks import network_io

SIZE = (32, 24)
RAMP = np.tile(np.linspace(1.5, 0, 24, dtype=np.float32)[:, None], (1, 32))
PREDICTION = network_io.make_heuristic_prediction(RAMP)
PIXELS = np.random.default_rng(0).integers(SIZE, size=(200, 2))
NETWORK_LOG_DEPTHS = RAMP[PIXELS[:, 1], PIXELS[:, 0]]


def make_features(relief_factor, scale=2.0):
    depths = scale * np.exp(relief_factor * NETWORK_LOG_DEPTHS)
    return np.column_stack([PIXELS, depths, 0.02 * depths])


def test_alignment_ignores_an_object_that_the_network_missed():
    features = make_features(1)
    features[:10, 2] /= 20
    assert align_network(features, PREDICTION, SIZE)[0] == pytest.approx(np.log(2), abs=0.02)
    assert align_network(features[:3], PREDICTION, SIZE)[0] is None


@pytest.mark.parametrize(
    ("relief_factor", "relief_sigma", "is_calibrated", "expected_factor"),
    [(0.2, 0, True, 0.2), (0.2, 0.1, True, 0.6), (0.2, 0, False, 0.98), (0.8, 0, False, 0.8), (1.5, 0, False, 1.5)],
)
def test_relief_moves_to_the_networks_as_far_as_it_is_uncertain(
    relief_factor, relief_sigma, is_calibrated, expected_factor
):
    rows = make_feature_priors(make_features(relief_factor), PREDICTION, SIZE, relief_sigma, is_calibrated).rows
    assert np.polyfit(NETWORK_LOG_DEPTHS, np.log(rows[:, 2]), 1)[0] == pytest.approx(expected_factor, abs=0.02)
