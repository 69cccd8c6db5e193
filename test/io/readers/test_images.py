import os

import numpy as np
from scenes import make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.io.images import read_image, write_image


def test_colliding_stems_get_unique_output_names(uwdr, tmp_path):
    names = {
        "IMG.jpg": "IMG.jpg",
        "IMG.png": "IMG.png_2",
        "IMG.png.png": "IMG.png",
        "IMG_1.jpg": "IMG_1",
        "img.tif": "img.tif",
        "raw/IMG.jpg": "IMG.jpg_2",
        "raw/other.png": "other",
    }
    for seed, name in enumerate(names):
        write_image(tmp_path / "in" / name, make_underwater_image(seed=seed))
    uwdr("run", tmp_path / "in", "-o", tmp_path / "out")
    assert len(os.listdir(tmp_path / "out/restored")) == len(names)
    for name, output_name in names.items():
        expected = Pipeline().process(read_image(tmp_path / "in" / name)).restored
        assert np.array_equal(read_image(tmp_path / f"out/restored/{output_name}.png"), expected)


def test_unreadable_files_are_reported(uwdr, tmp_path):
    photos = tmp_path / "in"
    for name in ("a.jpg", "day2/b.jpg"):
        write_image(photos / name, make_underwater_image())
    for name in ("a.GPR", "notes.txt"):
        (photos / name).touch()
    for options in ((), ("--overwrite",)):
        output = uwdr("run", photos, "-o", photos / "out", *options)
        assert "wrote 2 frames" in output and "skipped" not in output

    invalid_names = ("c.HEIC", "d.png", "e.CR2", "f.jxl", "g.mp4", "h.mcap")
    for name in invalid_names:
        (photos / name).write_text("nonsense")
    output = uwdr("run", photos, "-o", tmp_path / "out", status=1)
    assert all(f"skipped {photos / name}" in output for name in invalid_names)
    assert "6 failed" in output and "contains 2 of 6 frames" in output


def test_panorama_in_directory_with_symlink_cycles_is_processed_once(uwdr, tmp_path):
    write_image(tmp_path / "in/a.png", np.tile(make_underwater_image()[:16], (1, 210, 1)))
    for name in ("here", "there"):
        (tmp_path / "in" / name).symlink_to(".")
    assert "wrote 1 frames" in uwdr("run", tmp_path / "in", "-o", tmp_path / "out")
