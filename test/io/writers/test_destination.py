import os
import resource
import shutil
from contextlib import contextmanager

import pytest
from recordings import read_directory_contents, read_frames, write_bag, write_video
from scenes import make_underwater_image

from underwater_depth_restore.io.images import write_image

OUTPUT_NAMES = ["out", "out.mp4", "out.mkv", "out.avi", "out.mcap", "out.db3", "out_bag"]


@contextmanager
def limit_file_size(max_file_bytes):
    """Simulate a full disk: a write beyond `max_file_bytes` in any file fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def count_frames(path):
    return len(read_frames(path / "restored" if path.name == "out" else path))


@pytest.mark.parametrize("name", ["dive_bag", "dive.mcap", "dive.db3", "dive.mp4", "notes_bag", "notes"])
def test_overwrite_rejects_foreign_files(uwdr, tmp_path, name):
    source = write_bag(tmp_path / "in", 2)
    target = tmp_path / name
    if name.startswith("notes"):
        write_image(target / "depth/a.png", make_underwater_image())
        (target / "metadata.yaml").write_text("diver: Ana\n")
        (target / "frames.csv").write_text("frame,species\n")
    else:
        (write_video if name.endswith("mp4") else write_bag)(target, 2)
    original_files = read_directory_contents(tmp_path)
    assert "not an earlier result" in uwdr("run", source, "-o", target, "--overwrite", status=1)
    assert read_directory_contents(tmp_path) == original_files


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_existing_result_is_replaced_only_by_complete_result(uwdr, tmp_path, name):
    output_path = tmp_path / "results" / name
    uwdr("run", write_bag(tmp_path / "long", 5), "-o", output_path)
    notes_path = (
        output_path / "restored" if name == "out" else output_path if output_path.is_dir() else output_path.parent
    ) / "notes.txt"
    notes_path.write_text("user notes")
    original_files = read_directory_contents(output_path.parent)

    truncated_bag = write_bag(tmp_path / "cut.db3", 12)
    os.truncate(truncated_bag, truncated_bag.stat().st_size - 200_000)
    assert "is kept" in uwdr("run", truncated_bag, "-o", output_path, "--overwrite", status=1)
    (partial,) = output_path.parent.rglob("*.partial-*")
    assert count_frames(partial / name) > 5
    shutil.rmtree(partial)
    assert read_directory_contents(output_path.parent) == original_files

    uwdr("run", write_bag(tmp_path / "short", 2), "-o", output_path, "--overwrite")
    assert count_frames(output_path) == 2 and notes_path.read_text() == "user notes"
    assert not list(output_path.parent.rglob("*partial*"))


def test_foreign_image_in_result_blocks_overwrite(uwdr, tmp_path):
    uwdr("run", write_bag(tmp_path / "in", 1), "-o", tmp_path / "out")
    write_image(tmp_path / "out/restored/000001.png", make_underwater_image())
    assert "000001.png" in uwdr("run", write_bag(tmp_path / "in2", 2), "-o", tmp_path / "out", "--overwrite", status=1)


def test_save_water_overwrites_only_generated_water_file(uwdr, tmp_path):
    video = write_video(tmp_path / "dive.mp4", 2)
    water_path = tmp_path / "site/water.yaml"
    command = "run", video, "-o", tmp_path / "out", "--overwrite", "--save-water"
    uwdr(*command, water_path)
    uwdr(*command, water_path)
    (tmp_path / "link.yaml").symlink_to(video)
    (tmp_path / "user.yaml").write_text(f"# Measured with a meter.\n{water_path.read_text()}")
    original_files = read_directory_contents(tmp_path)
    assert "the input" in uwdr(*command, video, status=1)
    assert "the input" in uwdr(*command, tmp_path / "link.yaml", status=1)
    assert "the input" in uwdr(*command, water_path, "--water-file", water_path, status=1)
    assert "not an earlier result" in uwdr(*command, tmp_path / "user.yaml", status=1)
    assert "part of the output" in uwdr(*command, tmp_path / "out/restored/new.png", status=1)
    assert read_directory_contents(tmp_path) == original_files


def test_report_does_not_overwrite_frame_table(uwdr, tmp_path):
    bag = write_bag(tmp_path / "in", 1)
    uwdr("run", bag, "-o", tmp_path / "out")
    assert "frames.csv" in uwdr("evaluate", bag, "-o", tmp_path / "out", "--overwrite", status=1)


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_write_error_is_one_line_and_preserves_existing_result(uwdr, tmp_path, name):
    bag = write_bag(tmp_path / "in", 8)
    output_path = tmp_path / "results" / name
    with limit_file_size(8_000):
        assert f"cannot write {output_path}" in uwdr("run", bag, "-o", output_path, status=1)
    assert set(read_directory_contents(output_path.parent)) == set()
    uwdr("run", bag, "-o", output_path, "--overwrite")
    original_files = read_directory_contents(output_path.parent)
    with limit_file_size(max(map(len, original_files.values())) - 100):  # Fail in the last 100 bytes.
        assert f"cannot write {output_path}" in uwdr("run", bag, "-o", output_path, "--overwrite", status=1)
    assert read_directory_contents(output_path.parent) == original_files


def test_evaluate_and_simulate_report_write_errors(uwdr, tmp_path):
    bag = write_bag(tmp_path / "in", 1)
    with limit_file_size(2000):
        assert "report.html: File too large" in uwdr("evaluate", bag, "-o", tmp_path / "report", status=1)
    assert not read_directory_contents(tmp_path / "report")
    pytest.importorskip("embreex")
    with limit_file_size(900_000):
        assert "cannot write" in uwdr("simulate", "-o", tmp_path / "dive.db3", "--seconds", 1, status=1)


@pytest.mark.parametrize("stem", [os.fsdecode("plongée".encode("latin-1")), "dive #3 ?50%41"])
def test_non_utf8_and_url_characters_in_file_names_round_trip(uwdr, tmp_path, stem):
    input_directory = tmp_path / stem
    write_image(input_directory / f"{stem}.png", make_underwater_image())
    source = input_directory
    for suffix in ("_out", ".mp4", ".db3", "_bag", ".mcap"):
        for options in ((), ("--overwrite",)):
            assert "wrote 1 frames" in uwdr("run", source, "-o", tmp_path / f"{stem}{suffix}", *options)
        source = source if suffix == "_out" else tmp_path / f"{stem}{suffix}"
    assert (tmp_path / f"{stem}_out/restored/{stem}.png").exists()
    assert len(list(tmp_path.iterdir())) == 6
    uwdr("evaluate", input_directory, "-o", tmp_path / "report")
    assert "does not exist" in uwdr("run", input_directory / stem, "-o", tmp_path / "none", status=1)
