import numpy as np
import pytest
from scenes import CAMERA, make_depth_ramp
from toys import make_random, make_views, torch

from underwater_depth_restore.networks import network_io
from underwater_depth_restore.training import augment
from underwater_depth_restore.training.views import OPEN_WATER_M, find_object


def make_depth_with_object():
    depth = np.full((120, 160), 6, np.float32)
    depth[30:90, 40:120] = 2
    return depth


def test_find_object_requires_depth_discontinuity():
    depth = make_depth_with_object()
    masks = [find_object(np.random.default_rng(seed), depth) for seed in range(20)]
    assert any(mask.any() for mask in masks)
    assert all(np.array_equal(mask, depth == 2) for mask in masks if mask.any())
    assert not any(find_object(np.random.default_rng(seed), make_depth_ramp()).any() for seed in range(5))


def test_crop_and_mirror_preserve_alignment_of_rgb_depth_and_rays():
    rays = torch.tensor(network_io.compute_ray_map(CAMERA, CAMERA.size))
    stored_views = make_views(3 + rays[1], count=16)
    stored_views = stored_views._replace(rgb=(200 * rays[0].abs()).expand_as(stored_views.rgb))
    views = augment.crop_views(make_random(16), stored_views, (80, 60), 0.6, 0.5)
    torch.testing.assert_close(views.depth[:, 0], 3 + views.rays[:, 1], atol=0.01, rtol=0)
    torch.testing.assert_close(255 * views.rgb[:, 0], 200 * views.rays[:, 0].abs(), atol=1, rtol=0)
    assert (views.rays[:, 0].diff(dim=2) > 0).all()
    assert views.rays[:, 0, 0, 0].std() > 0.02


def test_pasted_objects_occlude_background_and_preserve_colour():
    views = make_views(make_depth_ramp(), count=9)
    depth = torch.tensor(make_depth_with_object())
    views.rgb[0] = 1
    views.depth[0] = depth
    views.object_mask[0] = depth == 2
    pasted = augment.paste_objects(make_random(9), views, 1, match_colour=False)
    is_changed = pasted.depth < views.depth
    assert (pasted.depth <= views.depth).all() and is_changed.any((1, 2, 3)).all()
    assert pasted.rgb[:, :1][is_changed].min() > 0.5


@pytest.mark.parametrize("has_object", [True, False])
def test_isolate_objects_replaces_background_with_open_water(has_object):
    views = make_views(make_depth_with_object())
    views = views._replace(object_mask=(views.depth == 2) & has_object)
    depth = augment.isolate_objects(make_random(1), views, 1).depth
    assert depth.unique().tolist() == [2, OPEN_WATER_M if has_object else 6]
