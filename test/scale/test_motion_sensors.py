import math

import numpy as np
import pytest

from underwater_depth_restore.geometry.transforms import BODY_FROM_OPTICAL, from_mount, make_transform
from underwater_depth_restore.scale.extrinsics import fit_extrinsics
from underwater_depth_restore.scale.measurements import Measurements, OdometrySample, PriorSet, VehicleDepth
from underwater_depth_restore.scale.motion_sensors import MotionSensors
from underwater_depth_restore.scale.odometry import OdometryScaleEstimator
from underwater_depth_restore.scale.pose_history import PoseHistory
from underwater_depth_restore.scale.pressure import PressureScaleEstimator
from underwater_depth_restore.tracking.trajectory import Trajectory

SCALE = 1.7
MOUNT = from_mount((0, 0, 0, 0, 0.4, 0)) @ BODY_FROM_OPTICAL


def get_camera_pose(t, rise=0.1, speed=0.4):
    return from_mount((speed * t, speed * np.sin(t / 2), rise * t, 0.05 * np.sin(2 * t), 0, 0.2 * np.sin(t))) @ MOUNT


def make_trajectory(end, drift_variance=0, **motion):
    trajectory = Trajectory()
    trajectory.length_sigma = 0.01
    origin = np.linalg.inv(get_camera_pose(0, **motion))
    for t in np.arange(0, end + 1e-6, 0.1):
        pose = origin @ get_camera_pose(t, **motion)
        trajectory.append(t, make_transform(pose[:3, :3], pose[:3, 3] / SCALE), np.array([0, 0, 1.5]), drift_variance)
    return trajectory


def run_odometry(get_sample, rate=30, **motion):
    estimator = OdometryScaleEstimator()
    for end in (2, 4, 6):
        estimator.history.extend(map(get_sample, np.arange(0, end, 1 / rate)))
        measurement = estimator.measure_scale(make_trajectory(end, **motion), 0.3)
    return measurement.scale, estimator


@pytest.mark.parametrize(
    ("angles", "delay_s", "rate", "expected_warning"),
    [
        ((0, 0, 0), 0, 30, ""),
        ((0, 0, 0), 0, 3, ""),
        ((0, 0, 0), 0.3, 30, "stamps 0.30 s earlier"),
        ((0.175, 0, 0), 0, 30, "by 10 degrees"),
        ((0, 0, np.pi), 0.2, 30, "by 180 degrees and +0.20 s"),
    ],
)
def test_odometry_gives_scale_and_extrinsics_in_any_axes(angles, delay_s, rate, expected_warning):
    world = from_mount((5, 6, 7, np.pi, 0, 1))
    error = from_mount((0, 0, 0, *angles))
    scale, estimator = run_odometry(
        lambda t: OdometrySample(t, world @ get_camera_pose(t - delay_s) @ error, 0, True, MOUNT @ error), rate
    )
    assert math.exp(scale.log_scale) == pytest.approx(SCALE, rel=0.01) and scale.sigma < 0.03
    warning = estimator.get_warning(is_calibrated=True)
    assert expected_warning in warning and ("pitch 0.40" in warning if expected_warning else not warning)
    expected_motion = np.linalg.inv(get_camera_pose(4)) @ get_camera_pose(5)
    np.testing.assert_allclose(estimator.get_motion(4, 5).transform, expected_motion, atol=0.02)


def test_lever_arm_of_position_only_odometry_is_covered_and_gives_no_rotation_prior():
    lever_arm = from_mount((0.5, 0, -0.5, 0, 0, 0))
    motion = {"speed": 0.1, "rise": 0}
    scale, estimator = run_odometry(
        lambda t: OdometrySample(t, make_transform(np.eye(3), (get_camera_pose(t, **motion) @ lever_arm)[:3, 3])),
        **motion,
    )
    assert 0.08 < abs(scale.log_scale - math.log(SCALE)) < 2 * scale.sigma
    assert [prior.is_rotation for prior in estimator.history.get_priors(np.array([4.0, 5]))] == [False]


def test_odometry_scale_is_that_of_the_last_second_after_a_fast_drift():
    trajectory = make_trajectory(6)
    trajectory.window_start = 5.5
    positions = trajectory.poses[-13:, :3, 3]
    positions[:] = positions[0] + 0.85 * (positions - positions[0])
    _, estimator = run_odometry(lambda t: OdometrySample(t, get_camera_pose(t), 0, True, MOUNT))
    assert math.exp(estimator.measure_scale(trajectory, 0.3).scale.log_scale) == pytest.approx(SCALE / 0.85, rel=0.01)


def test_large_pose_covariance_inflates_scale_sigma():
    scale, estimator = run_odometry(lambda t: OdometrySample(t, get_camera_pose(t), 1e4))
    assert scale.sigma > 1 and "error of 100 m" in estimator.get_warning(True) and estimator.get_motion(4, 5) is None


def test_inconsistent_trajectory_inflates_scale_sigma():
    scale, estimator = run_odometry(lambda t: OdometrySample(t, from_mount((np.sin(3 * t), np.cos(5 * t), 0, 0, 0, 0))))
    assert scale.sigma > 0.36 and "does not move as the camera does" in estimator.get_warning(True)


def test_imu_mount_and_delay_are_applied_to_its_priors():
    error = from_mount((0, 0, 0, 0.3, 0, np.pi / 2))
    sensors = MotionSensors()
    samples = [
        OdometrySample(t, make_transform((get_camera_pose(t - 0.2) @ error)[:3, :3], 0))
        for t in np.arange(0, 6, 1 / 64)
    ]
    sensors.add_measurements(6, Measurements(orientations=samples))
    assert sensors.measure_scale(make_trajectory(6), True, 0) == []
    (prior,) = sensors.get_priors(np.array([4, 4.5, 7]))
    step = np.linalg.inv(get_camera_pose(4)) @ get_camera_pose(4.5)
    np.testing.assert_allclose(prior.steps[0], (step - step.T)[(2, 0, 1), (1, 2, 0)] / 2, atol=0.004)
    assert np.isnan(prior.steps[1]).all()


def test_odometry_in_millimetres_is_named_and_not_used():
    sensors = MotionSensors()
    poses = [(t, get_camera_pose(t)) for t in np.arange(0, 6, 0.1)]
    samples = [OdometrySample(t, make_transform(pose[:3, :3], 1000 * pose[:3, 3])) for t, pose in poses]
    sensors.add_measurements(6, Measurements(odometry_samples=samples))
    assert sensors.measure_scale(make_trajectory(6), True, 0) == []
    assert "check its units" in sensors.get_warnings(True)["units"]


def run_sensors(get_sample, stamps=None, end=4, **motion):
    """The sensors after one measurement with odometry, and their measurements of scale."""
    sensors = MotionSensors()
    stamps = np.arange(0, end + 0.01, 0.1) if stamps is None else stamps
    sensors.add_measurements(end, Measurements(odometry_samples=list(map(get_sample, stamps))))
    return sensors, sensors.measure_scale(make_trajectory(end, **motion), True, math.log(SCALE))


def get_exact_sample(t):
    return OdometrySample(t, get_camera_pose(t))


def test_inconsistent_odometry_gives_neither_a_scale_nor_a_translation_prior():
    rng = np.random.default_rng(0)
    sensors, measurements = run_sensors(
        lambda t: OdometrySample(t, make_transform(get_camera_pose(t)[:3, :3], rng.normal(0, 0.5, 3)))
    )
    assert not measurements and [prior.is_rotation for prior in sensors.get_priors(np.array([2.0, 3]))] == [True]


def test_odometrys_noise_in_a_hover_is_not_an_inconsistency():
    rng = np.random.default_rng(0)
    sensors, _ = run_sensors(
        lambda t: OdometrySample(t, from_mount((*rng.normal(0, 0.01, 3), 0, 0, 0))), speed=0.005, rise=0
    )
    assert not any(sensors.get_warnings(True).values())


def test_scale_recovers_a_second_after_a_jump_in_the_odometry():
    _, (measurement,) = run_sensors(
        lambda t: OdometrySample(t, from_mount((0, 0, t > 2.8, 0, 0, 0)) @ get_camera_pose(t))
    )
    assert abs(measurement.scale.log_scale - math.log(SCALE)) < 2 * measurement.scale.sigma < 0.6


def test_two_samples_give_a_wide_sigma_and_stopped_odometry_gives_no_scale():
    assert run_sensors(get_exact_sample, [3, 4])[1][0].scale.sigma > 0.15
    assert not run_sensors(get_exact_sample, np.arange(0, 2.4, 0.1))[1]


def test_odometry_predicts_motion_only_while_it_is_recent_and_at_the_maps_scale():
    tripled = run_sensors(
        lambda t: OdometrySample(t, make_transform(get_camera_pose(t)[:3, :3], 3 * get_camera_pose(t)[:3, 3]))
    )[0]
    assert tripled.get_motion(3.9, 4) is None
    sensors = run_sensors(get_exact_sample)[0]
    assert [sensors.get_motion(end - 0.1, end).is_current for end in (4, 4.2)] == [True, False]
    assert sensors.get_motion(4.5, 4.6) is None


def test_priors_that_odometry_positioned_need_its_mount_to_fit():
    priors = PriorSet("points", np.ones((1, 4)), 0, "uncontradicted")
    tilted = run_sensors(lambda t: OdometrySample(t, get_camera_pose(t) @ from_mount((0, 0, 0, 0.4, 0, 0))))[0]
    assert run_sensors(get_exact_sample)[0].is_usable(priors) and not tilted.is_usable(priors)
    assert tilted.get_priors(np.array([2.0, 3]))[0].mount_sigma > 0.2
    assert not MotionSensors().is_usable(priors._replace(needs_odometry="confirmed"))


def measure_first_scale(trajectory, get_sample):
    """The error of odometry's first log scale, and its sigma."""
    estimator = OdometryScaleEstimator()
    estimator.history.extend(map(get_sample, trajectory.stamps))
    scale = estimator.measure_scale(trajectory, math.log(SCALE)).scale
    return abs(scale.log_scale - math.log(SCALE)), scale.sigma


@pytest.mark.parametrize(("offset_m", "has_rotation"), [(0.15, True), (0.3, False)])
def test_unknown_lever_arm_is_covered(offset_m, has_rotation):
    def get_sample(t):
        pose = get_camera_pose(t, rise=0, speed=0.1) @ from_mount((offset_m, 0, 0, 0, 0, 0))
        return OdometrySample(t, pose if has_rotation else make_transform(np.eye(3), pose[:3, 3]), is_mounted=False)

    error, sigma = measure_first_scale(make_trajectory(2, rise=0, speed=0.1), get_sample)
    assert 0.05 < error < 2 * sigma


def add_orbit(trajectory, angular_velocity):
    """Move the camera about the landmarks' centroid, as when it takes a rotation for a translation."""
    to_centroid = from_mount((0, 0, 1.5, 0, 0, 0))
    orbits = [from_mount((0, 0, 0, *np.multiply(angular_velocity, t))) for t in trajectory.stamps]
    trajectory.poses = trajectory.poses @ to_centroid @ orbits @ np.linalg.inv(to_centroid)
    return trajectory


def test_first_scale_covers_a_rotation_that_the_camera_took_for_a_translation():
    error, sigma = measure_first_scale(add_orbit(make_trajectory(2), (0, 0.1, 0)), get_exact_sample)
    assert error < 2 * sigma < 0.3


def fit_noisy_poses(trajectory, noise, is_mounted=True, network_error=0, **motion):
    rng = np.random.default_rng(0)
    poses = np.array([get_camera_pose(t, **motion) @ from_mount(rng.normal(0, noise, 6)) for t in trajectory.stamps])
    log_scales = math.log(SCALE), math.log(SCALE) + network_error
    return fit_extrinsics(trajectory, trajectory.stamps, poses, is_mounted, log_scales)


def test_extrinsics_fit_gives_little_weight_to_the_cameras_own_rotation():
    assert abs(fit_noisy_poses(add_orbit(make_trajectory(4), (0, 0.1, 0)), 0).scale_change.log_scale) < 0.1


def test_short_trajectory_gives_no_time_offset_and_the_network_resolves_its_scale():
    assert fit_noisy_poses(make_trajectory(0.5), 0.01).time_offset_s == 0
    trajectory = make_trajectory(0.4, speed=0.1)
    low, high = (fit_noisy_poses(trajectory, 0.005, False, error, speed=0.1).scale_change for error in (-1, 1))
    assert high.log_scale > low.log_scale + 0.1


def test_history_has_no_prior_in_a_gap_and_restarts_when_a_mount_arrives():
    history = PoseHistory()
    history.extend(OdometrySample(t, get_camera_pose(t), is_mounted=False) for t in (0, 1, 3))
    assert np.isnan(history.get_priors(np.array([0.0, 1, 2]))[0].steps[:, 0]).tolist() == [False, True]
    history.extend([get_exact_sample(4)])
    assert history.stamps.tolist() == [4]


@pytest.mark.parametrize(("angle", "delay_s"), [(0.004, 0), (0, 0.025)])
def test_given_mount_and_stamps_are_kept_unless_clearly_contradicted(angle, delay_s):
    stamps = np.arange(0, 1.01, 0.1)
    poses = np.array([get_camera_pose(t - delay_s) @ from_mount((0, 0, 0, 0, angle, 0)) for t in stamps])
    fitted = fit_extrinsics(make_trajectory(1), stamps, poses, True, (math.log(SCALE), math.log(SCALE)))
    assert fitted.time_offset_s == 0 and fitted.rotation == pytest.approx(np.eye(3), abs=1e-6)


def measure_pressure_scale(get_error_m=lambda t: 0, get_tilt=lambda t: 0, trajectory=None, **motion):
    """The error of the log scale and its sigma. `get_tilt` gives the error of gravity about the camera's x axis."""
    estimator = PressureScaleEstimator()
    for t in np.arange(0, 5, 0.1):
        pose = get_camera_pose(t, **motion)
        reading = VehicleDepth("pressure", t, 9 - pose[2, 3] + get_error_m(t))
        estimator.add_readings(t, [reading], -(pose @ from_mount((0, 0, 0, get_tilt(t), 0, 0)))[2, :3])
    scale = estimator.measure_scale(trajectory or make_trajectory(5, **motion)).scale
    return abs(scale.log_scale - math.log(SCALE)), scale.sigma


@pytest.mark.parametrize(
    "fault",
    [
        {"get_error_m": lambda t: 0.05 * np.sin(0.8 * t), "speed": 0},
        {"get_tilt": lambda t: 0.025},
    ],
    ids=["swell", "tilt"],
)
def test_sigma_covers_the_pressure_scales_error(fault):
    error, sigma = measure_pressure_scale(**fault)
    assert 0.05 < error < 2 * sigma


def test_pressure_scale_is_not_biased_by_vibration():
    error, sigma = measure_pressure_scale(get_tilt=lambda t: 0.04 * np.sin(25 * t), speed=0.1)
    assert error < 0.05 and sigma < 0.06


@pytest.mark.parametrize("disturbance", ["rotation taken for translation", "jitter"])
def test_pressure_scale_is_not_biased_by_errors_in_the_trajectory(disturbance):
    trajectory = make_trajectory(5, speed=0)
    if disturbance == "jitter":
        trajectory.poses[:, :3, 3] += np.random.default_rng(0).normal(0, 0.04, (51, 3))
    else:
        add_orbit(trajectory, (0.01, 0, 0))
    assert measure_pressure_scale(trajectory=trajectory, speed=0)[0] < 0.08


def test_pressure_scales_sigma_includes_the_maps_drift():
    trajectory = make_trajectory(5, drift_variance=1e-3, speed=0)
    trajectory.window_start = 5
    assert measure_pressure_scale(trajectory=trajectory, speed=0)[1] == pytest.approx(0.16, abs=0.01)


def test_pressure_scale_compensates_for_the_cameras_delay():
    def get_heave(t):
        return 0.2 * np.sin(2 * t)

    trajectory = make_trajectory(5, speed=0, rise=0)
    up = get_camera_pose(0, speed=0, rise=0)[2, :3]
    trajectory.poses[:, :3, 3] += np.outer(get_heave(trajectory.stamps), up) / SCALE
    estimator = PressureScaleEstimator()
    for t in np.arange(0, 5.4, 0.1):
        reading = VehicleDepth("pressure", t - 0.4, 9 - get_heave(t))
        estimator.add_readings(t - 0.4, [reading], -get_camera_pose(t, speed=0, rise=0)[2, :3])
    scale = estimator.measure_scale(trajectory, camera_delay_s=0.4).scale
    assert math.exp(scale.log_scale) == pytest.approx(SCALE, rel=0.01) and scale.sigma < 0.04
    assert estimator.measure_scale(trajectory).scale.sigma > 0.1


def run_pressure(sign=1, has_gravity=True, **motion):
    estimator = PressureScaleEstimator()
    rng = np.random.default_rng(0)
    for t in np.arange(0, 5, 0.1):
        pose = get_camera_pose(t, **motion)
        reading = VehicleDepth("pressure", t, 9 - pose[2, 3] + rng.normal(0, 0.01))
        estimator.add_readings(t, [reading], -sign * pose[2, :3] if has_gravity else None)
    return estimator.measure_scale(make_trajectory(5, **motion)), estimator.warning


@pytest.mark.parametrize("rise", [0.1, -0.1])
def test_half_a_metre_of_vertical_motion_gives_scale(rise):
    scale = run_pressure(rise=rise, speed=0.1)[0].scale
    assert math.exp(scale.log_scale) == pytest.approx(SCALE, rel=0.03) and scale.sigma < 0.06


def test_pressure_gives_no_scale_in_level_motion_and_warns_of_missing_gravity():
    assert run_pressure(rise=0) == (None, "")
    assert "connect imu" in run_pressure(has_gravity=False)[1]
    assert "upside down" in run_pressure(sign=-1, speed=0)[1]
