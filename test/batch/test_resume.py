import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from recordings import read_directory_contents, write_bag, write_video
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore.io.images import read_depth, write_depth, write_image

# The journal and frame table written by release 0.2.0 with `--every 2`. Never regenerate them with later code.
RELEASED_RESULT = Path(__file__).parents[1] / "format_1/result"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_photo_directory(directory, seed=0, names="ab"):
    for index, name in enumerate(names):
        write_image(Path(directory) / f"{name}.png", make_underwater_image(seed=seed + index))
    return directory


def read_tree(directory):
    return read_directory_contents(Path(directory))


def read_without_archive(directory):
    return {name: data for name, data in read_tree(directory).items() if not name.startswith("superseded-")}


def run_failing_overwrite(uwdr, *options, seed=10):
    """Run an --overwrite that fails, and return its partial result, which contains only frame `a`."""
    write_photo_directory("bad", seed)
    Path("bad/b.png").write_text("not an image")
    assert "is kept" in uwdr("run", "bad", "-o", "out", "--overwrite", *options, status=1)
    return max(Path("out").glob("out.partial-*"), key=os.path.getmtime)


def test_complete_overwrite_deletes_partials_and_resume_never_restores_one(uwdr):
    uwdr("run", write_photo_directory("first"), "-o", "out")
    partial = run_failing_overwrite(uwdr)
    shutil.copytree(partial, "saved")
    uwdr("run", write_photo_directory("good", 20), "-o", "out", "--overwrite")
    expected = read_tree("out")
    assert not any("partial" in name for name in expected) and not partial.exists()

    shutil.copytree("saved", partial, copy_function=shutil.copy)  # With new modification times.
    assert "wrote 0 frames" in uwdr("run", "good", "-o", "out", "--resume")
    shutil.rmtree(partial)
    assert read_tree("out") == expected


def test_resume_completes_partial_overwrite(uwdr):
    uwdr("run", write_photo_directory("first", names="abc"), "-o", "out")
    run_failing_overwrite(uwdr, "--strength", 0.5)
    assert "wrote 0 frames" in uwdr("run", "first", "-o", "out", "--resume")
    write_photo_directory("bad", 10)
    assert "wrote 1 frames" in uwdr("run", "bad", "-o", "out", "--resume", "--strength", 0.5)
    uwdr("run", "bad", "-o", "expected", "--strength", 0.5)
    assert read_tree("out") == read_tree("expected")


def test_resume_archives_results_of_different_inputs_with_same_names(uwdr):
    for input_directory, seed in (("first", 0), ("second", 10)):
        write_video(Path(write_photo_directory(input_directory, seed)) / "clip.mp4", 2 + seed // 10)
        uwdr("run", input_directory, "-o", f"{input_directory}_expected")
    shutil.copytree("first_expected", "out")
    assert "superseded-1" in uwdr("run", "second", "-o", "out", "--resume")
    assert read_without_archive("out") == read_tree("second_expected")
    assert read_tree("out/superseded-1") == read_tree("first_expected")


def test_resume_compares_contents_and_not_paths_or_times(uwdr):
    write_bag(Path(write_photo_directory("card")) / "dive_bag", 2)
    for name in ("card/a.bmp", "card/c.bmp"):
        write_image(Path(name), make_underwater_image())
    uwdr("run", "card", "-o", "out")
    shutil.copytree("card", "copy", copy_function=shutil.copy)
    assert "wrote 0 frames" in uwdr("run", "copy", "-o", "out", "--resume")
    status = os.stat("card/c.bmp")
    write_image(Path("card/c.bmp"), make_underwater_image(seed=9))
    os.utime("card/c.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.path.getsize("card/c.bmp") == status.st_size
    assert "wrote 1 frames" in uwdr("run", "card", "-o", "out", "--resume")


def write_priors_or_depth(option, name, depth_m):
    if option == "--depth":
        write_depth(Path(f"given/{name}.npy"), make_depth_ramp(depth_m, depth_m))
    else:
        Path("given").mkdir(exist_ok=True)
        Path(f"given/{name}.csv").write_text(f"u,v,z\n80,100,{depth_m}\n")


@pytest.mark.parametrize("option", ["--priors", "--depth"])
@pytest.mark.parametrize(
    ("source", "names", "regenerated_count"), [("card", "ab", 1), ("a.mp4", ("000000", "000001"), 2)]
)
def test_corrected_priors_or_depth_are_applied(uwdr, option, source, names, regenerated_count):
    write_photo_directory("card")
    write_video(Path("a.mp4"), 2)
    for name in names:
        write_priors_or_depth(option, name, 1.5)
    uwdr("run", source, "-o", "out", option, "given")
    write_priors_or_depth(option, names[0], 3.0)
    assert f"wrote {regenerated_count} frames" in uwdr("run", source, "-o", "out", option, "given", "--resume")
    assert read_depth(Path(f"out/depth/{names[0]}.png"))[100, 80] == pytest.approx(3.0, rel=0.15)
    assert not Path("out/superseded-1").exists()


@pytest.mark.parametrize("file", ["restored/a.png", "depth/a.png", "sigma/b.png", "restored/clip.mp4"])
def test_deleted_result_is_regenerated(uwdr, file):
    write_video(Path(write_photo_directory("card")) / "clip.mp4", 1)
    uwdr("run", "card", "-o", "out")
    expected = read_tree("out")
    Path("out", file).unlink()
    assert "wrote 1 frames" in uwdr("run", "card", "-o", "out", "--resume")
    assert read_tree("out") == expected


def test_modified_result_is_archived_and_regenerated(uwdr):
    uwdr("run", write_photo_directory("card"), "-o", "out")
    expected = read_tree("out")
    os.truncate("out/restored/a.png", 100)
    uwdr("run", "card", "-o", "out", "--resume")
    assert read_without_archive("out") == expected
    assert os.path.getsize("out/superseded-1/restored/a.png") == 100


def test_changed_sequence_is_fully_regenerated(uwdr):
    uwdr("run", write_photo_directory("card", names="abc"), "-o", "out", "--rate", 5)
    Path("card/a.png").unlink()
    assert "wrote 2 frames" in uwdr("run", "card", "-o", "out", "--rate", 5, "--resume")


def test_resume_with_shorter_video_archives_extra_frames(uwdr):
    uwdr("run", write_video(Path("long.mp4"), 4), "-o", "out")
    shutil.copytree("out", "killed")
    Path("killed/frames.csv").unlink()
    header = Path("killed/progress.jsonl").read_text().splitlines()[0]
    Path("killed/progress.jsonl").write_text(header + '\n{"name": "", "ro')
    uwdr("run", write_video(Path("short.mp4"), 2), "-o", "expected")
    for directory in ("out", "killed"):
        uwdr("run", "short.mp4", "-o", directory, "--resume")
        assert read_without_archive(directory) == read_tree("expected")
        assert Path(directory, "superseded-1/restored/000003.png").exists()


def test_resume_rejects_changed_model_file(uwdr):
    from underwater_depth_restore.common.resources import get_resource_path

    shutil.copy(get_resource_path("models/umdepth.onnx"), "model.onnx")
    uwdr("run", write_photo_directory("card", names="a"), "-o", "out", "--model", "model.onnx")
    shutil.copy(RELEASED_RESULT.with_name("tiny.onnx"), "model.onnx")
    assert "started with model" in uwdr("run", "card", "-o", "out", "--model", "model.onnx", "--resume", status=1)


def copy_released_result(directory):
    """Copy RELEASED_RESULT to `directory`, with a placeholder image for each row of its frame table."""
    shutil.copytree(RELEASED_RESULT, directory)
    with open(f"{directory}/frames.csv", newline="") as table:
        for row in csv.DictReader(table):
            for subdirectory in ("restored", "depth"):
                write_image(
                    Path(directory, subdirectory, row["frame"].lstrip("'") + ".png"), np.zeros((2, 2, 3), np.uint8)
                )
    return read_tree(directory)


def test_released_result_is_resumed_without_file_loss(uwdr):
    released = copy_released_result("out")
    write_video(Path(write_photo_directory("in", names="ac")) / "clip.mp4", 3)
    assert "strength 1.0, not 0.5" in uwdr(
        "run", "in", "-o", "out", "--every", 2, "--strength", 0.5, "--resume", status=1
    )
    assert read_tree("out") == released

    uwdr("run", "in", "-o", "out", "--every", 2, "--resume")
    resumed = read_tree("out")
    for name in released.keys() - {"frames.csv", "progress.jsonl"}:
        assert resumed[name if "day2" in name else f"superseded-1/{name}"] == released[name]
    frames = [row.split(",")[0] for row in resumed["frames.csv"].decode().splitlines()[1:]]
    assert frames == ["a", "c", "clip/000000", "clip/000002", "day2/=b"]
    assert read_depth(Path("out/depth/clip/000002.png")).shape == (120, 160)
    assert "wrote 0 frames" in uwdr("run", "in", "-o", "out", "--every", 2, "--resume")


def test_released_partial_is_ignored_by_resume_and_deleted_by_overwrite(uwdr):
    copy_released_result("out")
    partial = copy_released_result("out/out.partial-abcd1234/out")
    uwdr("run", write_photo_directory("in", names="a"), "-o", "out", "--every", 2, "--resume")
    assert read_tree("out/out.partial-abcd1234/out") == partial
    uwdr("run", "in", "-o", "expected")
    uwdr("run", "in", "-o", "out", "--overwrite")
    assert read_without_archive("out") == read_tree("expected")


@pytest.mark.parametrize("has_journal", [True, False], ids=["0.2.0", "0.1.0"])
def test_released_result_is_overwritten(uwdr, has_journal):
    copy_released_result("out")
    if not has_journal:
        Path("out/progress.jsonl").unlink()
    uwdr("run", write_photo_directory("in", names="z"), "-o", "out", "--overwrite")
    assert {Path(name).stem for name in read_tree("out")} == {"z", "frames", "progress"}


def test_newer_journal_format_is_rejected(uwdr):
    Path("out").mkdir()
    Path("out/progress.jsonl").write_text(json.dumps({"uwdr": "9.0.0", "journal_format": 99}))
    assert "journal_format 99" in uwdr("run", write_photo_directory("in"), "-o", "out", "--resume", status=1)


def test_result_without_pose_columns_is_resumed_with_empty_pose_cells(uwdr):
    write_video(Path(write_photo_directory("in", names="a")) / "clip.mp4", 3)
    uwdr("run", "in", "-o", "out")
    header, *entries = map(json.loads, Path("out/progress.jsonl").read_text().splitlines())
    entries = [entry | {"rows": [row[:4] for row in entry["rows"]]} for entry in entries]
    rows = [",".join(map(str, row)) for entry in entries for row in entry["rows"]]
    Path("out/progress.jsonl").write_text("".join(json.dumps(line) + "\n" for line in (header, *entries)))
    Path("out/frames.csv").write_text("\n".join(["frame,stamp,scale_source,priors", *rows]))

    write_photo_directory("in", names="z")
    assert "wrote 1 frame" in uwdr("run", "in", "-o", "out", "--resume")
    _, *resumed_rows, new_row = Path("out/frames.csv").read_text().splitlines()
    assert resumed_rows == [row + "," * 15 for row in rows]
    assert new_row.startswith("z,,guess,0" + "," * 9) and new_row.count(",") == 18
