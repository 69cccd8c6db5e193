from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from planes import LEFT, make_stereo_camera, write_opencv_calibration

from underwater_depth_restore import InputError, StereoCamera
from underwater_depth_restore.geometry.calibration_file import read_calibration
from underwater_depth_restore.geometry.transforms import make_transform
from underwater_depth_restore.inputs.validation import validate_camera
from underwater_depth_restore.messages.camera_info import add_right_view, calibrate_views, encode_calibration

STEREO = make_stereo_camera(replace(LEFT, distortion=(-0.1, 0.02, 0, 0, 0)))


def assert_is_expected_pair(camera):
    assert camera.matrix == pytest.approx(STEREO.matrix)
    assert camera.right.matrix == pytest.approx(STEREO.right.matrix)
    assert camera.right.distortion[:2] == pytest.approx(STEREO.right.distortion[:2])
    assert camera.extrinsics == pytest.approx(STEREO.extrinsics, abs=1e-6)


def make_ros_keys():
    """Return the left and the right camera's values, as camera_calibration computes them."""
    distortion = np.array(STEREO.distortion)
    r1, r2, p1, p2, *_ = cv2.stereoRectify(
        STEREO.matrix, distortion, STEREO.right.matrix, distortion, LEFT.size, STEREO.rotation.copy(),
        STEREO.translation[:, None].copy(),
    )  # fmt: skip
    return [
        {"camera matrix": camera.matrix, "distortion": distortion, "rectification": r, "projection": p}
        for camera, r, p in ((STEREO, r1, p1), (STEREO.right, r2, p2))
    ]


def write_ros_files(directory):
    paths = directory / "left.yaml", directory / "right.yaml"
    names = "camera_matrix", "distortion_coefficients", "rectification_matrix", "projection_matrix"
    for path, keys in zip(paths, make_ros_keys(), strict=True):
        matrices = {name: {"data": value.ravel().tolist()} for name, value in zip(names, keys.values(), strict=True)}
        path.write_text(yaml.safe_dump({"image_width": 320, "image_height": 240, **matrices}))
    return paths


def write_kalibr_chain(path, right_model="pinhole"):
    chain = {
        name: {
            "camera_model": model,
            "intrinsics": [camera.fx, camera.fy, camera.cx, camera.cy],
            "distortion_model": "radtan",
            "distortion_coeffs": list(camera.distortion[:4]),
            "resolution": list(camera.size),
        }
        for name, camera, model in (("cam0", STEREO, "pinhole"), ("cam1", STEREO.right, right_model))
    }
    chain["cam1"]["T_cn_cnm1"] = make_transform(STEREO.rotation, STEREO.translation).tolist()
    path.write_text(yaml.safe_dump(chain))
    return path


@pytest.mark.parametrize("name", ["stereo.yaml", "stereo.xml", "stereo.json"])
def test_opencv_file(tmp_path, name):
    assert_is_expected_pair(validate_camera(write_opencv_calibration(tmp_path / name, STEREO), LEFT.size))


def test_opencv_sample_files(tmp_path):
    intrinsics = write_opencv_calibration(tmp_path / "intrinsics.yml", STEREO, ("M1", "D1", "M2", "D2"), False)
    extrinsics = write_opencv_calibration(tmp_path / "extrinsics.yml", STEREO, ("R", "T"), False)
    assert_is_expected_pair(validate_camera((intrinsics, extrinsics), LEFT.size))
    with pytest.raises(InputError, match="no R and T"):
        read_calibration(intrinsics)


def test_ros_files_for_raw_and_rectified_images(tmp_path):
    calibration = read_calibration(*write_ros_files(tmp_path))
    assert_is_expected_pair(calibration.get_camera(LEFT.size))
    rectified = calibration.get_camera(LEFT.size, rectified=True)
    assert rectified.is_pinhole
    assert rectified.rotation == pytest.approx(np.eye(3))
    assert rectified.baseline == pytest.approx([np.linalg.norm(STEREO.baseline), 0, 0])


def test_ros_ini_file(tmp_path):
    text = ""
    for side, keys in zip(("left", "right"), make_ros_keys(), strict=True):
        text += f"# oST version 5.0 parameters\n[image]\nwidth\n320\nheight\n240\n[narrow_stereo/{side}]\n"
        text += "".join(f"{name}\n{' '.join(map(str, value.ravel()))}\n" for name, value in keys.items())
    (tmp_path / "ost.txt").write_text(text)
    assert_is_expected_pair(validate_camera(tmp_path / "ost.txt", LEFT.size))


def test_kalibr_chain(tmp_path):
    assert_is_expected_pair(validate_camera(write_kalibr_chain(tmp_path / "chain.yaml"), LEFT.size))
    left = validate_camera(write_kalibr_chain(tmp_path / "omni.yaml", "omni"), LEFT.size)
    assert not isinstance(left, StereoCamera)
    assert left.matrix == pytest.approx(STEREO.matrix)


@pytest.mark.parametrize("layout", ["ros", "kalibr"])
def test_camera_info_round_trip_splits_a_side_by_side_image(tmp_path, layout):
    paths = write_ros_files(tmp_path) if layout == "ros" else [write_kalibr_chain(tmp_path / "chain.yaml")]
    infos = encode_calibration({}, read_calibration(*paths), (640, 240))
    no_roi = SimpleNamespace(width=0, height=0)
    left, right = (
        SimpleNamespace(**infos[topic] | {"roi": no_roi}, binning_x=0, binning_y=0)
        for topic in ("camera_info", "right/camera_info")
    )
    views = calibrate_views(np.zeros((240, 640, 3), np.uint8), left, right, rectified=False)
    assert views.rgb.shape == views.right.shape == (240, 320, 3)
    assert_is_expected_pair(views.camera)
    unpaired = add_right_view(views, views.right, left, left, rectified=False)
    assert unpaired.right is None
    assert "baseline is 0" in unpaired.warnings["right/camera_info"]
