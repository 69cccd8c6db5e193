import os

import numpy as np
import pytest
from recordings import read_frames, write_video
from scenes import compute_mean_absolute_difference, make_underwater_image


def test_audio_longer_than_video_is_not_reported_as_truncation(uwdr, tmp_path):
    assert "wrote 10 frames" in uwdr("run", write_video(tmp_path / "a.mkv", 10, 3), "-o", tmp_path / "out.mp4")


@pytest.mark.parametrize(("name", "audio_duration_s"), [("a.mkv", 0), ("a.mkv", 5), ("a.avi", 0)])
def test_truncated_video_is_reported_and_partially_read(uwdr, tmp_path, name, audio_duration_s):
    video = write_video(tmp_path / name, 40, audio_duration_s)
    os.truncate(video, video.stat().st_size // 2)
    assert "corrupt or truncated" in uwdr("run", video, "-o", tmp_path / "out.mp4", status=1)
    assert 5 < len(read_frames(tmp_path / "out.mp4")) < 30


def test_display_rotation_is_applied(tmp_path):
    (frame,) = read_frames(write_video(tmp_path / "a.mp4", 1, rotation=90))
    assert compute_mean_absolute_difference(frame.rgb, np.rot90(make_underwater_image())) < 8
