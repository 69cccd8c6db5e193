import numpy as np
from scenes import CAMERA, make_depth_ramp

from underwater_depth_restore.obstacles.cloud import make_point_cloud
from underwater_depth_restore.settings import CloudSettings


def test_cloud_excludes_open_water_flying_pixels_and_high_sigma_but_not_a_rope():
    z = np.full((120, 160), 4, np.float32)
    z[:, :50] = 2
    z[:, 50] = 3
    z[:, 100] = 1
    z[:10] = np.inf
    sigma = 0.05 * z
    sigma[100:] = z[100:]
    points, colours = make_point_cloud(np.full((120, 160, 3), 9, np.uint8), z, sigma, CAMERA, CloudSettings())
    assert set(points[:, 2]) == {1, 2, 4}
    assert len(points) == len(colours) == 90 * 159


def test_each_point_projects_back_to_its_pixel_and_has_its_colour():
    rgb = np.dstack([*np.meshgrid(np.arange(160), np.arange(120)), np.zeros((120, 160))]).astype(np.uint8)
    points, colours = make_point_cloud(rgb, make_depth_ramp(), 0 * make_depth_ramp(), CAMERA, CloudSettings())
    np.testing.assert_allclose(CAMERA.project(points)[0], colours[:, :2], atol=1e-3)
    assert len(points) == 160 * 120
