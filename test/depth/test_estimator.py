"""The estimator on simulated dives and real frames, with the shipped network."""

import json
import re
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from underwater_depth_restore import InputError, Pipeline
from underwater_depth_restore.batch.processing import process_frame
from underwater_depth_restore.geometry.calibration_file import read_calibration
from underwater_depth_restore.geometry.transforms import compute_rotation_angle, make_transform
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.io.images import read_depth, read_image
from underwater_depth_restore.io.readers.playback import PLAYBACK_TOPICS
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.recording import SourceSettings
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.sensors.table import SENSORS
from underwater_depth_restore.simulation.dive_settings import DiveSettings

DEPTH_ONLY = {"strength": 0, "lock_exposure": True}  # These settings skip nearly all of restoration.


def read_frames(bag, sensors):
    disabled = {f"{sensor.name}_topic": "none" for sensor in SENSORS if sensor.name not in sensors}
    return open_recording(bag, SourceSettings(**disabled), scoring=True).read_frames()


def score_result(result, truth):
    """AbsRel, the median ratio to the truth, and the fraction within two sigma, to 10 m."""
    is_near = truth < 10
    ratios = result.depth[is_near].clip(max=20) / truth[is_near]
    errors = np.abs(ratios - 1)
    return np.nanmean(errors), np.nanmedian(ratios), np.mean(errors <= 2 * result.sigma[is_near] / truth[is_near])


def run_bag(bag, sensors, dropout=()):
    """Each frame's `score_result` and scale source, as four arrays."""
    pipeline = Pipeline(**DEPTH_ONLY)
    rows = []
    for index, frame in enumerate(read_frames(bag, sensors)):
        measurements = None if index in dropout else frame.measurements
        result = pipeline.process(frame.rgb, camera=frame.camera, stamp=frame.stamp, measurements=measurements)
        rows.append((*score_result(result, frame.truth), result.scale_source))
    return list(map(np.array, zip(*rows, strict=True)))


@pytest.fixture(scope="module")
def rising_dive():
    """A dive that rises by 0.7 m. Its images are rendered once, for all tests."""
    pytest.importorskip("embreex", reason="the simulator needs the sim extra")
    from underwater_depth_restore.simulation.dive import Dive

    dive = Dive(DiveSettings(seed=900002, scene="sand", seconds=3, rate=10, width=320, height=240, heave=0.8))
    dive.render_frame = cache(dive.render_frame)
    return dive


def get_pose(dive, index):
    """Frames are at 10 Hz, and play backwards after the thirtieth."""
    return dive.compute_body_pose(min(index, 60 - index) / 10) @ dive.body_from_camera


def process_dive_frame(pipeline, dive, index, **arguments):
    """The result, and its `score_result`."""
    frame = dive.render_frame(min(index, 60 - index) / 10)
    result = pipeline.process(**{"rgb": frame.rgb, "camera": dive.camera, "stamp": index / 10, **arguments})
    return result, None if result.blind else score_result(result, frame.depth)


@pytest.mark.parametrize(("sensor", "max_abs_rel"), [("odometry", 0.06), ("points", 0.05)])
def test_dive_is_metric(simulated_dive, sensor, max_abs_rel):
    assert run_bag(simulated_dive, [sensor])[0][5:].mean() < max_abs_rel


def test_scale_persists_through_a_sensor_dropout(simulated_dive):
    _, ratios, _, sources = run_bag(simulated_dive, ["points"], dropout=range(12, 42))
    assert np.abs(ratios[12:42] - 1).max() < 0.05
    assert sources[[11, 12, 41, 42]].tolist() == ["priors", "carried", "carried", "priors"]


@pytest.mark.parametrize("sensor", ["odometry", "pressure"])
def test_stopped_motion_sensor_is_not_called_priors(rising_dive, sensor):
    pipeline = Pipeline(**DEPTH_ONLY)
    sources = []
    for index in range(40):
        pose = get_pose(rising_dive, index)
        readings = {"pose": pose} if sensor == "odometry" else {"submersion": 10 - pose[2, 3]}
        readings = readings if index < 23 else {}
        sources.append(
            process_dive_frame(pipeline, rising_dive, index, gravity=-pose[2, :3], **readings)[0].scale_source
        )
    assert sources[22:30] == ["priors"] * 8
    assert sources[38:] == ["carried"] * 2


@pytest.mark.parametrize("log_scale", [-1, 1])
def test_drift_of_the_networks_scale_does_not_move_metric_depth(simulated_dive, monkeypatch, log_scale):
    pipeline = Pipeline(**DEPTH_ONLY)
    runner = pipeline._estimator._runner
    run_inference = runner.run_inference
    ratios = []

    def run_with_drift(inputs):
        output = run_inference(inputs)
        output[0, network_io.LOG_DEPTH] += log_scale * np.clip((len(ratios) - 10) / 20, 0, 1)
        return output

    monkeypatch.setattr(runner, "run_inference", run_with_drift)
    for frame in read_frames(simulated_dive, ["odometry"]):
        ratios.append(score_result(process_frame(pipeline, frame), frame.truth)[1])
    assert ratios[10:] == pytest.approx([1] * 35, abs=0.08)


@pytest.mark.parametrize(("gap_s", "expected_source"), [(1.2, "carried"), (20, "guess")])
def test_sigma_covers_the_scale_after_black_frames(rising_dive, gap_s, expected_source):
    pipeline = Pipeline(**DEPTH_ONLY)
    for index in range(12):
        process_dive_frame(pipeline, rising_dive, index, pose=get_pose(rising_dive, index))
    black = np.zeros((240, 320, 3), np.uint8)
    assert process_dive_frame(pipeline, rising_dive, 12, rgb=black)[0].pose is None
    result, (_, _, coverage) = process_dive_frame(pipeline, rising_dive, 30, stamp=1.2 + gap_s)
    assert result.scale_source == expected_source and coverage > 0.85


def test_stamp_one_millisecond_out_of_order_keeps_the_scale(rising_dive):
    pipeline = Pipeline(**DEPTH_ONLY)
    for index in range(18):
        stamp = 1.399 if index == 15 else index / 10
        result, scores = process_dive_frame(
            pipeline, rising_dive, index, stamp=stamp, pose=get_pose(rising_dive, index)
        )
        assert index < 10 or (result.scale_source == "priors" and scores[0] < 0.08)


def test_pose_is_metric_level_and_within_its_covariance(rising_dive):
    pipeline = Pipeline(**DEPTH_ONLY)
    results = []
    for index in range(30):
        pose = get_pose(rising_dive, index)
        results.append(process_dive_frame(pipeline, rising_dive, index, pose=pose, gravity=-pose[2, :3])[0])
    np.testing.assert_allclose(results[0].pose[2], [*get_pose(rising_dive, 0)[2, :3], 0], atol=1e-9)
    assert results[0].pose[0, 2] > 0.5 and abs(results[0].pose[1, 2]) < 1e-9

    def compute_error(start):
        actual = np.linalg.inv(results[start].pose) @ results[-1].pose
        return np.linalg.inv(actual) @ np.linalg.inv(get_pose(rising_dive, start)) @ get_pose(rising_dive, 29)

    assert np.linalg.norm(compute_error(10)[:3, 3]) < 0.04 and compute_rotation_angle(compute_error(10)[:3, :3]) < 0.02
    assert np.linalg.norm(compute_error(0)[:3, 3]) < 2 * results[-1].camera_pose.position_sigma < 0.6
    assert Pipeline().process(rising_dive.render_frame(0).rgb).pose is None


@pytest.mark.parametrize("reading", ["position only", "reversed orientation", "rolled orientation"])
def test_wrong_rotation_does_no_harm(rising_dive, reading):
    pipeline = Pipeline(**DEPTH_ONLY)
    for index in range(25):
        pose = get_pose(rising_dive, index)
        axes = np.diag([-1, -1, 1]) if reading == "reversed orientation" else np.roll(np.eye(3), 1, axis=0)
        arguments = {"pose": make_transform(np.eye(3), pose[:3, 3])}
        if reading != "position only":
            arguments["orientation"] = pose[:3, :3] @ axes
        result, (abs_rel, _, coverage) = process_dive_frame(pipeline, rising_dive, index, **arguments)
    assert result.scale_source == "priors" and abs_rel < 0.08 and coverage > 0.9 and not result.problems


def test_odometry_in_millimetres_is_named_and_does_not_disturb_tracking(rising_dive):
    pipeline = Pipeline(**DEPTH_ONLY)
    for index in range(25):
        pose = get_pose(rising_dive, index)
        result, _ = process_dive_frame(
            pipeline, rising_dive, index, pose=make_transform(pose[:3, :3], 1000 * pose[:3, 3])
        )
    assert result.scale_source == "guess" and "units" in result.problems
    assert result.prior_count > 100 and np.linalg.norm(result.pose[:3, 3]) < 3


@pytest.mark.parametrize("seed", range(4))
def test_random_images_stamps_and_readings_give_finite_results(rising_dive, seed):
    rng = np.random.default_rng(seed)
    pipeline = Pipeline(**DEPTH_ONLY)
    stamp = 0.0
    for index in range(40):
        stamp += rng.choice([0, 1e-6, -0.01, 0.1, 0.1, 0.1, 3])
        rgb = rising_dive.render_frame(min(index, 60 - index) / 10).rgb
        rgb = rng.integers(0, 255, rgb.shape, np.uint8) if rng.random() < 0.1 else rgb
        pose = get_pose(rising_dive, int(rng.integers(30)) if rng.random() < 0.2 else index)
        readings = {
            "pose": pose,
            "orientation": pose[:3, :3],
            "submersion": rng.normal(),
            "gravity": rng.normal(size=3),
        }
        readings |= {"priors": [[160, 200, rng.uniform(0.3, 30)]], "camera": rising_dive.camera}
        chosen = {name: value for name, value in readings.items() if rng.random() < 0.4 + 0.2 * seed}
        result = pipeline.process(rgb, stamp=stamp, **chosen)
        is_surface = np.isfinite(result.depth)
        assert np.isfinite(result.scale_error) and np.isfinite(result.sigma[is_surface]).all()
        assert result.pose is None or np.isfinite([*result.pose.ravel(), result.camera_pose.position_sigma]).all()


@pytest.mark.parametrize("orientation", [np.eye(4), 2 * np.eye(3), np.diag([1, 1, -1]), np.full((3, 3), np.nan)])
def test_invalid_orientation_is_named(orientation):
    with pytest.raises(InputError, match="orientation must be"):
        Pipeline().process(np.full((48, 64, 3), 99, np.uint8), orientation=orientation)


@pytest.mark.parametrize(
    ("fault", "sensors", "max_abs_rel", "expected_warning"),
    [
        ("none", ["imu", "pressure"], 0.1, ""),
        ("noisy-attitude", ["odometry"], 0.08, ""),
        ("slow", ["odometry"], 0.08, ""),
        ("late", ["odometry"], 0.08, r"and \+0\.(2[89]|3[0-2]) s"),
        ("ned", ["odometry"], 0.08, "contradicts"),
        ("tilt", ["odometry"], 0.08, "pitch 0.4"),
        ("x-forward", ["odometry"], 0.08, "pitch 0.4"),
        ("dead-reckoning", ["odometry", "imu", "pressure"], 0.1, "error of 100 m"),
        ("drift", ["odometry", "range"], 0.15, "times the depth"),
        ("false-echo", ["range"], 0.15, ""),
        ("dvl-beams", ["dvl"], 0.15, ""),
    ],
)
def test_faulty_sensor_is_covered_by_sigma_and_named(
    rising_dive, tmp_path, fault, sensors, max_abs_rel, expected_warning
):
    from underwater_depth_restore.simulation.sensors import SensorSimulator

    rising_dive.settings = replace(rising_dive.settings, fault=fault)
    with closing(BagWriter(tmp_path / "dive.mcap")) as bag:
        for topic, time_ns, fields in SensorSimulator(rising_dive).generate_messages():
            bag.write(topic, PLAYBACK_TOPICS[topic], time_ns, fields)
    pipeline = Pipeline(**DEPTH_ONLY)
    scores = []
    for frame in read_frames(tmp_path / "dive.mcap", sensors):
        result = process_frame(pipeline, frame)
        scores.append(score_result(result, frame.truth))
    assert np.mean(scores, axis=0)[2] > 0.8 and scores[-1][0] < max_abs_rel
    assert pipeline._estimator._state.quarter_turns == 0
    assert re.search(expected_warning, str(result.problems)) and bool(expected_warning) == bool(result.problems)


def test_two_real_frames_with_poses_are_metric(data_directory):
    errors = []
    for pair in json.loads((data_directory / "rgbd/pair_poses.json").read_text())["pairs"]:
        scene = data_directory / "rgbd" / pair["scene"]
        pipeline = Pipeline(features="sift")
        camera = replace(read_calibration(scene / "intrinsics.json").raw, distortion=())  # As the poses were computed.
        for name, pose in ((pair["a"], pair["T_b_from_a"]), (pair["b"], np.eye(4))):
            result = pipeline.process(read_image(scene / f"rgb/{name}.png"), camera=camera, pose=pose)
        assert result.scale_source == "priors"
        errors.append(np.nanmedian(np.abs(result.depth / read_depth(scene / f"depth/{name}.png") - 1)))
    assert np.mean(errors) < 0.1
