import math
import re
from contextlib import closing

import cv2
import numpy as np
import pytest
from recordings import write_video

from underwater_depth_restore.geometry.calibration_file import write_camera
from underwater_depth_restore.geometry.camera import Camera
from underwater_depth_restore.geometry.transforms import (
    BODY_FROM_OPTICAL,
    from_euler_angles,
    from_mount,
    make_transform,
)
from underwater_depth_restore.io.images import write_image
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.recording import SourceSettings
from underwater_depth_restore.sensors.table import SensorSettings


@pytest.fixture
def video_and_log(tmp_path):
    """Five frames at 10 Hz, and 3 s of a level vehicle whose depth equals the time."""
    rows = [f"{100 + index / 10},{index / 10},0,0,90" for index in range(31)]
    (tmp_path / "log.csv").write_text("\n".join(["time,depth,roll,pitch,yaw", *rows]))
    return write_video(tmp_path / "a.mp4", 5), tmp_path / "log.csv"


def compute_swaying_pose(time_s):
    yaw, pitch, roll = np.sin(time_s * np.array([[1.1, 1.9, 1.5], [2.3, 0.7, 2.9]])).sum(axis=0) * [0.08, 0.04, 0.05]
    return make_transform(from_euler_angles(yaw, pitch, roll), (0, 0, 0))


def test_offset_and_tilt_are_found_from_the_images(tmp_path):
    pytest.importorskip("embreex", reason="the simulator needs the sim extra")
    from underwater_depth_restore.simulation.telemetry import generate_packets, write_tlog

    mount = from_mount((0, 0, 0, 0, 0.5, 0)) @ BODY_FROM_OPTICAL
    camera = Camera.from_field_of_view(60, (160, 120))
    wide_camera = Camera.from_field_of_view(100, (320, 320))
    texture = cv2.resize(np.random.default_rng(0).integers(30, 220, (50, 50, 3), np.uint8), wide_camera.size)
    for index in range(40):
        rotation = (mount.T @ compute_swaying_pose(index / 8) @ mount)[:3, :3]
        homography = camera.matrix @ rotation.T @ np.linalg.inv(wide_camera.matrix)
        write_image(tmp_path / f"frames/{index:02d}.png", cv2.warpPerspective(texture, homography, camera.size))
    write_camera(tmp_path / "camera.yaml", camera)
    write_tlog(tmp_path / "a.tlog", generate_packets(compute_swaying_pose, -4.23, 10, 0))
    source = SourceSettings(telemetry=tmp_path / "a.tlog", camera=tmp_path / "camera.yaml", rate=8)
    with closing(open_recording(tmp_path / "frames", source)) as recording:
        frame = next(recording.read_frames())
    position_s = float(re.search(r"is (\S+) s into a.tlog, found from", recording.warnings["telemetry"])[1])
    assert position_s == pytest.approx(4.23, abs=0.06)
    assert frame.measurements.gravity @ -mount[2, :3] > math.cos(math.radians(5))


def test_given_offset_and_mount_are_applied(video_and_log):
    source = SourceSettings(telemetry=video_and_log[1], telemetry_offset=2.75)
    with closing(
        open_recording(video_and_log[0], source, SensorSettings(camera_mount=(0, 0, 0, 0, 0.5, 0)))
    ) as recording:
        frames = list(recording.read_frames())
    assert frames[1].measurements.vehicle_depths == [("telemetry", pytest.approx(0.05), 2.8)]
    np.testing.assert_allclose(frames[2].measurements.gravity, [0, math.cos(0.5), math.sin(0.5)], atol=1e-6)
    assert frames[3].measurements.gravity is None and "000003" in recording.warnings["telemetry missing"]


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ("--telemetry LOG", "does not determine the time offset.*--telemetry-offset"),
        ("--telemetry LOG --telemetry-offset 1", "tilt cannot be found.*--camera-mount"),
        ("--telemetry LOG --telemetry-offset -50 --camera-mount 0,0,0,0,0,0", "outside its 3 s"),
        ("--telemetry LOG --telemetry-offset soon", "must be a number"),
        ("--telemetry missing.tlog", "not a file"),
        ("--telemetry-offset 1", "needs --telemetry"),
    ],
)
def test_unusable_telemetry_is_refused_without_output(uwdr, video_and_log, tmp_path, options, expected_error):
    video, log = video_and_log
    output = uwdr("run", video, "-o", tmp_path / "out.mp4", *options.replace("LOG", str(log)).split(), status=1)
    assert re.search(expected_error, output) and not list(tmp_path.glob("out*"))
