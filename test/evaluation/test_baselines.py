import numpy as np
from scenes import make_underwater_image

from underwater_depth_restore.evaluation import baselines


def test_nearest_prior_assigns_each_pixel_the_nearest_depth():
    assert baselines.interpolate_nearest_prior(np.array([[0, 0, 1.0], [3, 0, 2]]), (4, 1)).tolist() == [[1, 1, 2, 2]]


def test_baseline_restorers_increase_contrast():
    for restorer in baselines.RESTORERS.values():
        assert (
            restorer(make_underwater_image())[:40].std(axis=(0, 1)).mean()
            > make_underwater_image()[:40].std(axis=(0, 1)).mean()
        )
