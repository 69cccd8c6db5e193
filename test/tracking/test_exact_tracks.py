"""Visual odometry on the projections of known points, so that each test controls noise and outliers exactly."""

from dataclasses import replace

import numpy as np
import pytest
from corridor import PINHOLE, make_lateral_poses

from underwater_depth_restore.geometry.transforms import from_mount, transform_points
from underwater_depth_restore.inputs.mask import SceneMask
from underwater_depth_restore.scale.motion_sensors import MotionSensors
from underwater_depth_restore.tracking.flow import Flow
from underwater_depth_restore.tracking.landmark_map import Source
from underwater_depth_restore.tracking.motion_prior import MotionPrior, OdometryStep
from underwater_depth_restore.tracking.visual_odometry import TrackingFrame, VisualOdometry

GREY = np.full((240, 320), 128, np.uint8)
SCENE_MASK = SceneMask(np.dstack([GREY] * 3), False)
PIXELS = np.random.default_rng(0).uniform(50, (300, 220), (120, 2))
DEPTH_MAP = np.tile(np.linspace(4, 2, 240)[:, None], (1, 320))
POINTS = PINHOLE.rays(PIXELS) * DEPTH_MAP[PIXELS[:, 1].astype(int), :1]
CUT = Flow(np.dstack(np.meshgrid(np.arange(8), np.arange(6))).astype(np.float32), np.zeros((6, 8), np.float32))
NO_NETWORK = np.full((1, 1), np.nan)


class ExactTracker:
    """Implements `FlowTracker`'s interface on N x 2 pixels, whose rows are NaN where a point is not visible."""

    longer_side = 320

    def __init__(self):
        self.previous = self.current = None

    def set_image(self, grey):
        pass

    def track_features(self, pixels, expected):
        indices = {tuple(pixel): index for index, pixel in enumerate(self.previous)}
        tracked = self.current[[indices[tuple(pixel)] for pixel in pixels]]
        return np.nan_to_num(tracked), np.isfinite(tracked[:, 0])

    def detect_features(self, existing_pixels):
        return self.current[np.isfinite(self.current[:, 0]) & ~np.isin(self.current[:, 0], existing_pixels[:, 0])]


class Run:
    """A `VisualOdometry` at 10 Hz."""

    def __init__(self, is_calibrated=True):
        self.odometry = VisualOdometry("track", np.eye(4))
        self.odometry.tracker = ExactTracker()
        self.sensors = MotionSensors()
        self.is_calibrated = is_calibrated
        self.stamp = -0.1

    def add_frames(self, frames, flow=None, depth_map=DEPTH_MAP, network_depth_map=NO_NETWORK):
        """Returns the last frame's drift."""
        tracker = self.odometry.tracker
        for pixels in frames:
            tracker.previous, tracker.current = tracker.current, pixels
            self.stamp += 0.1
            frame = TrackingFrame(GREY, PINHOLE, self.is_calibrated, SCENE_MASK, self.stamp, flow)
            drift = self.odometry.track_features(frame, self.sensors)
            self.odometry.update_features(depth_map, network_depth_map)
        return drift

    def get_landmarks(self):
        return self.odometry.project_landmarks(PINHOLE)


def project_points(poses, noise_px=0.0, points=POINTS, camera=PINHOLE):
    """F x N x 2 pixels, which are NaN outside the image."""
    projections = [camera.project(transform_points(np.linalg.inv(pose), points)) for pose in poses]
    pixels = np.array([np.where(is_visible[:, None], pixels, np.nan) for pixels, is_visible in projections])
    return pixels + np.random.default_rng(1).normal(0, noise_px, pixels.shape)


def run_frames(frames, **arguments):
    run = Run()
    run.add_frames(frames, **arguments)
    return run


def test_pose_is_recovered_after_a_large_jump():
    jump = from_mount((0.6, 0.3, 0.8, 0.1, 0.1, 1.5))
    run = run_frames(project_points([np.eye(4), jump]))
    np.testing.assert_allclose(run.odometry.pose, jump, atol=0.03)


def test_cut_needs_many_inliers_and_discards_the_map():
    frames = project_points([np.eye(4)] * 2)
    frames[1, 15:] = np.nan
    run = run_frames(frames[:1])
    run.odometry.replace_landmarks(Source.SENSOR, POINTS[:5], 0.01)
    drift = run.add_frames(frames[1:], CUT)
    assert drift.sigma == np.inf and drift.view_change > 1 and not len(run.get_landmarks().sensed)


def test_hovering_camera_with_few_features_adds_new_ones():
    frames = project_points([np.eye(4)] * 13)
    frames[0, 20:] = np.nan
    assert len(run_frames(frames).get_landmarks().features) == len(POINTS)


def test_static_overlay_is_dropped_although_it_fits_as_distant_points():
    frames = project_points(make_lateral_poses(8, yaw_step=0))
    frames[:, :10] = frames[0, :10]
    depth_map = DEPTH_MAP.copy()
    depth_map[tuple(np.rint(frames[0, :10, ::-1]).astype(int).T)] = 300
    run = run_frames(frames, depth_map=depth_map)
    is_overlay = np.isin(run.odometry.landmarks.pixels[:, 0], frames[0, :10, 0])
    assert run.odometry.landmarks.keyframe_counts[is_overlay].max() < 3


@pytest.mark.parametrize(("error_px", "expected_count"), [(2, 120), (20, 115)])
def test_outlier_gives_no_depth_and_a_gross_one_is_dropped(error_px, expected_count):
    frames = project_points([np.eye(4)] * 2)
    frames[1, :5] += (0, error_px)
    run = run_frames(frames)
    assert (len(run.get_landmarks().features), len(run.odometry.landmarks)) == (115, expected_count)


@pytest.mark.parametrize(("is_current", "expected_range"), [(True, (0.5, 1)), (False, (0, 0.2))])
def test_only_current_odometry_outweighs_a_few_features(is_current, expected_range):
    run = run_frames(project_points([np.eye(4)], points=POINTS[:10]))
    run.sensors.get_motion = lambda *_: OdometryStep(from_mount((0.01, 0, 0, 0, 0, 0)), is_current)
    run.add_frames(project_points([np.eye(4)], points=POINTS[:10]))
    assert expected_range[0] < run.odometry.pose[0, 3] / 0.01 < expected_range[1]


def test_odometry_moves_the_pose_across_a_restart_and_the_drift_sigma_grows_without_features():
    frames = np.full((5, 1, 2), np.nan)
    run = run_frames(frames[:1])
    run.sensors.get_motion = lambda *_: OdometryStep(from_mount((0.01, 0, 0, 0, 0, 0)), True)
    run.odometry.reset_tracking()
    run.add_frames(frames)
    trajectory = run.odometry.trajectory
    trajectory.window_start = run.stamp
    assert run.odometry.pose[0, 3] == pytest.approx(0.05)
    assert trajectory.interpolate(trajectory.stamps[:1]).drift_sigma == pytest.approx(0.2)


def test_adjustment_corrects_earlier_poses_and_the_world_pose():
    poses = make_lateral_poses(12)
    points = POINTS[PIXELS[:, 0] > 110]
    run = run_frames(project_points(poses, points=points), depth_map=np.full((1, 1), 3.0))
    odometry = run.odometry
    keyframe_poses = odometry.trajectory.interpolate(odometry.window.stamps).poses
    np.testing.assert_allclose(keyframe_poses, odometry.window.poses, atol=1e-6)
    depths = run.get_landmarks().features[:, 2]
    scale = np.median(depths / transform_points(np.linalg.inv(poses[-1]), points)[:, 2])
    world_error = np.linalg.norm(odometry.get_world_pose(run.stamp)[:3, 3] / scale - poses[-1][:3, 3])
    assert world_error < 0.8 * np.linalg.norm(odometry.pose[:3, 3] / scale - poses[-1][:3, 3])


def test_networks_depth_changes_shape_without_parallax_but_not_scale():
    frames = project_points([np.eye(4)] * 24, points=POINTS[:60])
    run = run_frames(frames, depth_map=np.full((1, 1), 3.0), network_depth_map=2 * DEPTH_MAP)
    log_depths = np.log(run.get_landmarks().features[:, 2])
    assert np.std(log_depths - np.log(POINTS[:60, 2])) < 0.02 and log_depths.mean() == pytest.approx(
        np.log(3), abs=0.01
    )


def test_scale_rests_on_triangulated_features_and_not_on_new_ones():
    frames = project_points(make_lateral_poses(14))
    frames[:8, 40:] = np.nan
    run = run_frames(frames[:8])
    run.add_frames(frames[8:], depth_map=1.5 * DEPTH_MAP)
    assert run.odometry.pose[0, 3] == pytest.approx(0.52, rel=0.05)


def test_drift_grows_with_the_turnover_of_untriangulated_features():
    frames = project_points([np.eye(4)] * 2)
    frames[1, :12] = np.nan
    assert Run().add_frames(frames)[:2] == pytest.approx((-np.log(0.9), 0.25), abs=0.005)


def test_one_very_near_feature_does_not_set_the_scene_depth():
    run = run_frames(project_points([np.eye(4)]), depth_map=np.where(DEPTH_MAP < 2.25, 0.01, 3))
    assert run.odometry.scene_depth > 2


@pytest.mark.parametrize("noise_px", [0.1, 0.4])
def test_observation_noise_is_estimated_and_depth_sigmas_cover_the_errors(noise_px):
    poses = make_lateral_poses(14)
    run = run_frames(project_points(poses, noise_px))
    window = run.odometry.window
    assert 1.5 * noise_px < window.noise_px < 2.5 * noise_px
    landmarks = run.odometry.landmarks
    ray = run.odometry.pose[:3, 2]
    exact_pose_sigmas = np.sqrt(np.linalg.inv(landmarks.information) @ ray @ ray) / landmarks.get_depths(
        window.poses[-1]
    )
    assert np.median((landmarks.depth_sigmas**2 - 0.01**2) / exact_pose_sigmas**2) > 1.2


def test_keyframe_that_shares_no_features_is_dropped():
    frames = project_points([np.eye(4)] * 12)
    for index, pixels in enumerate(frames):
        pixels[(np.arange(120) - 10 * index) % 120 >= 40] = np.nan
    assert run_frames(frames).odometry.window.stamps[0] > 0.25


def test_bias_that_a_motion_prior_corrected_is_reported_once_when_it_stops():
    frames = project_points(make_lateral_poses(22))
    run = Run()
    run.sensors.get_priors = lambda stamps: [MotionPrior(np.outer(np.diff(stamps), (0, 0.06, 0)), True, 0.01)]
    run.add_frames(frames[:10])
    run.sensors = MotionSensors()
    assert np.count_nonzero([run.add_frames([pixels]).latent_variance for pixels in frames[10:]]) == 1


def test_calibrated_approach_is_not_taken_for_a_zoom():
    wall = PINHOLE.rays(PIXELS) * 3
    poses = [from_mount((0, 0, 0.08 * index, 0, 0, 0)) for index in range(2)]
    assert run_frames(project_points(poses, points=wall)).odometry.pose[2, 3] > 0.06


def test_zoom_discards_the_information_on_the_focal_length():
    poses = [from_mount((0.07 * index, 0, 0, 0.02 * index, 0.03 * index, 0)) for index in range(5)]
    run = Run(is_calibrated=False)
    initial_information = run.odometry.intrinsics.get_prior(False).matrix[0, 0]
    run.add_frames(project_points(poses))
    assert run.odometry.intrinsics.get_prior(False).matrix[0, 0] > initial_information
    run.add_frames(project_points(poses[-1:], camera=replace(PINHOLE, fx=1.04 * PINHOLE.fx, fy=1.04 * PINHOLE.fy)))
    assert run.odometry.intrinsics.get_prior(False).matrix[0, 0] == initial_information


def test_pose_between_frames_is_extrapolated_at_constant_velocity():
    frames = project_points([from_mount((0.04 * index, 0, 0, 0, 0, 0)) for index in range(3)])
    run = run_frames(frames)
    assert run.odometry.get_world_pose(0.25)[0, 3] == pytest.approx(0.1, abs=0.005)


def test_constant_velocity_is_the_prior_for_a_frame_with_few_features():
    frames = project_points([from_mount((0.05 * index, 0, 0, 0, 0, 0)) for index in range(4)])
    frames[3, 9:] = np.nan
    assert run_frames(frames).odometry.pose[0, 3] == pytest.approx(0.15, abs=0.001)


def test_length_sigma_covers_an_error_that_all_features_share():
    """As from a rolling shutter, the image shears in proportion to the camera's displacement."""
    poses = make_lateral_poses(14)
    frames = project_points(poses, 0.2, POINTS[PIXELS[:, 0] > 110])
    frames[..., 0] += 0.002 * np.arange(14)[:, None] * (frames[..., 1] - 120)
    odometry = run_frames(frames).odometry
    assert abs(np.log(odometry.pose[0, 3] / 0.52)) < 2 * odometry.trajectory.length_sigma
