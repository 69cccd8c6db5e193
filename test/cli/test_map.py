import shutil
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from dive_truth import assert_poses_match_truth

pytest.importorskip("open3d", reason="needs the map extra")
from underwater_depth_restore import measure_length, open_surface
from underwater_depth_restore.batch.discovery import discover_inputs
from underwater_depth_restore.cli.main import main
from underwater_depth_restore.geometry.transforms import from_quaternion, make_transform
from underwater_depth_restore.io.images import write_image
from underwater_depth_restore.io.readers.sources import open_recording
from underwater_depth_restore.mapping.storage import load_reconstruction

OPTIONS = ("--keyframe-spacing", "0.06", "--voxel-size", "0.04", "--threads", "1")


@pytest.fixture(scope="module")
def frames(simulated_dive):
    with closing(open_recording(simulated_dive, scoring=True)) as recording:
        return list(islice(recording.read_frames(), 21))


@pytest.fixture(scope="module")
def dive_map(simulated_dive, tmp_path_factory):
    directory = tmp_path_factory.mktemp("map")
    assert main(["map", str(simulated_dive), "-o", str(directory), *OPTIONS]) == 0
    return directory


def get_true_length(frame, pixels):
    u, v = np.transpose(pixels)
    return np.linalg.norm(np.diff(frame.camera.rays(np.array(pixels)) * frame.truth[v, u, None], axis=0))


def test_trajectory_is_metric_and_level_with_the_bags_stamps(dive_map):
    rows = np.loadtxt(dive_map / "trajectory.txt")
    assert len(rows) == 45
    assert_poses_match_truth({row[0]: make_transform(from_quaternion(row[4:]), row[1:4]) for row in rows})


def measure_length_errors(directory, frame_name, frame):
    """Return the relative errors and sigmas of 40 random lengths of 0.2 to 1 m in the lower half of `frame`."""
    surface = open_surface(directory, frame_name)
    candidates = np.random.default_rng(0).integers((60, 144), (324, 250), (200, 2, 2))
    selected = [pixels for pixels in candidates if 0.2 < get_true_length(frame, pixels) < 1][:40]
    ratios = np.array([np.divide(measure_length(surface, ends)[:2], get_true_length(frame, ends)) for ends in selected])
    return np.abs(ratios[:, 0] - 1), ratios[:, 1]


def test_lengths_are_accurate_and_within_two_sigma(dive_map, frames):
    errors, sigmas = measure_length_errors(dive_map, 20, frames[20])
    assert np.median(errors) < 0.03 and np.mean(errors < 2 * sigmas) >= 0.9
    assert 0.005 < load_reconstruction(dive_map).relative_scale_sigma < 0.04


def test_resume_recomputes_only_missing_depth(uwdr, simulated_dive, dive_map, tmp_path):
    directory = shutil.copytree(dive_map, tmp_path / "map")
    kept, deleted, *_ = sorted(directory.glob("keyframes/*.npy"))
    deleted.unlink()
    mtime_ns = kept.stat().st_mtime_ns
    uwdr("map", simulated_dive, "-o", directory, *OPTIONS, "--resume")
    assert kept.stat().st_mtime_ns == mtime_ns
    assert deleted.read_bytes() == (dive_map / "keyframes" / deleted.name).read_bytes()


def test_photographs_have_no_scale_until_a_length_is_known(uwdr, frames, tmp_path):
    for index in 10, 0, 20, 5, 15:  # The names are not in the order of capture.
        write_image(tmp_path / f"{index * 3 % 25}.png", frames[index].rgb)
    write_image(tmp_path / "dark.png", frames[0].rgb * 0)
    command = "map", tmp_path, "-o", tmp_path / "map", "--threads", 1, "--voxel-size", 0.03, "--resume"
    output = uwdr(*command)
    assert "NO SCALE" in output and "NO SCALE" in (tmp_path / "map/trajectory.txt").read_text()
    assert "5 frames" in output and "black: dark" in output and "no calibration" in output
    assert len(discover_inputs([tmp_path]).photos) == 6

    known_m = get_true_length(frames[10], [(100, 220), (280, 220)])
    assert "Scale is from known length" in uwdr(*command, "--known-length", "5.PNG", 100, 220, 280, 220, known_m)
    pixels = (130, 220), (250, 200)
    length = measure_length(open_surface(tmp_path / "map", 15), pixels)
    assert length.value == pytest.approx(get_true_length(frames[5], pixels), rel=0.05)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (1, "", "use uwdr run"),
        (3, "", "different positions"),
        (3, "--known-length 7 0 0 9 9 1", "7 is not a frame"),
        (3, "--known-length 0 5 5 5 5 1", "two different pixels"),
        (3, "--known-length 0 0 0 9 9 1m", "five numbers"),
    ],
)
def test_invalid_input_is_refused_and_leaves_no_output(uwdr, frames, tmp_path, count, options, message):
    for index in range(count):
        write_image(tmp_path / f"in/{index}.png", frames[0].rgb[::2, ::2])
    assert message in uwdr("map", tmp_path / "in", "-o", tmp_path / "map", *options.split(), status=1)
    assert not (tmp_path / "map").exists()
