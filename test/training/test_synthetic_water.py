import numpy as np
import pytest
from scenes import make_depth_ramp
from toys import make_random, make_views, torch

from underwater_depth_restore.training.synthetic_water import WaterBatch, submerge_views
from underwater_depth_restore.training.views import OPEN_WATER_M
from underwater_depth_restore.water.model import Water


@pytest.mark.parametrize("lamp", [0.0, 1.0])
def test_image_formation_matches_the_water_model(lamp):
    colours = np.float32([[0.4, 0.1, 0.15], [0.3, 0.2, 0.25], [0.05, 0.3, 0.4], [0.5, 1, 0.9]])
    water = Water(*colours, lamp=lamp)
    waters = WaterBatch(*torch.tensor(colours)[..., None], torch.tensor(lamp), torch.tensor(1.0))
    ranges = np.float32([1, 2, 5, 12])
    direct = waters.compute_direct(torch.tensor(ranges)).numpy()
    # The two normalise a lamp's brightness differently.
    np.testing.assert_allclose(
        direct / direct[:, :1], water.compute_direct_signal(ranges) / water.compute_direct_signal(ranges[:1]), rtol=1e-4
    )
    np.testing.assert_allclose(
        waters.compute_backscatter(torch.tensor(ranges)), water.compute_backscatter(ranges), rtol=1e-4
    )


def test_submerge_views_relabels_only_far_surfaces_and_preserves_open_water():
    views = make_views(make_depth_ramp(), count=64)
    views.depth[..., :10, :] = OPEN_WATER_M
    views.depth[..., 10:20, :] = 25
    radiance, depth = submerge_views(make_random(64), views._replace(rgb=views.rgb + 0.5))
    assert radiance.isfinite().all() and (radiance >= 0).all()
    assert (depth[..., :10, :] == OPEN_WATER_M).all()
    assert 0.2 < (depth[..., 10:20, :] == OPEN_WATER_M).float().mean() < 0.95
    assert torch.equal(depth[..., 60:, :], views.depth[..., 60:, :])
