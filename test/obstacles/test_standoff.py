import itertools
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from scenes import CAMERA, SIZE, make_bag_message, make_plane_depth, make_test_header, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth.camera_pose import CameraPose
from underwater_depth_restore.depth.estimator import DepthEstimate
from underwater_depth_restore.depth.free_space import FreeSpaceEvidence
from underwater_depth_restore.geometry.transforms import from_quaternion, make_transform
from underwater_depth_restore.messages.obstacles import decode_standoff, encode_standoff
from underwater_depth_restore.messages.outputs import STANDOFF_TOPIC, STANDOFF_TOPICS
from underwater_depth_restore.obstacles import standoff as standoff_module
from underwater_depth_restore.obstacles.centre_range import measure_centre_range
from underwater_depth_restore.obstacles.plane_fitting import Plane
from underwater_depth_restore.obstacles.standoff import Standoff, StandoffTracker

SEABED = make_plane_depth([0, 1.0, 0])


def make_point(distance, yaw_deg, pitch_deg=0):
    yaw, pitch = np.radians([yaw_deg, pitch_deg])
    return distance * np.array([np.sin(yaw) * np.cos(pitch), -np.sin(pitch), np.cos(yaw) * np.cos(pitch)])


def compute_angle_deg(first, second):
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), np.dot(first, second)))


def make_net_estimate(point, rng, pose=None, scale_error=0.0):
    """The depth map shows only the seabed. Tracked points are on the net, on the seabed behind it and on particles."""
    pixels = rng.integers(0, SIZE, (200, 2))
    z = np.minimum(make_plane_depth(point), SEABED)[pixels[:, 1], pixels[:, 0]]
    seabed_z = SEABED[pixels[:, 1], pixels[:, 0]]
    z = np.where((rng.random(200) < 0.6) & (seabed_z < 6), seabed_z, z) * rng.normal(1, 0.02, 200)
    z[:25] = rng.uniform(0.5, 3, 25)
    evidence = FreeSpaceEvidence(tracked=np.column_stack([pixels, z, 0.02 * z]))
    camera_pose = None if pose is None else CameraPose(pose)
    return DepthEstimate(SEABED, 0.1 * SEABED, CAMERA, "priors", 0, scale_error, {}, evidence, pose=camera_pose)


def process_depth(depth, **arguments):
    return Pipeline().process(make_underwater_image(), camera=CAMERA, depth=depth, **arguments)


@pytest.mark.parametrize(("yaw_deg", "pitch_deg"), [(0, 0), (40, 10), (-25, -20)])
def test_wall_on_a_seabed_gives_its_distance_and_angles(yaw_deg, pitch_deg):
    point = make_point(1.8, yaw_deg, pitch_deg)
    standoff = process_depth(np.minimum(make_plane_depth(point), SEABED)).standoff
    assert standoff.distance == pytest.approx(1.8, rel=0.01)
    assert np.degrees([standoff.yaw, standoff.pitch]) == pytest.approx([yaw_deg, pitch_deg], abs=1)


def test_scenes_without_a_surface_ahead_give_none():
    wall = make_plane_depth([0, 0, 2.0])
    pile = SEABED.copy()
    pile[:, 70:90] = 1.5
    clutter = np.random.default_rng(0).uniform(1, 5, wall.shape)
    for depth in (SEABED, pile, clutter, wall * np.inf, wall * np.nan, make_plane_depth([1.0, 0, 0.1])):
        assert process_depth(depth).standoff is None
    assert process_depth(wall).standoff is not None
    assert process_depth(wall, gravity=[0, 0, 1]).standoff is None  # The camera looks down at the seabed.
    assert process_depth(wall, sigma=0.4 * wall).standoff is None


def test_net_is_measured_from_tracked_points_while_the_camera_approaches_and_rotates():
    rng = np.random.default_rng(0)
    tracker = StandoffTracker()
    for index in range(30):
        pose = make_transform(cv2.Rodrigues(np.array([0, 0.02 * index, 0]))[0], (0, 0, 0.04 * index))
        normal = make_point(1, 20)
        point = pose[:3, :3].T @ normal * (2 - normal @ pose[:3, 3])
        is_outlier = index in (12, 20)
        estimate = make_net_estimate(make_point(0.7, -30) if is_outlier else point, rng, pose)
        standoff = tracker.add_frame(estimate, index / 10, None, True).standoff
        assert standoff.distance == pytest.approx(np.linalg.norm(point), rel=0.02)
        assert compute_angle_deg(standoff.point, point) < 2
    centre_range = measure_centre_range(estimate.depth_map, estimate.sigma, CAMERA, standoff)
    assert centre_range.distance == pytest.approx(point @ point / point[2], rel=0.02)


def test_standoff_ends_with_the_surface_a_blind_frame_or_a_stamp_discontinuity():
    net = make_net_estimate(make_point(1.5, 0), np.random.default_rng(0))
    seabed = net._replace(evidence=FreeSpaceEvidence())
    blind = seabed._replace(depth_map=SEABED * np.nan)

    def run_tracker(estimates, stamps):
        tracker = StandoffTracker()
        for index in range(8):
            tracker.add_frame(net, 5 + index / 10, None, True)
        windows = [tracker.add_frame(*frame, None, True) for frame in zip(estimates, stamps, strict=True)]
        return [window.standoff is not None for window in windows]

    assert run_tracker([seabed] * 4, [5.8, 5.9, 6.0, 6.1]) == [True, True, True, False]
    for estimate, stamp in ((blind, 5.8), (seabed, 1.0), (seabed, 9.0), (seabed, None)):
        assert run_tracker([estimate], [stamp]) == [False]


def test_planes_are_fitted_only_on_request_and_request_order_has_no_effect(monkeypatch):
    fit_spy = Mock(wraps=standoff_module.fit_plane_ahead)
    monkeypatch.setattr(standoff_module, "fit_plane_ahead", fit_spy)
    rng = np.random.default_rng(1)
    estimates = [make_net_estimate(make_point(1.5, 10), rng) for _ in range(40)]
    lazy_tracker = StandoffTracker()
    windows = [lazy_tracker.add_frame(estimate, index / 30, None, True) for index, estimate in enumerate(estimates)]
    fit_spy.assert_not_called()
    lazy = windows[-1].standoff
    assert fit_spy.call_count <= 9
    tracker = StandoffTracker()
    eager = [tracker.add_frame(estimate, index / 30, None, True).standoff for index, estimate in enumerate(estimates)]
    np.testing.assert_array_equal(lazy.point, eager[-1].point)


def test_sigma_includes_scale_error_and_focal_length_error():
    def measure_standoff(scale_error, is_calibrated):
        estimate = make_net_estimate(make_point(1.5, 30), np.random.default_rng(2), scale_error=scale_error)
        return StandoffTracker().add_frame(estimate, None, None, is_calibrated).standoff

    exact = measure_standoff(0.0, True)
    uncertain = measure_standoff(0.2, True)
    assert uncertain.distance_sigma == pytest.approx(np.hypot(exact.distance_sigma, 0.2 * exact.distance))
    assert uncertain.angle_sigma == pytest.approx(exact.angle_sigma)
    assert measure_standoff(0.0, False).angle_sigma > 2 * exact.angle_sigma


def test_covariance_matches_monte_carlo_samples():
    rng = np.random.default_rng(3)
    factor = rng.normal(0, 0.01, (3, 3))
    plane = Plane(make_point(0.5, 30, -10), factor @ factor.T)
    standoff = Standoff.from_plane(plane, 0.03)
    samples = rng.multivariate_normal(plane.coefficients, plane.covariance, 20000) * rng.normal(1, 0.03, (20000, 1))
    distances = 1 / np.linalg.norm(samples, axis=1, keepdims=True)
    errors = np.hstack([samples * distances**2, np.cross(standoff.normal, -samples * distances)])
    sigmas = np.sqrt(np.diag(standoff.covariance))
    assert np.abs((np.cov(errors.T) - standoff.covariance) / np.outer(sigmas, sigmas)).max() < 0.05


def test_message_has_x_along_the_normal_and_round_trips():
    standoff = Standoff.from_plane(Plane(make_point(0.5, 30, -10), 1e-4 * np.eye(3)), 0.05)
    message = make_bag_message(STANDOFF_TOPICS[STANDOFF_TOPIC], encode_standoff(make_test_header(1), standoff))
    rotation = from_quaternion(np.array([getattr(message.pose.pose.orientation, axis) for axis in "xyzw"]))
    np.testing.assert_allclose(rotation[:, 0], -make_point(1, 30, -10), atol=1e-6)
    assert rotation[1, 2] < -0.9  # z is towards the top of the image.
    for decoded, expected in zip(decode_standoff(message), standoff, strict=True):
        np.testing.assert_array_equal(decoded, expected)
    message.pose.pose.position.z = 0.0
    assert decode_standoff(message) is None


def test_simulated_wall_is_within_5_percent_and_5_degrees():
    pytest.importorskip("embreex", reason="the simulator needs the sim extra")
    from underwater_depth_restore.simulation.approach import Approach

    approach = Approach("wall", "II", seed=900003, target_yaw=np.radians(25))
    pipeline = Pipeline()
    for stamp, pose, rgb in itertools.islice(approach.generate_frames(80), 16):
        result = pipeline.process(rgb, camera=approach.camera, pose=pose, gravity=-pose[2, :3], stamp=stamp)
    expected = approach.compute_nearest_point(pose)
    assert result.standoff.distance == pytest.approx(np.linalg.norm(expected), rel=0.05)
    assert compute_angle_deg(result.standoff.point, expected) < 5


def test_real_net_has_a_steady_normal(data_directory):
    pipeline = Pipeline()
    paths = sorted(data_directory.glob("look/net/*.jpg"))[:24]
    results = [pipeline.process(cv2.imread(str(path))[..., ::-1], stamp=index / 10) for index, path in enumerate(paths)]
    normals = [result.standoff.normal for result in results[8:]]
    assert max(itertools.starmap(compute_angle_deg, itertools.pairwise(normals))) < 8
