from dataclasses import replace

import numpy as np
import pytest

from underwater_depth_restore import (
    Camera,
    InputError,
    Surface,
    measure_area,
    measure_length,
    measure_plane_distance,
    measure_rugosity,
)
from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.io.result_directory import DepthGeometry

CAMERA = Camera(320, 240, 200, 200, 160, 120)
SQUARE = [(110, 70), (210, 70), (210, 170), (110, 170)]  # 1 m a side at a depth of 2 m.


def make_surface(depth=2.0, relative_sigma=0.0, scale_error=0.0, scale_source="priors", camera=CAMERA, calibrated=True):
    depth_map = np.broadcast_to(depth, (240, 320)).astype(np.float32)
    sigma = np.nan_to_num(depth_map, posinf=0) * np.hypot(relative_sigma, scale_error)
    return Surface.from_depth_map(depth_map, sigma, scale_source, DepthGeometry(camera, calibrated, scale_error))


@pytest.mark.parametrize("seed", range(5))
def test_tilted_plane_through_a_distorting_lens_has_its_true_lengths_and_area(seed):
    rng = np.random.default_rng(seed)
    camera = replace(CAMERA, distortion=(rng.uniform(-0.1, 0.2), 0, 0, 0))
    normal = np.r_[rng.uniform(-0.5, 0.5, 2), 1]
    axes = np.linalg.svd(normal[None])[2][1:]
    corners = np.array([0, 0, 2]) + np.array([(-0.4, -0.3), (0.4, -0.3), (0.4, 0.3), (-0.4, 0.3)]) @ axes
    pixels, _ = camera.project(corners)
    surface = make_surface(2 / (get_ray_grid(camera) @ normal), camera=camera)
    assert measure_length(surface, pixels[::2]).value == pytest.approx(1, 1e-3)
    assert measure_length(surface, pixels[:3]).value == pytest.approx(1.4, 1e-3)
    assert measure_area(surface, pixels).value == pytest.approx(0.48, 1e-3)
    assert measure_rugosity(surface, pixels).value == pytest.approx(1, 1e-3)
    assert measure_plane_distance(surface, pixels).value == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(("depth", "expected"), [(1.7, 0.3), (2.1, -0.1)])
def test_plane_distance_is_positive_towards_the_camera(depth, expected):
    depth_map = np.full((240, 320), 2.0)
    depth_map[100:140, 140:180] = depth
    assert measure_plane_distance(make_surface(depth_map), [*SQUARE, (160, 120)]).value == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("pixels", [[(120, 120), (200, 120)], [(120, 80), (200, 80), (200, 160), (120, 160)]])
def test_rugosity_of_a_45_degree_groove_needs_no_scale(pixels):
    surface = make_surface(2 / (1 + np.abs(get_ray_grid(CAMERA)[..., 0])), scale_source="guess")
    rugosity = measure_rugosity(surface, pixels)
    assert rugosity.value == pytest.approx(np.sqrt(2), 0.01) and rugosity.unit == "" and rugosity.scale_sigma == 0


def test_scale_error_is_common_to_all_points():
    surface = make_surface(scale_error=0.05)
    assert measure_length(surface, SQUARE[:2]) == (
        pytest.approx(1),
        pytest.approx(0.05, 0.03),
        "m",
        pytest.approx(0.05),
    )
    assert measure_length(surface, SQUARE).sigma == pytest.approx(0.15, 0.03)
    assert measure_area(surface, SQUARE) == (pytest.approx(1), pytest.approx(0.1, 0.03), "m2", pytest.approx(0.1))


def test_sigma_grows_with_shape_error_a_depth_edge_and_an_assumed_focal_length():
    depth_map = np.where(np.arange(320) > 210, 4.0, 2.0)
    assert measure_length(make_surface(), SQUARE[:2]).sigma == pytest.approx(0.01 * 0.5 * np.sqrt(2), 0.2)
    assert 0.03 < measure_length(make_surface(relative_sigma=0.05), SQUARE[:2]).sigma < 0.07
    assert measure_length(make_surface(depth_map), SQUARE[:2]).sigma > 0.3
    assert measure_length(make_surface(calibrated=False), SQUARE[:2]).sigma == pytest.approx(0.25, 0.2)


@pytest.mark.parametrize(
    ("measure", "surface_options", "pixels", "expected_message"),
    [
        (measure_length, {"scale_source": "guess"}, SQUARE, "scale is a guess"),
        (measure_area, {"scale_source": "guess"}, SQUARE, "scale is a guess"),
        (measure_plane_distance, {"scale_source": "none"}, SQUARE, "scale is a guess"),
        (measure_length, {"depth": np.inf}, SQUARE, r"pixel \(110, 70\) has no surface"),
        (measure_rugosity, {"depth": np.nan}, SQUARE, "0% of the region"),
        (measure_length, {}, [(1, 1), (400, 1)], "not in the 320x240 frame"),
        (measure_length, {}, [(1, 1), (np.nan, 1)], "not in the 320x240 frame"),
        (measure_length, {}, [(1, 1)], "needs 2 to 1000 pixels, not 1"),
        (measure_length, {}, [1, 2, 3, 4], "N x 2"),
        (measure_area, {}, [SQUARE[index] for index in (0, 1, 3, 2)], "sides cross"),
        (measure_plane_distance, {}, [(0, 0), (50, 50), (100, 101), (9, 90)], "collinear"),
        (measure_rugosity, {}, [(5, 5), (5, 5)], "too small"),
        (measure_rugosity, {}, [(5, 5), (50, 5), (90, 5)], "too small"),
    ],
)
def test_invalid_measurements_are_refused(measure, surface_options, pixels, expected_message):
    with pytest.raises(InputError, match=expected_message):
        measure(make_surface(**surface_options), pixels)
