import os
import random
import subprocess
import sys

import pytest
from recordings import write_bag
from scenes import make_underwater_image

from underwater_depth_restore.batch.discovery import discover_inputs
from underwater_depth_restore.common.errors import InputError
from underwater_depth_restore.io.images import write_image


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def test_single_raw_directory_is_searched_recursively(tmp_path):
    create_files(tmp_path, "raw/a.jpg", "raw/clip.mp4", "raw/b.360", "raw/c.INSV", "raw/day2/a.jpg", "raw/day2/x/y.png")
    input_set = discover_inputs([tmp_path])
    assert list(input_set.photos) == ["a", "raw/day2/a", "raw/day2/x/y"]
    assert [clip.name for clip in input_set.clips] == ["raw/b", "raw/c", "raw/clip"]
    assert not input_set.notes and not input_set.errors


def test_data_set_companion_files_are_not_frames(tmp_path):
    create_files(tmp_path, "rgb/a.png", "depth/a.png", "depth/orphan.png", "reference/old/a.png", "rgb/clip.mp4")
    input_set = discover_inputs([tmp_path])
    assert list(input_set.photos) == ["a"] and [clip.name for clip in input_set.clips] == ["rgb/clip"]
    assert input_set.notes == {"ignored, not a frame of its data set": "depth/orphan.png, reference/old/a.png"}


def test_extra_files_in_bag_directory_are_reported(tmp_path):
    create_files(write_bag(tmp_path / "dive", 1), "gopro.mp4", "stills/a.jpg")
    assert list(discover_inputs([tmp_path]).notes.values()) == ["dive/gopro.mp4, dive/stills"]


def test_ignored_files_are_grouped_by_suffix(tmp_path):
    create_files(tmp_path, "a.jpg", "z.braw", *(f"{index:02d}.xmp" for index in range(25)))
    notes = discover_inputs([tmp_path]).notes
    assert notes["ignored, unknown file type .braw"] == "z.braw"
    assert notes["ignored, unknown file type .xmp"].endswith("19.xmp and 5 more")


def test_error_for_directory_without_media_lists_its_files(tmp_path):
    create_files(tmp_path, "clip.r3d")
    with pytest.raises(InputError, match=r"clip\.r3d"):
        discover_inputs([tmp_path])


@pytest.mark.parametrize("seed", range(20))
def test_every_file_of_random_tree_is_either_read_or_reported(tmp_path, seed):
    generator = random.Random(seed)
    directories = ["raw", "images", "depth", "reference", "sparse", "day", ".cache"]
    suffixes = [".jpg", ".png", ".mp4", ".insv", ".mcap", ".gpr", ".csv", ".xyz", ""]
    names = {
        "/".join([*generator.choices(directories, k=generator.randrange(4)), f"f{index}{generator.choice(suffixes)}"])
        for index in range(generator.randrange(2, 12))
    }
    create_files(tmp_path, "first.jpg", *names)
    input_set = discover_inputs([tmp_path])
    reported_paths = {tmp_path / name for text in input_set.notes.values() for name in text.split(", ")}
    for path in (tmp_path / name for name in names):
        is_reported = not reported_paths.isdisjoint((path, *path.parents)) or any(
            str(path) in error for error in input_set.errors
        )
        assert (path in input_set.files) != is_reported, path


def test_unreadable_directory_is_reported_and_others_are_processed(tmp_path):
    for name in ("raw/a.png", "locked/b.png"):
        write_image(tmp_path / "in" / name, make_underwater_image())
    (tmp_path / "in/locked").chmod(0)
    # Drop the two capabilities that let root bypass file permissions.
    drop_capabilities = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [sys.executable, "-m", "underwater_depth_restore.cli", "run", tmp_path / "in", "-o", tmp_path / "out"]
    completed = subprocess.run([*drop_capabilities, *command], capture_output=True, text=True)
    (tmp_path / "in/locked").chmod(0o700)
    assert completed.returncode == 1 and "locked: the directory cannot be read: Permission denied" in completed.stderr
    assert (tmp_path / "out/restored/raw/a.png").exists()
