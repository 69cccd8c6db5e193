import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from recordings import read_directory_contents, read_frames, write_bag, write_video
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore.io.images import read_depth, write_depth, write_image
from underwater_depth_restore.io.writers.base import create_frame_filter


@pytest.fixture(scope="module")
def input_tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("survey")
    for index in range(40):
        write_image(
            root / f"day{index % 2}/{'raw' if index % 4 else 'best'}/IMG_{index}.JPG", make_underwater_image(seed=index)
        )
    write_image(root / "day0/clip.jpg", make_underwater_image())
    write_video(root / "day0/clip.mov", 12, audio_duration_s=1)
    write_bag(root / "day1/dive_bag", 4)
    return root


@pytest.fixture(scope="module")
def expected_files(input_tree, tmp_path_factory):
    from underwater_depth_restore.cli.main import main

    output_directory = tmp_path_factory.mktemp("expected")
    assert main(["run", str(input_tree), "-o", str(output_directory), "--image-format", "jpg"]) == 0
    return read_directory_contents(output_directory)


def test_output_mirrors_input_tree(expected_files):
    names = {"day0/best/IMG_4.JPG", "day1/raw/IMG_1.JPG", "day0/clip.jpg", "day0/clip.mov.mp4", "day1/dive_bag.mcap"}
    assert {f"restored/{name}" for name in names} | {"depth/day0/best/IMG_4.png"} < expected_files.keys()
    assert len(expected_files) == 3 * 41 + 2 + 2 and len(expected_files["frames.csv"].splitlines()) == 1 + 43


def test_process_pool_output_matches_serial_output(uwdr, input_tree, expected_files, tmp_path):
    uwdr("run", input_tree, "-o", tmp_path, "--image-format", "jpg", "--jobs", 2)
    assert read_directory_contents(tmp_path) == expected_files


def test_dask_output_matches_serial_output(uwdr, input_tree, expected_files, tmp_path):
    distributed = pytest.importorskip("distributed", reason="requires the offline extra")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        uwdr("run", input_tree, "-o", tmp_path, "--image-format", "jpg", "--cluster", cluster.scheduler_address)
    assert read_directory_contents(tmp_path) == expected_files


@pytest.mark.parametrize(("stop_signal", "jobs"), [(signal.SIGKILL, "2"), (signal.SIGTERM, "1")])
def test_killed_run_resumes_to_identical_output(uwdr, input_tree, expected_files, tmp_path, stop_signal, jobs):
    command = ["run", str(input_tree), "-o", str(tmp_path), "--image-format", "jpg"]
    with subprocess.Popen([sys.executable, "-m", "underwater_depth_restore.cli", *command, "--jobs", jobs]) as process:
        while process.poll() is None and len(list(tmp_path.glob("depth/*/*/*.png"))) < 3:
            time.sleep(0.005)
        process.send_signal(stop_signal)
    assert process.returncode in (-signal.SIGKILL, 130) and read_directory_contents(tmp_path) != expected_files
    video_mtimes_ns = (
        {path: os.stat(path).st_mtime_ns for path in tmp_path.glob("restored/day0/*.mp4")} if jobs == "1" else {}
    )
    assert "--overwrite" in uwdr(*command, status=1)
    assert "strength 1.0, not 0.5" in uwdr(*command, "--resume", "--strength", 0.5, status=1)
    uwdr(*command, "--resume")
    assert read_directory_contents(tmp_path) == expected_files and all(
        os.stat(path).st_mtime_ns == mtime_ns for path, mtime_ns in video_mtimes_ns.items()
    )
    assert "wrote 0 frames" in uwdr(*command, "--resume")


def test_resume_processes_only_failed_and_new_inputs(uwdr, tmp_path):
    write_image(tmp_path / "in/a.png", make_underwater_image())
    (tmp_path / "in/b.png").touch()
    uwdr("run", tmp_path / "in", "-o", tmp_path / "out", status=1)
    for name in ("b.png", "c.png"):
        write_image(tmp_path / "in" / name, make_underwater_image())
    assert "wrote 2 frames" in uwdr("run", tmp_path / "in", "-o", tmp_path / "out", "--resume")


def test_multiple_inputs_get_unique_names_and_every_subsamples_only_video(uwdr, tmp_path):
    for name in ("a/photos/x.png", "b/photos/x.png"):
        write_image(tmp_path / name, make_underwater_image())
    inputs = tmp_path / "a/photos", tmp_path / "b/photos", write_video(tmp_path / "dive.mkv", 12)
    uwdr("run", *inputs, "-o", tmp_path / "out", "--every", "0.5s")
    frame_names = {f"dive/{index:06d}.png" for index in (0, 5, 10)}
    assert read_directory_contents(tmp_path / "out/restored").keys() == frame_names | {
        "a/photos/x.png",
        "b/photos/x.png",
    }
    assert "one video or bag" in uwdr(
        "run", inputs[2], write_bag(tmp_path / "c.mcap"), "-o", tmp_path / "o.mp4", status=1
    )


@pytest.mark.parametrize(
    ("every", "expected_indices"), [("", range(9)), ("4", [0, 4, 8]), (".25", [0, 3, 5, 8]), ("1S", [0])]
)
def test_frame_filter_selects_by_count_or_interval(every, expected_indices):
    is_selected = create_frame_filter(every)
    assert [index for index in range(9) if is_selected(7 + index / 10)] == list(expected_indices)


def test_depth_directory_must_mirror_input_if_frame_names_collide(uwdr, tmp_path):
    for day, depth_m in (("a", 2), ("b", 3)):
        write_image(tmp_path / f"in/{day}/x.png", make_underwater_image())
        write_depth(tmp_path / f"maps/{day}/x.npy", make_depth_ramp(depth_m, depth_m))
    uwdr("run", tmp_path / "in", "-o", tmp_path / "out", "--depth", tmp_path / "maps")
    assert [read_depth(tmp_path / f"out/depth/{day}/x.png").mean() for day in "ab"] == [2, 3]
    assert "must mirror" in uwdr("run", tmp_path / "in", "-o", tmp_path / "o", "--depth", tmp_path / "maps/a", status=1)


def test_invalid_model_aborts_run_without_output(uwdr, input_tree, tmp_path):
    assert "missing.onnx" in uwdr("run", input_tree, "-o", tmp_path / "out", "--model", "missing.onnx", status=1)
    assert not (tmp_path / "out").exists()


def test_split_ros1_bag_is_one_recording(uwdr, tmp_path):
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC)
    message_types = store.types
    (tmp_path / "in").mkdir()
    for segment_index, name in enumerate(("dive_2024-05-01-10-00-00_0.bag", "dive_2024-05-01-10-05-00_1.bag")):
        with Writer(tmp_path / "in" / name) as bag:
            connection = bag.add_connection("/image", "sensor_msgs/msg/Image", typestore=store)
            for index in (2 * segment_index, 2 * segment_index + 1):
                header = message_types["std_msgs/msg/Header"](
                    0, message_types["builtin_interfaces/msg/Time"](1 + index, 0), "camera"
                )
                image = message_types[connection.msgtype](
                    header, 120, 160, "rgb8", 0, 480, make_underwater_image().ravel()
                )
                bag.write(connection, (1 + index) * 10**9, store.serialize_ros1(image, connection.msgtype))
    assert "wrote 4 frames" in uwdr("run", tmp_path / "in", "-o", tmp_path / "bag_only")
    write_image(tmp_path / "in/a.png", make_underwater_image())
    uwdr("run", tmp_path / "in", "-o", tmp_path / "tree")
    (bag,) = (tmp_path / "tree/restored").glob("*.mcap")
    assert np.diff([frame.stamp for frame in read_frames(bag)]).tolist() == [1, 1, 1]


def test_directory_does_not_shadow_builtin_model_name(uwdr, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "umdepth").mkdir()
    write_image(tmp_path / "in/a.png", make_underwater_image())
    assert "wrote 1 frames" in uwdr("run", "in", "-o", "out")


def test_stamp_1_ms_out_of_order_does_not_restart_the_every_schedule():
    assert list(filter(create_frame_filter("2s"), [10, 9.999, 11, 12, 11.999, 13, 14])) == [10, 12, 14]
