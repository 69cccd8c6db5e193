from itertools import pairwise

import numpy as np
import pytest
from scenes import CAMERA, make_bag_message, make_test_header, to_vector_fields

from underwater_depth_restore import InputError
from underwater_depth_restore.geometry.transforms import (
    BODY_FROM_OPTICAL,
    compute_rotation_angle,
    from_euler_angles,
    from_mount,
    to_quaternion,
)
from underwater_depth_restore.sensors.hub import SensorHub
from underwater_depth_restore.sensors.table import INPUT_MESSAGE_TYPES, SensorSettings

CAMERA_MOUNT = (0.2, 0, 0, 0, 0.4, 0)
IMU_MOUNT = (0, 0.1, 0, 0.3, 0, 1.5)
YAW_RATE = 0.5  # rad/s
PITCH = 0.2


def get_world_from_sensor(stamp, mount):
    return from_euler_angles(YAW_RATE * stamp, PITCH) @ from_mount(mount)[:3, :3]


def make_imu_fields(stamp, source):
    """The message of a pitched vehicle that yaws at YAW_RATE. Only `source` has the true rotation."""
    world_from_imu = get_world_from_sensor(stamp, IMU_MOUNT)
    rate = {"orientation": 9 * YAW_RATE, "none": 0}.get(source, YAW_RATE)
    quaternions = {"orientation": to_quaternion(world_from_imu), "flagged": (0.6, 0, 0, 0.8)}
    return {
        "header": make_test_header(stamp, "imu"),
        "orientation": to_vector_fields(quaternions.get(source, (0, 0, 0, 1))),
        "orientation_covariance": [-(source == "flagged")] * 9,
        "angular_velocity": to_vector_fields(rate * world_from_imu[2]),
        "linear_acceleration": to_vector_fields(9.8 * world_from_imu[2]),
    }


@pytest.fixture
def hub():
    return SensorHub(SensorSettings(camera_mount=CAMERA_MOUNT, imu_mount=IMU_MOUNT))


def add_readings(hub, stamps, source, **overrides):
    for stamp in stamps:
        hub.add_message("imu", make_bag_message("Imu", make_imu_fields(stamp, source) | overrides))


def pop_orientations(hub, stamp):
    return hub.observe_frame(stamp, "camera", CAMERA).measurements.orientations


def compute_rotation_error(first, last):
    """The error in radians of the camera's rotation between two samples."""
    start, end = (get_world_from_sensor(s.stamp, CAMERA_MOUNT) @ BODY_FROM_OPTICAL[:3, :3] for s in (first, last))
    return compute_rotation_angle((start.T @ end).T @ first.pose[:3, :3].T @ last.pose[:3, :3])


@pytest.mark.parametrize("source", ["orientation", "flagged", "identity"])
def test_200_hz_imu_gives_subsampled_camera_rotations_once_each(hub, source):
    add_readings(hub, np.arange(1, 3, 0.005), source)
    first_second = pop_orientations(hub, 2)
    samples = first_second + pop_orientations(hub, 3)
    assert first_second[-1].stamp == pytest.approx(2) and len(samples) == 128
    assert all(0.014 < later.stamp - earlier.stamp < 0.021 for earlier, later in pairwise(samples))
    assert compute_rotation_error(samples[0], samples[-1]) < 1e-6
    assert not pop_orientations(hub, 3.01)


@pytest.mark.parametrize(
    "overrides",
    [
        {"angular_velocity": to_vector_fields((0, 0, 0))},
        {"angular_velocity": to_vector_fields((np.nan, 0, 1))},
        {"angular_velocity_covariance": [-1] * 9},
    ],
)
def test_imu_without_rotation_gives_only_gravity(hub, overrides):
    add_readings(hub, np.arange(1, 2, 0.02), "identity", **overrides)
    measurements = hub.observe_frame(2, "camera", CAMERA).measurements
    assert not measurements.orientations
    np.testing.assert_allclose(measurements.gravity, [0, np.cos(0.6), np.sin(0.6)], atol=1e-6)


def test_gyroscope_alone_gives_rotation_and_a_warning(hub):
    add_readings(hub, np.arange(1, 2, 0.02), "flagged", linear_acceleration={})
    observation = hub.observe_frame(2, "camera", CAMERA)
    samples = observation.measurements.orientations
    assert compute_rotation_error(samples[0], samples[-1]) < 1e-6
    assert observation.measurements.gravity is None and "gravity is unknown" in observation.warnings["imu"]
    with pytest.raises(InputError, match="neither a valid orientation"):
        add_readings(hub, [2], "flagged", linear_acceleration={}, angular_velocity={})


def test_rotation_is_continuous_when_its_source_changes(hub):
    rates = {"angular_velocity": make_imu_fields(0, "flagged")["angular_velocity"]}
    for start, source in enumerate(("flagged", "orientation", "identity"), 1):
        add_readings(hub, start + np.arange(50) / 50, source, **rates)
    samples = pop_orientations(hub, 4)
    assert compute_rotation_error(samples[0], samples[-1]) < 1e-6


@pytest.mark.parametrize(
    ("source", "gap_s", "expected_error"), [("flagged", 0.3, 0), ("flagged", 2, 2 * YAW_RATE), ("orientation", 2, 0)]
)
def test_angular_velocity_is_integrated_only_across_a_short_gap(hub, source, gap_s, expected_error):
    add_readings(hub, [1, 1.1, 1.1 + gap_s, 1.2 + gap_s], source)
    first, _, after_gap, last = pop_orientations(hub, 1.2 + gap_s)
    assert compute_rotation_error(first, last) == pytest.approx(expected_error, abs=1e-6)
    assert compute_rotation_error(after_gap, last) < 1e-6


@pytest.mark.parametrize("source", ["orientation", "flagged"])
def test_bag_loop_discards_samples_and_restarts_integration(hub, source):
    add_readings(hub, [*np.arange(1, 4, 0.02), *np.arange(1, 2, 0.02)], source)
    samples = pop_orientations(hub, 2)
    assert len(samples) == 50 and compute_rotation_error(samples[0], samples[-1]) < 1e-6


def test_reading_1_ms_out_of_order_is_ignored(hub):
    add_readings(hub, [1, 1.1, 1.099, 1.2], "flagged")
    samples = pop_orientations(hub, 1.2)
    assert [sample.stamp for sample in samples] == pytest.approx([1, 1.1, 1.2])
    assert compute_rotation_error(samples[0], samples[-1]) < 1e-6


def test_gravity_is_available_for_an_image_out_of_order(hub):
    add_readings(hub, [1, 1.1], "orientation")
    expected = hub.observe_frame(1.1, "camera", CAMERA).measurements.gravity
    np.testing.assert_allclose(hub.observe_frame(1.05, "camera", CAMERA).measurements.gravity, expected, atol=1e-9)


def test_simulated_angular_velocity_integrates_to_the_simulated_orientation(simulated_dive):
    from underwater_depth_restore.io.readers.playback import Playback
    from underwater_depth_restore.io.recording import SourceSettings

    readings = [r.fields for r in Playback(simulated_dive, SourceSettings()).read_records() if r.topic == "imu"]
    end_s = readings[-1]["header"]["stamp"]["sec"] + readings[-1]["header"]["stamp"]["nanosec"] / 1e9
    rotations = []
    for overrides in ({}, {"orientation_covariance": [-1] * 9}):
        hub = SensorHub(SensorSettings(camera_mount=CAMERA_MOUNT))
        for fields in readings:
            hub.add_message("imu", make_bag_message(INPUT_MESSAGE_TYPES["imu"], fields | overrides))
        first, *_, last = pop_orientations(hub, end_s)
        rotations.append(first.pose[:3, :3].T @ last.pose[:3, :3])
    assert compute_rotation_angle(rotations[0]) > 0.1
    assert 1e-4 < compute_rotation_angle(rotations[0].T @ rotations[1]) < 0.02
