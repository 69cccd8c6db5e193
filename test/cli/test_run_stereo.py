from contextlib import closing

import av
import numpy as np
import pytest
from planes import LEFT, make_stereo_camera, render_pair, write_opencv_calibration
from scenes import make_test_header

from underwater_depth_restore.geometry.calibration_file import read_calibration
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.io.images import read_depth, write_image
from underwater_depth_restore.io.readers.playback import Playback
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.io.recording import SourceSettings
from underwater_depth_restore.messages.camera_info import encode_calibration
from underwater_depth_restore.messages.images import encode_image
from underwater_depth_restore.messages.outputs import CAMERA_INFO, IMAGE

STEREO = make_stereo_camera()


@pytest.fixture
def calibration(tmp_path):
    return write_opencv_calibration(tmp_path / "stereo.yaml", STEREO)


def write_frames(path, frames_by_index):
    with av.open(str(path), "w") as container:
        height, width, _ = frames_by_index[0].shape
        track = container.add_stream("ffv1", 10, width=width, height=height, pix_fmt="bgr0")
        for index, rgb in frames_by_index.items():
            frame = av.VideoFrame.from_ndarray(rgb, "rgb24")
            frame.pts = index
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return path


def test_photographs_pair_by_name_and_resume_follows_the_right_image(uwdr, tmp_path, calibration):
    left, right = render_pair(STEREO)
    write_image(tmp_path / "left/dive_L_1.png", left)
    write_image(tmp_path / "right/dive_R_1.png", right)
    arguments = "run", tmp_path / "left", "--camera", calibration, "-o", tmp_path / "out", "--right", tmp_path / "right"
    assert "scale: priors (1 frames)" in uwdr(*arguments)
    assert read_depth(tmp_path / "out/depth/dive_L_1.png")[120, 160] == pytest.approx(2, rel=0.02)
    write_image(tmp_path / "right/dive_R_1.png", np.full_like(right, 90))
    output = uwdr(*arguments, "--resume")
    assert "too few matches" in output
    assert "--marker-size" in output and "--colmap" in output and "--telemetry" not in output


def test_right_without_a_stereo_calibration_is_rejected(uwdr, tmp_path):
    write_image(tmp_path / "a.png", render_pair(STEREO)[0])
    output = uwdr("run", tmp_path / "a.png", "--right", tmp_path / "a.png", "-o", tmp_path / "b.png", status=1)
    assert "--right needs a stereo calibration" in output


def test_videos_pair_by_time_across_a_dropped_frame(tmp_path, calibration):
    images = {index: np.full((48, 64, 3), 40 * index, np.uint8) for index in range(4)}
    left = write_frames(tmp_path / "left.mkv", images)
    right = write_frames(tmp_path / "right.mkv", {index: images[index] + 1 for index in (0, 2, 3)})
    source = SourceSettings(camera=calibration, right=right)
    with closing(open_recording(left, source)) as recording:
        levels = [None if frame.right is None else frame.right[0, 0, 0] for frame in recording.read_frames()]
    assert levels == [1, None, 81, 121]
    assert "000001" in recording.warnings["right missing"]
    topics = [record.topic for record in Playback(left, source).read_records()]
    assert topics[:4] == ["right/image", "right/camera_info", "camera_info", "image"]


def test_side_by_side_video_is_split(tmp_path, calibration):
    left, right = render_pair(STEREO)
    path = write_frames(tmp_path / "pair.mkv", {0: np.hstack([left, right])})
    with closing(open_recording(path, SourceSettings(camera=calibration))) as recording:
        (frame,) = recording.read_frames()
    assert np.array_equal(frame.rgb, left) and np.array_equal(frame.right, right)
    assert frame.camera.size == LEFT.size


def test_bag_topics_are_paired_by_name_and_stamp(tmp_path, calibration):
    left, right = render_pair(STEREO)
    with closing(BagWriter(tmp_path / "pair.mcap")) as bag:
        for stamp, right_offset_s in ((5, 0.002), (6, 0.03)):
            header = make_test_header(stamp)
            infos = encode_calibration(header, read_calibration(calibration), LEFT.size)
            bag.write("stereo/left/camera_info", CAMERA_INFO, stamp * 10**9, infos["camera_info"])
            bag.write("stereo/right/camera_info", CAMERA_INFO, stamp * 10**9, infos["right/camera_info"])
            bag.write("stereo/left/image_raw", IMAGE, stamp * 10**9, encode_image(header, left))
            right_image = encode_image(make_test_header(stamp + right_offset_s), right)
            bag.write("stereo/right/image_raw", IMAGE, stamp * 10**9 + 1, right_image)
    with closing(open_recording(tmp_path / "pair.mcap")) as recording:
        paired, late = recording.read_frames()
    assert np.array_equal(paired.rgb, left) and np.array_equal(paired.right, right)
    assert paired.camera.extrinsics == pytest.approx(STEREO.extrinsics)
    assert late.right is None
    assert "+0.030 s" in late.sensor_warnings["right/image"]
