import numpy as np
import pytest

from underwater_depth_restore import Camera
from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.scale.ground import Ground, measure_ground_scale

PINHOLE = Camera.from_field_of_view(70, (320, 240))
RAYS = get_ray_grid(PINHOLE.resize((72, 48)))
NO_OPEN_WATER = np.full((48, 72), -9.0)


def test_ground_plane_gives_scale_and_roughness_inflates_sigma():
    up = np.array([0, -np.cos(0.5), -np.sin(0.5)])
    flat = -np.log((-RAYS @ up).clip(0.02))
    ground = Ground(-1.7 * up[None], up)
    assert measure_ground_scale(flat, NO_OPEN_WATER, PINHOLE, ground) == pytest.approx((np.log(1.7), 0.08), abs=0.01)
    assert measure_ground_scale(flat + (np.arange(72) // 12 % 2), NO_OPEN_WATER, PINHOLE, ground).sigma > 0.25
    assert (
        measure_ground_scale(flat, NO_OPEN_WATER, PINHOLE, Ground(np.array([[0, 0, -2.0]]), np.array([0, 0, 1.0])))
        is None
    )


@pytest.mark.parametrize("slope", [0.12, -0.12])
def test_sloping_seabed_is_extrapolated_to_an_oblique_range_return(slope):
    up = np.array([0, -np.cos(0.9), -np.sin(0.9)])
    right = np.array([1.0, 0, 0])
    log_depth = -np.log(RAYS @ (-up - slope * right))  # 1 m below the camera.
    range_return = 2 * right - (2 + slope * 2) * up  # On the same seabed, at twice the scale.
    log_scale = measure_ground_scale(log_depth, NO_OPEN_WATER, PINHOLE, Ground(range_return[None], up)).log_scale
    assert abs(log_scale - np.log(2)) < 0.7 * abs(np.log(1 + slope))  # The level-seabed prior biases the slope.


def measure_scale_error(log_depth_error, beam_x=0):
    """The error of the log scale, over a seabed 1 m below whose h x w log depth has this error."""
    up = np.array([0, -np.cos(0.9), -np.sin(0.9)])
    ground = Ground(np.array([[beam_x, 0, 0]]) - up, up)
    return measure_ground_scale(log_depth_error - np.log(-RAYS @ up), NO_OPEN_WATER, PINHOLE, ground).log_scale


def test_range_return_is_taken_to_be_at_the_median_visible_height():
    assert measure_scale_error(-0.1 * (np.arange(72) // 2 % 5)) == pytest.approx(0.2, abs=0.03)


def test_boulder_and_distant_seabed_do_not_tilt_the_plane():
    assert abs(measure_scale_error(-0.2 * (np.arange(72) > 55), beam_x=2)) < 0.06
    assert abs(measure_scale_error(0.4 * (np.arange(48) < 16)[:, None])) < 0.01
