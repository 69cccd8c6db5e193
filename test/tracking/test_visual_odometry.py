from dataclasses import replace

import numpy as np
import pytest
from corridor import PINHOLE, TEXTURE, make_lateral_poses, render_view

from underwater_depth_restore.geometry.camera import compute_nearest_indices
from underwater_depth_restore.geometry.transforms import from_mount
from underwater_depth_restore.inputs.mask import SceneMask
from underwater_depth_restore.io.images import write_image
from underwater_depth_restore.scale.measurements import Measurements, OdometrySample
from underwater_depth_restore.scale.motion_sensors import MotionSensors
from underwater_depth_restore.tracking.edges import ThinStructureTracker
from underwater_depth_restore.tracking.flow import FlowEstimator
from underwater_depth_restore.tracking.keyframe_images import KeyframeImages
from underwater_depth_restore.tracking.visual_odometry import TrackingFrame, VisualOdometry


def sample_map(values, points):
    return values[compute_nearest_indices(points[:, :2], PINHOLE.size, PINHOLE.size)].astype(float)


def run_odometry(views, camera=PINHOLE, features="track", mask="", poses=None, is_calibrated=True, backgrounds=None):
    """The odometry, its last landmarks and each frame's drift. Its depth priors have a tenth too little relief."""
    odometry = VisualOdometry(features, np.eye(4))
    flow_estimator = FlowEstimator((72, 48))
    sensors = MotionSensors()
    structures = ThinStructureTracker()
    keyframes = KeyframeImages()
    drifts = []
    for index, (grey, z) in enumerate(views):
        stamp = index / 10
        if poses:
            sensors.add_measurements(stamp, Measurements(odometry_samples=[OdometrySample(stamp, poses[index])]))
        scene_mask = SceneMask(np.dstack([grey] * 3), False, mask)
        frame = TrackingFrame(grey, camera, is_calibrated, scene_mask, stamp, flow_estimator.estimate_flow(grey))
        drifts.append(odometry.track_features(frame, sensors))
        sensors.measure_scale(odometry.trajectory, odometry.is_keyframe, 0)
        prior = 3 * ((backgrounds[index] if backgrounds else z) / 3) ** 0.9
        odometry.update_features(prior, prior)
        if backgrounds and odometry.is_keyframe:
            keyframes.add_keyframe(odometry, camera)
            structures.update_map(odometry, keyframes, 1 / backgrounds[index])
    return odometry, odometry.project_landmarks(camera), drifts


def compute_shape_errors(landmarks, z):
    ratios = landmarks.triangulated[:, 2] / sample_map(z, landmarks.triangulated)
    return np.abs(ratios / np.median(ratios) - 1)


@pytest.mark.parametrize(
    ("camera", "features"),
    [
        (PINHOLE, "track"),
        (PINHOLE, "sift"),
        (replace(PINHOLE, distortion=(0.2, 0.05, 0, 0)), "track"),
        (replace(PINHOLE, distortion=(0.02, 0, 0, 0), model="equidistant"), "track"),
    ],
)
def test_shape_and_translation_are_measured(camera, features):
    poses = make_lateral_poses(14)
    views = [render_view(pose, camera) for pose in poses]
    odometry, landmarks, _ = run_odometry(views, camera, features)
    assert len(landmarks.triangulated) > 100 and np.median(compute_shape_errors(landmarks, views[-1][1])) < 0.015
    scale = np.median(sample_map(views[-1][1], landmarks.triangulated) / landmarks.triangulated[:, 2])
    first, last = odometry.trajectory.poses[[0, -1]]
    np.testing.assert_allclose(scale * (np.linalg.inv(first) @ last)[:3, 3], poses[-1][:3, 3], atol=0.025)


def test_thinned_window_keeps_a_long_baseline():
    window = run_odometry(map(render_view, make_lateral_poses(36)))[0].window
    assert len(window.poses) == 9 and window.stamps[0] < 0.5 and window.stamps[-1] - window.stamps[-2] < 0.25


def test_keyframes_of_a_hover_do_not_displace_the_baseline():
    """A flickering area makes a keyframe of every frame, as marine snow does."""
    poses = make_lateral_poses(10) + make_lateral_poses(10)[-1:] * 40
    views = [render_view(pose) for pose in poses]
    for index, (grey, _) in enumerate(views[10:]):
        grey[:, :110] = TEXTURE[25 * index : 25 * index + 240, 300 * (index % 4) : 300 * (index % 4) + 110]
    odometry, landmarks, _ = run_odometry(views)
    assert odometry.window.stamps[0] < 0.5 < 4 < odometry.window.stamps[-2] and len(landmarks.triangulated) > 80


@pytest.mark.parametrize("yaw_step", [0, 0.02])
def test_pure_rotation_triangulates_nothing_and_keeps_tracking(yaw_step):
    odometry, landmarks, _ = run_odometry([render_view(from_mount((0, 0, 0, 0, yaw_step * n, 0))) for n in range(12)])
    assert not len(landmarks.triangulated) and len(landmarks.features) > 100 and len(odometry.trajectory.stamps) == 12


@pytest.mark.parametrize("speed", [3, 0], ids=["fish", "overlay"])
def test_independently_moving_features_are_rejected(speed):
    views = [render_view(pose) for pose in make_lateral_poses(14)]
    for index, (grey, _) in enumerate(views):
        grey[30 + speed * index : 110 + speed * index, 100:200] = TEXTURE[:80, :100]
    assert np.mean(compute_shape_errors(run_odometry(views)[1], views[-1][1]) > 0.15) < 0.03


@pytest.mark.parametrize("gap", [np.full((240, 320), 90, np.uint8), TEXTURE[:240, :320]], ids=["blank", "cut"])
def test_tracking_restarts_after_a_gap_and_reports_the_broken_link(gap):
    views = [render_view(pose) for pose in make_lateral_poses(22)]
    views[8:11] = [(gap, views[8][1])] * 3
    odometry, landmarks, drifts = run_odometry(views)
    assert len(landmarks.triangulated) > 100 and len(odometry.trajectory.stamps) <= 11
    assert drifts[8].sigma == drifts[11].sigma == np.inf and max(drift.sigma for drift in drifts[4:8]) < 0.05


def test_consistent_odometry_gives_the_pose_in_blank_water():
    poses = make_lateral_poses(16)
    views = [render_view(pose) for pose in poses]
    views[8:11] = [(np.full((240, 320), 128, np.uint8), views[8][1])] * 3
    odometry = run_odometry(views, poses=poses)[0]
    assert len(odometry.trajectory.stamps) == 16
    np.testing.assert_allclose(odometry.pose[:3, 3], poses[-1][:3, 3], atol=0.08)


def test_zoom_is_not_taken_for_translation():
    cameras = [replace(PINHOLE, fx=PINHOLE.fx * 1.012**n, fy=PINHOLE.fy * 1.012**n) for n in range(20)]
    odometry, landmarks, _ = run_odometry([render_view(np.eye(4), camera) for camera in cameras], is_calibrated=False)
    assert len(landmarks.triangulated) < 20 and np.linalg.norm(odometry.pose[:3, 3]) < 0.1


@pytest.mark.parametrize("factor", [0.75, 1.3])
def test_focal_length_is_estimated_once_the_camera_rotates(factor):
    poses = [from_mount((0.04 * n, 0, 0, 0.1 * np.sin(n / 5), 0.25 * np.sin(n / 6), 0)) for n in range(60)]
    assumed = replace(PINHOLE, fx=factor * PINHOLE.fx, fy=factor * PINHOLE.fy)
    odometry = run_odometry(map(render_view, poses), assumed, is_calibrated=False)[0]
    assert odometry.intrinsics.get_camera(assumed).fx == pytest.approx(PINHOLE.fx, rel=0.06)


def test_uncertain_focal_length_inflates_the_trajectorys_sigma():
    views = [render_view(pose) for pose in make_lateral_poses(14)]
    calibrated, uncalibrated = (run_odometry(views, is_calibrated=flag)[0].trajectory for flag in (True, False))
    assert calibrated.length_sigma < 0.04 < 0.1 < uncalibrated.length_sigma


@pytest.mark.parametrize("rope", [(0.3, 1.2), None])
def test_rope_missing_from_the_depth_is_found_and_persists_in_a_hover(rope):
    poses = make_lateral_poses(14) + make_lateral_poses(14)[-1:] * 20
    views = [render_view(pose, rope=rope) for pose in poses]
    edges = run_odometry(views, backgrounds=[render_view(pose)[1] for pose in poses])[1].edges
    if rope is None:
        assert not len(edges)
    else:
        assert len(edges) > 25 and np.median(edges[:, 2]) == pytest.approx(1.2, rel=0.12)


def test_no_feature_is_tracked_under_or_beside_the_mask(tmp_path):
    mask = np.full((240, 320, 3), 255, np.uint8)
    mask[:, :160] = 0
    write_image(tmp_path / "mask.png", mask)
    landmarks = run_odometry(map(render_view, make_lateral_poses(8)), mask=str(tmp_path / "mask.png"))[1]
    assert len(landmarks.features) > 50 and landmarks.features[:, 0].min() > 166


def test_optical_flow_extends_the_trackers_range():
    views = [render_view(from_mount((0, 0, 0, 0, yaw, 0))) for yaw in (0, 0.07)]
    assert (run_odometry(views)[0].landmarks.stamps == 0).sum() > 150
