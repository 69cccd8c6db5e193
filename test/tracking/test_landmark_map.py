import numpy as np
import pytest

from underwater_depth_restore.geometry.transforms import from_mount
from underwater_depth_restore.tracking.landmark_map import LandmarkMap, Source
from underwater_depth_restore.tracking.particles import find_particles

POSE = from_mount((1, -2, 3, 0.1, 0.2, 0.3))
POINTS = np.array([[0.1, 0.2, 2], [-1, 0.5, 4]])


def test_rescaling_about_the_camera_scales_depths_and_keeps_their_priors():
    landmarks = LandmarkMap.from_points(POINTS, 0.1, Source.FEATURE, POSE, 0)
    landmarks.rescale(1.5, POSE[:3, 3])
    np.testing.assert_allclose(landmarks.get_depths(POSE), [3, 6])
    np.testing.assert_allclose(landmarks.linearise_depth_priors(landmarks.positions).vector, 0, atol=1e-12)


@pytest.mark.parametrize(("is_tracking", "expected_sigma"), [(True, 0.12), (False, 0.5)])
def test_untracked_landmarks_age_and_expire(is_tracking, expected_sigma):
    old, new = (LandmarkMap.from_points(POINTS, 0.1, Source.SENSOR, POSE, stamp) for stamp in (0, 9))
    aged = old.concatenate(new).age(11, 2, is_tracking)
    assert aged.stamps.tolist() == [9, 9] and aged.depth_sigmas == pytest.approx(expected_sigma)


@pytest.mark.parametrize("snow_count", [20, 200])
def test_snow_at_any_density_is_told_from_a_rope(snow_count):
    rng = np.random.default_rng(0)
    snow = np.column_stack([rng.uniform(0, 480, (snow_count, 2)), np.exp(rng.uniform(-1, 1.5, snow_count))])
    rope = np.column_stack([np.full(60, 200), np.linspace(0, 360, 60), np.linspace(2, 2.5, 60)])
    is_particle = find_particles(np.vstack([snow, rope]), np.ones(snow_count + 60, bool), 480)
    assert is_particle[:snow_count].mean() >= 0.9 and is_particle[snow_count:].mean() < 0.1


def test_rescaling_does_not_move_a_sensors_landmarks():
    landmarks = LandmarkMap.from_points(POINTS, 0.1, Source.SENSOR, POSE, 0)
    landmarks.rescale(1.5, POSE[:3, 3])
    np.testing.assert_allclose(landmarks.get_depths(POSE), [2, 4])


def test_points_on_one_particle_do_not_confirm_each_other():
    points = np.column_stack([100 + np.arange(6) / 2, np.full(6, 100), np.full(6, 2)])
    assert find_particles(points, np.ones(6, bool), 480).all()


def test_networks_prior_has_half_weight_at_two_sigmas():
    landmarks = LandmarkMap.from_points(np.array([[0, 0, 1.0]]), 0.1, Source.FEATURE, np.eye(4), 0)
    priors = landmarks.linearise_depth_priors(np.exp(0.7) * landmarks.positions)
    assert priors.matrix[0, 2, 2] * np.exp(0.7) ** 2 == pytest.approx(0.5 / 0.35**2)
