import numpy as np
import pytest

from underwater_depth_restore.depth.prior_scale import measure_prior_scale
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.scale.measurements import PriorSet
from underwater_depth_restore.tracking.visual_odometry import VisibleLandmarks

SIZE = (32, 24)
PREDICTION = network_io.make_heuristic_prediction(np.zeros(SIZE[::-1], np.float32))
PIXELS = np.random.default_rng(0).uniform(0, (31, 23), (48, 2))
FEATURES = np.column_stack([PIXELS, np.where(PIXELS[:, 0] < 16, 0.8, 1.2), np.full(48, 0.01)])
NONE = FEATURES[:0]


def test_only_triangulated_features_correct_the_networks_shape_at_a_range_return():
    priors = PriorSet("range", FEATURES[[PIXELS[:, 0].argmin()]] * (1, 1, 2, 1), 0)
    with_parallax, without = (
        measure_prior_scale(priors, PREDICTION, 0, VisibleLandmarks(FEATURES, triangulated, NONE, NONE), SIZE).scale
        for triangulated in (FEATURES, NONE)
    )
    assert with_parallax.log_scale == pytest.approx(np.log(2), abs=0.02) and with_parallax.sigma < 0.06
    assert without.sigma > np.sqrt(network_io.compute_shape_variance(PREDICTION).min())
