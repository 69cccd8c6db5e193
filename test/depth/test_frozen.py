import numpy as np
import pytest
from corridor import PINHOLE, make_lateral_poses, render_view
from scenes import compute_mean_absolute_difference

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth.frozen import FreezeDetector
from underwater_depth_restore.geometry.transforms import from_mount
from underwater_depth_restore.scale.measurements import Measurements, OdometrySample, VehicleDepth

POSES = make_lateral_poses(16)


def process_frames(image_indices, pose_indices=None, rate_hz=10):
    pipeline = Pipeline()
    return [
        pipeline.process(
            render_view(POSES[image_index])[0],
            camera=PINHOLE,
            stamp=index / rate_hz,
            pose=pose_indices and POSES[pose_indices[index]],
        )
        for index, image_index in enumerate(image_indices)
    ]


@pytest.mark.parametrize("pose_indices", [range(14), None], ids=["odometry", "image only"])
def test_frozen_camera_has_no_depth_until_it_recovers(pose_indices):
    results = process_frames([*range(7), 6, 6, 6, 6, 11, 12, 13], pose_indices)
    assert [result.blind for result in results] == [""] * 8 + ["frozen"] * 3 + [""] * 3
    frozen = results[10]
    assert "has not changed since frame 6 " in frozen.problems["frozen camera"] and len(frozen.problems) == 1
    assert frozen.scale_source == "none" and np.isnan(frozen.depth).all() and np.isnan(frozen.scan.ranges).all()
    assert compute_mean_absolute_difference(frozen.restored, results[7].restored) < 2
    assert np.isfinite(results[-1].depth).any()


@pytest.mark.parametrize(
    ("image_indices", "pose_indices", "rate_hz"),
    [
        ([0] * 6, None, 2),
        (np.repeat(range(4), 4), None, 10),
        ([0, 1, 2, 3, 4, 4, 4, 4], [0, 1, 2, 3, 4, 4, 4, 4], 10),
        (np.repeat(range(0, 15, 3), 3), range(15), 30),
    ],
    ids=["static camera", "keyframes only", "odometry stops too", "10 Hz footage at 30 Hz"],
)
def test_repeated_images_alone_are_not_frozen(image_indices, pose_indices, rate_hz):
    assert not any(result.blind for result in process_frames(image_indices, pose_indices, rate_hz))


def make_odometry(x=0.0, yaw=0.0, variance=0.0):
    return Measurements(odometry_samples=[OdometrySample(0, from_mount((x, 0, 0, 0, 0, yaw)), variance)])


@pytest.mark.parametrize(
    ("get_measurements", "expected"),
    [
        (lambda index: make_odometry(x=0.1 * index), True),
        (lambda index: make_odometry(yaw=0.05 * index), True),
        (lambda index: Measurements(vehicle_depths=[VehicleDepth("pressure", 0, 0.2 * index)]), True),
        (lambda index: make_odometry(x=0.1 * index, variance=100), False),
    ],
    ids=["translation", "rotation", "vehicle depth", "odometry that declares a large error"],
)
def test_second_repeat_is_frozen_if_a_sensor_reports_motion(get_measurements, expected):
    detector = FreezeDetector()
    thumbnail = np.full((24, 32, 3), 99, np.uint8)
    warnings = [detector.detect_freeze(thumbnail, index, 1, get_measurements(index)) for index in range(3)]
    assert list(map(bool, warnings)) == [False, False, expected]
