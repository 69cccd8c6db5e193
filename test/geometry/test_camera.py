import numpy as np
import pytest

from underwater_depth_restore import Camera, InputError
from underwater_depth_restore.geometry.camera import get_ray_lengths

DISTORTIONS = [
    ((), "plumb_bob"),
    ((-0.13, 0.09, -0.004, 0.001, 0.0), "plumb_bob"),
    ((0.1, 0.02, 0.001, 0.002, 0.0, 0.2, 0.01, 0.0), "rational_polynomial"),
    ((0.03, -0.01, 0.002, 0.0), "equidistant"),
]


@pytest.mark.parametrize(("distortion", "model"), DISTORTIONS)
def test_rays_project_back_to_their_pixels(distortion, model):
    camera = Camera(640, 480, 500, 510, 330, 235, distortion, model)
    pixels = np.random.default_rng(0).uniform(0, (639, 479), (100, 2))
    projected, visible_mask = camera.project(3 * camera.rays(pixels))
    assert visible_mask.all()
    np.testing.assert_allclose(projected, pixels, atol=0.05)
    flipped = camera.flip_horizontally().rays(pixels * (-1, 1) + (639, 0))
    np.testing.assert_allclose(flipped * (-1, 1, 1), camera.rays(pixels), atol=1e-6)


def test_points_behind_camera_or_outside_field_of_view_are_not_visible():
    camera = Camera(640, 480, 500, 500, 320, 240, (-0.1, 0, 0, 0))
    assert not camera.project(np.array([[0, 0, -1.0], [3.1, 0, 1]]))[1].any()


def test_pinhole_intrinsics_and_ray_lengths_match_analytic_values():
    camera = Camera.from_field_of_view(90, (200, 100))
    assert (camera.fx, camera.cx) == pytest.approx((100, 99.5))
    assert camera.resize((100, 50)).cx == pytest.approx(49.5)
    assert get_ray_lengths(camera)[50, 0] == pytest.approx(2**0.5, abs=0.01)


@pytest.mark.parametrize("k", [np.zeros((3, 3)), np.eye(4), np.full((3, 3), np.nan)])
def test_invalid_camera_matrix_is_rejected(k):
    with pytest.raises(InputError):
        Camera.from_matrix(k, (64, 48))
