import csv

import cv2
import numpy as np
import pytest
from dive_truth import assert_poses_match_truth
from PIL import Image
from recordings import read_frames
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.geometry.transforms import from_quaternion, make_transform
from underwater_depth_restore.io.images import read_depth, write_depth, write_image
from underwater_depth_restore.io.result_directory import DepthGeometry
from underwater_depth_restore.io.writers.depth_maps import encode_depth_maps
from underwater_depth_restore.io.writers.directory import DirectoryWriter
from underwater_depth_restore.io.writers.formats import OutputSettings, select_writer_class


@pytest.mark.parametrize("name", ["model.ply", "depth.EXR", "depth.npy", "out.webm", "out.webp", "frames.csv"])
def test_unsupported_output_format_is_rejected(uwdr, tmp_path, name):
    write_image(tmp_path / "a.png", make_underwater_image())
    assert "format is not supported" in uwdr("run", tmp_path / "a.png", "-o", tmp_path / name, status=1)
    assert not (tmp_path / name).exists()


def test_directory_name_may_contain_dots(tmp_path):
    (tmp_path / "existing.ply").mkdir()
    for name in ("dive.2024", "out.v2", "site.north", "existing.ply"):
        assert select_writer_class(tmp_path / name, OutputSettings()) is DirectoryWriter
    assert select_writer_class(tmp_path / "model.ply", OutputSettings(format="folder")) is DirectoryWriter


def test_non_metric_depth_png_is_tagged_and_has_sigma_map(uwdr, tmp_path):
    write_image(tmp_path / "a.png", make_underwater_image())
    uwdr("run", tmp_path / "a.png", "-o", tmp_path / "guessed")
    for subdirectory in ("depth", "sigma"):
        with Image.open(tmp_path / f"guessed/{subdirectory}/a.png") as image:
            assert image.text["scale_source"] == "guess" and "NOT METRIC" in image.text["Description"]
    result = Pipeline().process(make_underwater_image())
    expected = np.where(np.isfinite(result.depth), result.sigma, np.nan)
    np.testing.assert_allclose(read_depth(tmp_path / "guessed/sigma/a.png"), expected, atol=1.1e-3)

    reuse_command = "run", tmp_path / "a.png", "-o", tmp_path / "reused", "--depth"
    assert "not metric" in uwdr(*reuse_command, tmp_path / "guessed/depth", status=1)

    write_depth(tmp_path / "a.npy", make_depth_ramp())
    uwdr("run", tmp_path / "a.png", "-o", tmp_path / "given", "--depth", tmp_path / "a.npy")
    with Image.open(tmp_path / "given/depth/a.png") as image:
        geometry = DepthGeometry.from_json(image.text.pop("geometry"))
        assert geometry == DepthGeometry(result.camera, is_calibrated=False, scale_error=0)
        assert image.text == {"Description": "Depth along the optical axis, millimetres", "scale_source": "given"}
    uwdr(*reuse_command, tmp_path / "given/depth")


def test_sigma_rounds_up_and_saturates():
    depth = np.array([[2, 2, 2, 2, np.inf, np.nan]], np.float32)
    sigma = np.array([[0.25, 0.0001, 99, np.nan, np.inf, np.nan]], np.float32)
    _, encoded = encode_depth_maps(depth, sigma, "priors")
    decoded = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED)
    assert decoded.tolist() == [[250, 1, 65535, 65535, 0, 0]]


def test_frame_table_excludes_tracked_points_from_prior_count(uwdr, simulated_dive, tmp_path):
    frames = read_frames(simulated_dive)[:12]
    (tmp_path / "priors").mkdir()
    for frame in frames:
        write_image(tmp_path / f"in/{frame.name}.png", frame.rgb)
    (tmp_path / f"priors/{frames[-1].name}.csv").write_text("u,v,z\n190,250,2\n")
    uwdr("run", tmp_path / "in", "-o", tmp_path / "out", "--rate", 10, "--priors", tmp_path / "priors")
    with (tmp_path / "out/frames.csv").open(newline="") as table:
        assert [int(row["priors"]) for row in csv.DictReader(table)] == [0] * 11 + [1]
    pipeline = Pipeline()
    assert max(pipeline.process(frame.rgb, stamp=frame.stamp).prior_count for frame in frames) > 20


def test_frame_table_poses_match_the_true_trajectory(uwdr, simulated_dive, tmp_path):
    uwdr("run", simulated_dive, "-o", tmp_path / "out")
    with (tmp_path / "out/frames.csv").open(newline="") as table:
        header, *rows = csv.reader(table)
    assert ",".join(header[:12]) == "frame,stamp,scale_source,priors,x,y,z,qx,qy,qz,qw,position_sigma"
    cells = {float(row[1]): np.array(row[4:12], float) for row in rows if row[4]}
    assert_poses_match_truth(
        {stamp: make_transform(from_quaternion(row[3:7]), row[:3]) for stamp, row in cells.items()}
    )
    assert not any(row[header.index("standoff")] for row in rows)  # There is only a seabed.
    sigmas = [row[7] for row in cells.values()]
    assert sigmas == sorted(sigmas) and 0 < sigmas[-1] < 0.5
