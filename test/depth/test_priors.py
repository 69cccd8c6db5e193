import numpy as np

from underwater_depth_restore.depth.priors import subsample_priors


def test_subsampling_retains_isolated_priors():
    cluster = np.random.default_rng(0).uniform((0, 0, 1, 0.1), (60, 60, 2, 0.1), (5000, 4))
    selected = subsample_priors(np.vstack([cluster, [600, 400, 7, 0.1]]), (640, 480), 300)
    assert len(selected) == 300
    assert 7 in selected[:, 2]
