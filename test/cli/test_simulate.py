from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
from recordings import read_directory_contents

from underwater_depth_restore import Settings
from underwater_depth_restore.cli import simulate
from underwater_depth_restore.cues.table import CueInputs, measure_cues
from underwater_depth_restore.inputs.validation import CameraFrame
from underwater_depth_restore.io.readers.sources import open_recording

pytest.importorskip("embreex", reason="the simulator needs the sim extra")


@pytest.mark.parametrize(("scene_count", "job_count"), [(2, 1), (1, 4)])
def test_single_job_renders_in_process(uwdr, tmp_path, monkeypatch, scene_count, job_count):
    pool_class = Mock()
    write_scene = Mock()
    monkeypatch.setattr(simulate, "ProcessPoolExecutor", pool_class)
    monkeypatch.setattr("underwater_depth_restore.simulation.output.write_scene", write_scene)
    uwdr("simulate", "-o", tmp_path, "--scenes", scene_count, "--jobs", job_count, "--seed", 5)
    pool_class.assert_not_called()
    assert [call.args[:2] for call in write_scene.call_args_list] == [
        (tmp_path, 5 + index) for index in range(scene_count)
    ]


def test_process_pool_output_matches_in_process_output(uwdr, tmp_path):
    command = "simulate", "--scenes", 2, "--scene", "sand", "--width", 160, "--height", 120
    uwdr(*command, "-o", tmp_path / "pool", "--jobs", 2)
    uwdr(*command, "-o", tmp_path / "serial")
    assert np.load(tmp_path / "serial/scene_000001/depth/15.npy").shape == (120, 160)
    expected_files = read_directory_contents(tmp_path / "serial")
    assert {name.split("/")[0] for name in expected_files} == {"scene_000000", "scene_000001"}
    assert read_directory_contents(tmp_path / "pool") == expected_files


def test_negative_scene_count_is_rejected(uwdr, tmp_path):
    assert "--scenes is -1" in uwdr("simulate", "-o", tmp_path / "out", "--scenes", -1, status=1)


def test_simulated_cues_agree_with_the_truth(uwdr, tmp_path):
    options = "--seed 900002 --scene sand --seconds 0.01 --width 400 --height 300 --pitch 40"
    uwdr(
        "simulate",
        "-o",
        tmp_path / "dive",
        *options.split(),
        "--marker-size=0.2",
        "--laser-spacing=0.1",
        "--baseline=0.12",
    )
    with closing(open_recording(tmp_path / "dive", scoring=True)) as recording:
        (frame,) = recording.read_frames()
    settings = Settings(marker_size=0.2, laser_spacing=0.1)
    camera_frame = CameraFrame.from_image(frame.rgb, frame.camera, None, settings, right=frame.right)
    prior_sets = measure_cues(CueInputs(camera_frame, frame.rgb, camera_frame.camera, settings), None)
    assert [priors.source for priors in prior_sets] == ["markers", "lasers", "stereo"]
    for priors in prior_sets:
        u, v = priors.rows[:, :2].round().astype(int).T
        assert np.median(priors.rows[:, 2] / frame.truth[v, u]) == pytest.approx(1, abs=0.02), priors.source
