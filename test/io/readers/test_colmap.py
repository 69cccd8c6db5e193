import numpy as np
import pytest
from scenes import make_underwater_image

from underwater_depth_restore.io.images import read_depth, write_image

pytest.importorskip("pycolmap", reason="this needs the offline extra")


def write_wall_model(directory, image_names, depth):
    """Write a COLMAP model in which every image observes a wall at `depth` from the origin."""
    directory.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(0).uniform((5, 5), (155, 115), (80, 2))
    (directory / "cameras.txt").write_text("1 SIMPLE_PINHOLE 160 120 150 80 60\n")
    observations = " ".join(f"{u} {v} {index + 1}" for index, (u, v) in enumerate(pixels))
    images = (f"{index + 1} 1 0 0 0 0 0 0 1 {name}\n{observations}\n" for index, name in enumerate(image_names))
    (directory / "images.txt").write_text("".join(images))
    with (directory / "points3D.txt").open("w") as file:
        for index, (x, y) in enumerate((pixels - (80, 60)) * depth / 150):
            track = " ".join(f"{image_id + 1} {index}" for image_id in range(len(image_names)))
            file.write(f"{index + 1} {x} {y} {depth} 0 0 0 1 {track}\n")
    return directory


def write_photos(directory, *names):
    for name in names:
        write_image(directory / name, make_underwater_image())
    return directory


def read_scale_sources(directory):
    rows = (line.split(",") for line in (directory / "frames.csv").read_text().splitlines()[1:])
    return {row[0]: row[2] for row in rows}


@pytest.mark.parametrize("command", ["run -o out", "run -o out.mcap", "fit-water -o water.yaml", "evaluate -o out"])
def test_name_matching_two_directories_is_rejected(uwdr, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    photos = write_photos(tmp_path / "in", "day1/images/IMG_0.jpg", "day2/images/IMG_0.jpg")
    model = write_wall_model(tmp_path / "model", ["IMG_0.jpg"], 3)
    output = uwdr(*command.split(), photos, "--colmap", model, "--colmap-scale", 1, status=1)
    assert "day1/images/IMG_0.jpg or" in output and "day2/images/IMG_0.jpg" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "model"]


@pytest.mark.parametrize("image_name", ["day1/IMG_0.jpg", "day1\\IMG_0.jpg"])
def test_name_with_directory_matches_only_that_directory(uwdr, tmp_path, image_name):
    photos = write_photos(tmp_path / "in", "day1/IMG_0.jpg", "day2/IMG_0.jpg")
    model = write_wall_model(tmp_path / "model", [image_name], 3)
    uwdr("run", photos, "-o", tmp_path / "out", "--colmap", model, "--colmap-scale", 1)
    assert read_scale_sources(tmp_path / "out") == {"day1/IMG_0": "priors", "day2/IMG_0": "guess"}


def test_largest_submodel_is_used_and_reloaded_when_changed(uwdr, tmp_path):
    photos = write_photos(tmp_path / "in", "a.jpg", "b.jpg", "c.jpg")
    write_wall_model(tmp_path / "project/sparse/0", ["a.jpg"], 7)
    write_wall_model(tmp_path / "project/sparse/1", ["b.jpg", "c.jpg"], 3)
    command = "run", photos, "-o", tmp_path / "out", "--colmap", tmp_path / "project", "--colmap-scale", 1, "--resume"
    output = uwdr(*command)
    assert "sparse/1 (2 images), and not" in output and "sparse/0 (1 images)" in output
    assert read_scale_sources(tmp_path / "out") == {"a": "guess", "b": "priors", "c": "priors"}
    write_wall_model(tmp_path / "project/sparse/1", ["b.jpg", "c.jpg"], 2)
    uwdr(*command)
    assert np.nanmedian(read_depth(tmp_path / "out/depth/b.png")) == pytest.approx(2, rel=0.05)
