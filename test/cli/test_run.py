import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
from recordings import read_frames, write_bag
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.images import read_depth, read_image, write_depth, write_image
from underwater_depth_restore.messages.header import get_stamp_ns


def test_image_with_priors_matches_python_api(uwdr, tmp_path):
    write_image(tmp_path / "=a.png", make_underwater_image())
    (tmp_path / "p.csv").write_text("u,v,z\n80,100,1.5\n")
    uwdr(
        "run",
        tmp_path / "=a.png",
        "-o",
        tmp_path / "out",
        "--priors",
        tmp_path / "p.csv",
        "--clouds",
        "--cloud-max-error",
        9,
    )
    result = Pipeline().process(make_underwater_image(), [[80, 100, 1.5]])
    assert np.array_equal(read_image(tmp_path / "out/restored/=a.png"), result.restored)
    assert read_depth(tmp_path / "out/depth/=a.png")[100, 80] == pytest.approx(result.depth[100, 80], abs=1e-3)
    header, body = (tmp_path / "out/clouds/=a.ply").read_bytes().split(b"end_header\n")
    assert body and f"element vertex {len(body) // 15}\n".encode() in header
    assert "'=a," in (tmp_path / "out/frames.csv").read_text()


def test_saved_water_file_is_accepted_by_next_run(uwdr, tmp_path):
    write_image(tmp_path / "in/a.jpg", make_underwater_image())
    write_depth(tmp_path / "maps/a.npy", make_depth_ramp())
    command = "run", tmp_path / "in", "--depth", tmp_path / "maps", "-o"
    uwdr(*command, tmp_path / "first", "--save-water", tmp_path / "w.yaml")
    uwdr(*command, tmp_path / "second", "--water-file", tmp_path / "w.yaml", "--lock-exposure", "--linear-output")
    assert read_image(tmp_path / "second/restored/a.png").dtype == np.uint16


@pytest.mark.parametrize("name", ["out_bag", "out.bag", "out.mcap", "out.db3"])
def test_bag_to_bag_preserves_stamps(uwdr, tmp_path, name):
    uwdr("run", write_bag(tmp_path / "in"), "-o", tmp_path / name)
    for topic in ("/restored/image", "/depth/image", "/depth/camera_info"):
        assert [get_stamp_ns(message) for *_, message in Bag(tmp_path / name).read_messages([topic])] == [
            (50 + index) * 10**8 for index in range(6)
        ]


def test_side_by_side_video_has_input_timing_and_triple_width(uwdr, tmp_path):
    uwdr("run", write_bag(tmp_path / "in"), "-o", tmp_path / "out.mp4", "--side-by-side")
    frames = read_frames(tmp_path / "out.mp4")
    assert [frame.stamp for frame in frames] == pytest.approx(np.arange(6) / 10)
    assert frames[0].rgb.shape == (120, 480, 3)


def test_sigint_leaves_valid_partial_output(uwdr, tmp_path, monkeypatch):
    process = Pipeline.process

    def process_and_interrupt(self, *arguments, stamp, **keywords):
        if stamp > 5.15:
            signal.raise_signal(signal.SIGINT)
        return process(self, *arguments, stamp=stamp, **keywords)

    monkeypatch.setattr(Pipeline, "process", process_and_interrupt)
    assert "3 of 6 frames" in uwdr("run", write_bag(tmp_path / "in"), "-o", tmp_path / "out.mcap", status=130)
    assert len(read_frames(tmp_path / "out.mcap")) == 3


def test_overwrite_requires_flag_and_never_replaces_input(uwdr, tmp_path):
    bag = write_bag(tmp_path / "in_bag", 2)
    uwdr("run", bag, "-o", tmp_path / "out")
    assert "--overwrite" in uwdr("run", bag, "-o", tmp_path / "out", status=1)
    uwdr("run", bag, "-o", tmp_path / "out", "--overwrite", "--model", "missing.onnx", status=1)
    assert len(list((tmp_path / "out/restored").iterdir())) == 2
    uwdr("run", bag, "-o", tmp_path / "out", "--overwrite")
    assert "the input" in uwdr("run", bag, "-o", bag, "--overwrite", status=1)
    assert "the input" in uwdr("run", tmp_path / "out/restored", "-o", tmp_path / "out", "--overwrite", status=1)
    shutil.copytree(tmp_path / "out/depth", tmp_path / "user/depth")
    assert "not an earlier result" in uwdr("run", bag, "-o", tmp_path / "user", "--overwrite", status=1)


def test_ambiguous_image_topic_error_lists_candidates(uwdr, tmp_path):
    bag = write_bag(tmp_path / "in", 1, ("left/image", "right/image"))
    assert "/left/image, /right/image with --image-topic" in uwdr("run", bag, "-o", tmp_path / "out", status=1)
    uwdr("run", bag, "-o", tmp_path / "out", "--image-topic", "right/image")


@pytest.mark.parametrize(
    ("name", "options", "expected_error"),
    [
        ("missing.png", [], "does not exist"),
        ("bad.png", [], "not an image"),
        ("bad.mp4", [], "not a readable video"),
        ("bad.mcap", [], "not a readable bag"),
        ("bad.png", ["--water-type", "murky"], "unknown water_type"),
    ],
)
def test_invalid_input_prints_one_line_error(uwdr, tmp_path, name, options, expected_error):
    if name.startswith("bad"):
        (tmp_path / name).write_text("nonsense")
    assert expected_error in uwdr("run", tmp_path / name, "-o", tmp_path / "out", *options, status=1)
    assert not (tmp_path / "out").exists()


def test_corrupt_image_does_not_stop_other_images(uwdr, tmp_path):
    for name in ("a.png", "c.png", "c.jpg"):
        write_image(tmp_path / "in" / name, make_underwater_image())
    (tmp_path / "in/b.png").touch()
    assert "b.png" in uwdr("run", tmp_path / "in", "-o", tmp_path / "out", status=1)
    assert len(list((tmp_path / "out/restored").iterdir())) == 3


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run in/first.mcap -o out.mp4", ["camera: frozen (in 2 frames, starting with 000002)"]),
        ("run in/first.mcap -o out", ["camera: frozen (in 2 frames, starting with 000002)"]),
        ("run in -o out", ["camera (first): frozen (in 2 frames", "camera (second): frozen (in 1 frames"]),
        ("fit-water in/first.mcap -o water.yaml", ["camera: frozen (in 2 frames"]),
    ],
)
def test_frame_warnings_are_printed_per_clip(uwdr, tmp_path, monkeypatch, command, expected):
    process = Pipeline.process

    def process_with_warning(self, *arguments, stamp, **keywords):
        warnings = {"camera": "frozen"} if 5.15 < stamp < 5.35 else {}
        return replace(process(self, *arguments, stamp=stamp, **keywords), problems=warnings)

    monkeypatch.setattr(Pipeline, "process", process_with_warning)
    monkeypatch.chdir(tmp_path)
    write_bag(tmp_path / "in/first.mcap", 5)
    write_bag(tmp_path / "in/second.mcap", 3)
    output = uwdr(*command.split())
    assert all(line in output for line in expected), output
