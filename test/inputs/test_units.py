import cv2
import numpy as np
import pytest
from scenes import CAMERA, make_depth_ramp, make_underwater_image

from underwater_depth_restore import Camera, InputError, Pipeline
from underwater_depth_restore.geometry.transforms import from_mount
from underwater_depth_restore.io.images import read_depth, write_image

PIXELS = np.random.default_rng(0).integers(0, (160, 120), (60, 2))
PRIORS = np.column_stack([PIXELS, make_depth_ramp(0.5, 4)[PIXELS[:, 1], PIXELS[:, 0]]])
RELATIVE_DEPTH = (1 / make_depth_ramp() - 0.2) / 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"priors": PRIORS * (1, 1, 1000)}, "millimetres"),
        ({"priors": [[80, 60, 1500]]}, "millimetres"),
        ({"priors": PRIORS * (1, 1, 100)}, "metres"),
        ({"priors": PRIORS / (3, 3, 1)}, "priors_size"),
        ({"priors": PRIORS / (160, 120, 1)}, "priors_size"),
        ({"priors": PRIORS * (2, 2, 1)}, "priors_size"),
        ({"depth": 1000 * make_depth_ramp()}, "millimetres"),
        ({"depth": RELATIVE_DEPTH}, "relative depth"),
        ({"depth": 255 * RELATIVE_DEPTH}, "relative depth"),
        ({"camera": CAMERA.resize((320, 240)).matrix}, "far from the centre"),
        ({"camera": Camera.from_field_of_view(70, (160, 90))}, "different aspect ratio"),
    ],
)
def test_wrong_units_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        Pipeline().process(make_underwater_image(), **arguments)


def test_metric_inputs_with_outliers_are_accepted():
    pipeline = Pipeline()
    assert pipeline.process(make_underwater_image(), [*PRIORS, [5, 5, 4000]]).prior_count > 50  # One outlier.
    assert pipeline.process(make_underwater_image(), PRIORS[PRIORS[:, 0] < 50]).scale_source == "priors"
    saturated_depth = np.where(make_depth_ramp() > 4, np.float32(65.535), make_depth_ramp())  # An out-of-range value.
    for depth in (make_depth_ramp(0.3, 1), saturated_depth, np.where(make_depth_ramp() > 2, 1000, make_depth_ramp())):
        assert pipeline.process(make_underwater_image(), depth=depth).scale_source == "given"


def test_priors_for_another_image_size_require_priors_size(uwdr, tmp_path):
    write_image(tmp_path / "a.png", make_underwater_image(z=make_depth_ramp(size=(480, 360))))
    np.savetxt(tmp_path / "p.csv", PRIORS, delimiter=",", header="u,v,z")
    command = "run", tmp_path / "a.png", "-o", tmp_path / "out", "--priors", tmp_path / "p.csv"
    assert "--priors-size" in uwdr(*command, status=1)
    uwdr(*command, "--priors-size", 160, 120)
    depth = read_depth(tmp_path / "out/depth/a.png")[3 * PIXELS[:, 1] + 1, 3 * PIXELS[:, 0] + 1]
    assert np.median(np.abs(depth / PRIORS[:, 2] - 1)) < 0.03


@pytest.mark.parametrize("max_value", [65535, 255])
def test_normalised_depth_png_is_rejected(uwdr, tmp_path, max_value):
    write_image(tmp_path / "a.png", make_underwater_image())
    cv2.imwrite(str(tmp_path / "d.png"), np.rint(max_value * RELATIVE_DEPTH).astype(np.uint16))
    output = uwdr("run", tmp_path / "a.png", "-o", tmp_path / "out", "--depth", tmp_path / "d.png", status=1)
    assert f"d.png is normalised from 0 to {max_value}" in output


def test_poses_in_millimetres_give_no_scale():
    pipeline = Pipeline()
    wide_image = make_underwater_image(z=make_depth_ramp(size=(400, 240)))
    for index in range(6):
        pose = from_mount((50 * index, 0, 0, 0, 0, 0))
        result = pipeline.process(wide_image[:, 4 * index :][:, :320], pose=pose, stamp=index / 10)
    assert result.scale_source == "guess"
