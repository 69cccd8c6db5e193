import csv
import subprocess
import sys

import numpy as np
import pytest
from scenes import make_underwater_image

from underwater_depth_restore import Camera, Pipeline, Surface, measure_length, open_surface
from underwater_depth_restore.cli.main import main
from underwater_depth_restore.geometry.calibration_file import write_camera
from underwater_depth_restore.io.images import write_depth, write_image

CAMERA = Camera(96, 72, 100, 100, 48, 36)
RGB = np.ascontiguousarray(make_underwater_image()[:72, :96])
DEPTH_MAP = np.vstack([np.full((10, 96), np.inf), np.full((62, 96), 2.0)]).astype(np.float32)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """Frames 007 and Reef, of a wall at 2 m below 10 rows of open water."""
    directory = tmp_path_factory.mktemp("measure")
    for name in ("007", "Reef"):
        write_image(directory / f"photos/{name}.png", RGB)
        write_depth(directory / f"z/{name}.npy", DEPTH_MAP)
    write_camera(directory / "camera.yaml", CAMERA)
    options = f"--depth {directory}/z --camera {directory}/camera.yaml -o {directory}/out"
    assert main(["run", f"{directory}/photos", *options.split()]) == 0
    return directory / "out"


def read_results(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_command_line_stored_result_and_pipeline_result_agree(uwdr, run_directory):
    output = uwdr(
        "measure", run_directory, "--frame", "reef.JPG", "--length", "10,20", "60,20", "--length", 1, 20, 1, 45
    )
    assert [line.split()[4] for line in output.splitlines()[1:]] == ["1.0000", "0.5000"]
    live = Surface.from_result(Pipeline().process(RGB, camera=CAMERA, depth=DEPTH_MAP))
    pixels = [(10, 20), (60, 20)]
    assert measure_length(open_surface(run_directory, 7), pixels) == pytest.approx(measure_length(live, pixels))


@pytest.mark.parametrize(
    "text",
    [
        "name,frame,quantity,u,v\n#1,007,length,10,20\n#1,007,length,60,20\n=A1,Reef,area,10,20\n=A1,Reef,area,60,20\n"
        "=A1,Reef,area,60,70\n",
        "\ufeffDive 7\r\n\r\nY (px);X (px);Label;File name;Type\r\n20,0;10;#1;7\r\n20;60;;;\r\n;;;;\r\n"
        "20;10;=A1;REEF.png;Area\r\n20;60;;;\r\n70;60;;;\r\n",
    ],
)
def test_csv_dialects_give_the_same_results_and_names_stay_text(uwdr, run_directory, tmp_path, text):
    (tmp_path / "pixels.csv").write_bytes(text.encode())
    uwdr("measure", run_directory, "--pixels", tmp_path / "pixels.csv", "-o", tmp_path / "results.csv")
    rows = read_results(tmp_path / "results.csv")
    assert [(row["name"], row["frame"], row["unit"]) for row in rows] == [("#1", "007", "m"), ("'=A1", "Reef", "m2")]
    assert [float(row["value"]) for row in rows] == pytest.approx([1, 0.5])


def test_one_failed_measurement_keeps_the_others_and_inputs_are_never_overwritten(uwdr, run_directory, tmp_path):
    pixels_path = tmp_path / "pixels.csv"
    pixels_path.write_text("name,u,v\nwater,1,1\nwater,9,20\nwall,10,20\nwall,60,20\n")
    command = "measure", run_directory, "--frame", "7", "--pixels", pixels_path, "-o"
    assert "1 of 2 failed, starting with water" in uwdr(*command, tmp_path / "results.csv", status=1)
    water, wall = read_results(tmp_path / "results.csv")
    assert water["value"] == "" and "has no surface" in water["error"] and float(wall["value"]) == pytest.approx(1)
    assert "add --overwrite" in uwdr(*command, tmp_path / "results.csv", status=1)
    assert "would overwrite the input" in uwdr(*command, pixels_path, "--overwrite", status=1)
    assert "not an earlier result" in uwdr(*command, run_directory / "frames.csv", "--overwrite", status=1)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--frame 7", "nothing to measure"),
        ("--length 1,20 9,20", "name a frame: 007, Reef"),
        ("--frame 8 --length 1,20 9,20", "has no frame '8'"),
        ("--frame 7 --length 1,20 9", "expected pixels such as"),
    ],
)
def test_invalid_options_are_refused(uwdr, run_directory, options, expected_message):
    assert expected_message in uwdr("measure", run_directory, *options.split(), status=1)


def test_result_without_a_camera_is_refused(uwdr, tmp_path):
    (tmp_path / "frames.csv").write_text("frame,stamp,scale_source,priors\n")
    write_depth(tmp_path / "depth/a.png", DEPTH_MAP)
    assert "run uwdr run again" in uwdr("measure", tmp_path, "--length", "1,20", "9,20", status=1)


def test_measuring_imports_nothing_of_the_map_extra():
    code = "import sys, underwater_depth_restore.cli.measure; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in modules and not {"open3d", "rasterio", "pycolmap", "scipy.sparse"} & set(modules)
