import math

import numpy as np
import pytest

pytest.importorskip("open3d", reason="needs the map extra")
from underwater_depth_restore.geometry.camera import Camera, get_ray_grid
from underwater_depth_restore.geometry.transforms import from_euler_angles, make_transform
from underwater_depth_restore.mapping import scaling
from underwater_depth_restore.mapping.ray_casting import RayCaster
from underwater_depth_restore.mapping.scale_sources import KNOWN_LENGTH_SOURCE, LocalScale
from underwater_depth_restore.mapping.types import Keyframe
from underwater_depth_restore.scale.types import Scale


def make_chain(count):
    return np.column_stack([np.arange(count - 1), np.arange(1, count)]), np.ones(count - 1)


def make_measurements(source, factor, sigma=0.02, indices=(0, 5, 9)):
    return [LocalScale(source, index, Scale(math.log(factor), sigma)) for index in indices]


def test_last_keyframe_scales_all_earlier_ones_with_random_walk_sigma():
    log_scales, sigma = scaling.fit_log_scales(*make_chain(41), make_measurements(KNOWN_LENGTH_SOURCE, 3, 0.01, [40]))
    np.testing.assert_allclose(np.exp(log_scales), 3)
    assert sigma == pytest.approx(math.sqrt(0.01**2 + 20 * scaling.DRIFT_SIGMA**2))


def test_loop_reduces_sigma():
    edges, steps = make_chain(41)
    measurements = make_measurements(KNOWN_LENGTH_SOURCE, 3, 0.01, [40])
    closed_sigma = scaling.fit_log_scales(np.vstack([edges, [0, 40]]), np.append(steps, 1), measurements)[1]
    assert closed_sigma < 0.7 * scaling.fit_log_scales(edges, steps, measurements)[1]


def test_drift_is_followed_and_an_outlier_is_ignored():
    expected = np.linspace(0, 0.3, 100)
    measured = expected + np.random.default_rng(0).normal(0, 0.02, 100) + (np.arange(100) == 50)
    measurements = [LocalScale("odometry", index, Scale(value, 0.02)) for index, value in enumerate(measured)]
    log_scales, sigma = scaling.fit_log_scales(*make_chain(100), measurements)
    assert np.abs(log_scales - expected).max() < 0.03
    assert scaling.SENSOR_BIAS_SIGMA < sigma < 0.03


def test_majority_rejects_a_more_precise_source():
    measurements = make_measurements("dvl", 2) + make_measurements("pressure", 2.05)
    selected, sigma, notes = scaling.select_sources(measurements + make_measurements("odometry", 5, 0.01), np.ones(10))
    assert (selected, sigma) == (measurements, 0)
    assert notes == ["odometry gives 2.50 times the lengths that dvl gives, so it is rejected."]


def test_sigma_covers_a_tie():
    measurements = make_measurements("dvl", 2) + make_measurements("odometry", 3, 0.05)
    selected, sigma, notes = scaling.select_sources(measurements, np.ones(10))
    assert selected == measurements[:3] and 2 * sigma > 0.5 and "covers both" in notes[0]


def test_source_in_millimetres_gives_no_scale():
    selected, _, notes = scaling.select_sources(make_measurements("odometry", 2000), np.ones(10))
    assert not selected and "check its units" in notes[0]


def test_ray_outside_the_view_meets_the_seabed_that_an_earlier_keyframe_saw(tmp_path):
    camera = Camera.from_field_of_view(70, (160, 120))
    pose = make_transform(from_euler_angles(0, 0, np.radians(-130)), (0, 0, 1.5))  # Along y, 40 degrees down.
    depth_map = -1.5 / (get_ray_grid(camera) @ pose[2, :3])
    np.save(tmp_path / "depth.npy", np.stack([depth_map, 0.01 * depth_map]))
    keyframe = Keyframe("a", 0, 0.0, pose, camera, tmp_path / "unused.jpg", tmp_path / "depth.npy")
    directions = np.array([[0, 0, -3.0], [0, 0, 1.0]])
    log_factors, sigmas = RayCaster((keyframe,), np.array([2.0])).cast_rays(np.array([0, 2, 1.2]), directions)
    assert math.exp(log_factors[0]) == pytest.approx(0.4, rel=0.01) and 0.005 < sigmas[0] < 0.03
    assert np.isnan(log_factors[1])
