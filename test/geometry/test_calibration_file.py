import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Camera, InputError, Pipeline
from underwater_depth_restore.geometry.calibration_file import read_calibration, write_camera
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.images import write_image
from underwater_depth_restore.messages.camera_info import decode_camera

FLAT_KEYS = "width: 320\nheight: 240\nfx: 230\nfy: 230\ncx: 160\ncy: 120\n"
ROS = "image_width: 320\nimage_height: 240\ncamera_matrix: {data: [230, 0, 160, 0, 230, 120, 0, 0, 1]}\n"
BARREL = "distortion_coefficients: {data: [-0.3, 0.1, 0, 0, 0]}\n"
FISHEYE = (-0.05, 0.01, 0.02, -0.01)
PROJECTION = "projection_matrix: {data: [195, 0, 160, 0, 0, 195, 120, 0, 0, 0, 1, 0]}\n"


@pytest.fixture
def run_with_calibration(uwdr, tmp_path):
    """Return a function from a calibration's text to the camera that `uwdr run` uses or, if `status`, its output."""

    def run(text, *options, size=(320, 240), status=0):
        (tmp_path / "c.yaml").write_text(text)
        write_image(tmp_path / "a.png", make_underwater_image(z=make_depth_ramp(size=size)))
        command = "run", tmp_path / "a.png", "-o", tmp_path / "o.mcap", "--camera", tmp_path / "c.yaml"
        output = uwdr(*command, *options, status=status)
        return (
            output if status else decode_camera(Bag(tmp_path / "o.mcap").read_first_message("/depth/camera_info"), size)
        )

    return run


@pytest.mark.parametrize(
    ("text", "distortion", "model"),
    [
        (FLAT_KEYS + "k1: -0.3\nk2: 0.1\np2: 0.01\n", (-0.3, 0.1, 0, 0.01, 0), "plumb_bob"),
        (FLAT_KEYS + "distortion: {K1: -0.3, K3: 0.1}\nsite: reef\n", (-0.3, 0, 0, 0, 0.1), "plumb_bob"),
        (FLAT_KEYS + "distortion: [-0.3, 0.1, 0, 0, 0]\n", (-0.3, 0.1, 0, 0, 0), "plumb_bob"),
        (FLAT_KEYS + "model: fisheye\nk1: -0.05\nk2: 0.01\nk3: 0.02\nk4: -0.01\n", FISHEYE, "equidistant"),
        (ROS + f"fisheye_model: 1\ndistortion_coefficients: {list(FISHEYE)}\n", FISHEYE, "equidistant"),
        (ROS + f"distortion_model: fisheye\ndistortion_coefficients: {[*FISHEYE, 0]}\n", FISHEYE, "equidistant"),
        (ROS + BARREL + PROJECTION + "camera_name: left\n", (-0.3, 0.1, 0, 0, 0), "plumb_bob"),
    ],
)
def test_distortion_is_read_from_each_key_layout(run_with_calibration, text, distortion, model):
    assert run_with_calibration(text) == Camera(320, 240, 230, 230, 160, 120, distortion, model)


def test_rectified_images_use_the_projection_matrix(run_with_calibration):
    assert run_with_calibration(ROS + BARREL + PROJECTION, "--rectified") == Camera(320, 240, 195, 195, 160, 120)
    assert "no projection matrix" in run_with_calibration(ROS + BARREL, "--rectified", "--overwrite", status=1)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (ROS + BARREL.replace("cients", "cents"), "'distortion_coefficents'"),
        (ROS + BARREL + "distorsion_model: equidistant\n", "'distorsion_model'"),
        (FLAT_KEYS + "xi: 0.8\n", "'xi'"),
        (ROS + f"D: {list(FISHEYE)}\n", "4 coefficients are ambiguous"),
        (ROS.replace("230, 0, 160, 0, 230, 120, 0, 0, 1", "230, 0, 0, 0, 230, 0, 160, 120, 1"), "a camera matrix is"),
        (FLAT_KEYS.replace("320", "428").replace("160", "214"), "different aspect ratio"),
        ("width: 240\nheight: 320\nfx: 230\nfy: 230\ncx: 120\ncy: 160\n", "different aspect ratio"),
        (FLAT_KEYS.replace("160", "319").replace("120", "239"), "far from the centre"),
    ],
)
def test_invalid_calibration_is_rejected_with_its_cause(run_with_calibration, text, expected_message):
    assert expected_message in run_with_calibration(text, status=1)


def test_calibration_applies_to_rescaled_image_and_declared_crop(run_with_calibration):
    assert run_with_calibration(FLAT_KEYS, size=(160, 120)).fx == 115
    assert run_with_calibration(FLAT_KEYS.replace("160", "20") + "off_centre: true\n", "--overwrite").cx == 20


KALIBR = """cam0:
  camera_model: pinhole
  intrinsics: [500, 501, 320, 240]
  distortion_model: equidistant
  distortion_coeffs: [1e-2, 0, 0, 0]
  resolution: [640, 480]
"""


def test_ros_and_kalibr_yaml_are_parsed_and_validated(tmp_path):
    path = tmp_path / "c.yaml"
    camera = Camera(640, 480, 500, 501, 320, 240, (0.01, 0, 0, 0), "equidistant")
    write_camera(path, camera)
    for text in (path.read_text(), KALIBR, "\ufeff%YAML:1.0\r\n" + KALIBR.replace("\n  ", "\r\n\t").upper()):
        path.write_bytes(text.encode())
        assert read_calibration(path).raw == camera
    for text, expected_message in ((KALIBR.replace("pinhole", "omni"), "omni"), ("a: [", "YAML"), ("a: 1", "has no")):
        path.write_text(text)
        with pytest.raises(InputError, match=expected_message):
            read_calibration(path)


LAYOUTS = {
    "cameras.txt": "# Camera list\n1 OPENCV 320 240 231 230 160.5 119.5 -0.3 0.1 0.002 -0.001\n",
    "sensor.yaml": "%YAML:1.0\nsensor_type: camera\nT_BS: {cols: 4, rows: 4, data: [1]}\nrate_hz: 20\n"
    "resolution: [320, 240]\ncamera_model: pinhole\nintrinsics: [231, 230, 160, 119]\n"
    "distortion_model: radial-tangential\ndistortion_coefficients: [-0.3, 0.1, 0.002, -0.001]\n",
    "orb.yaml": '%YAML:1.0\nCamera.type: "PinHole"\nCamera1.fx: 231\nCamera1.fy: 230\nCamera1.cx: 160\n'
    "Camera1.cy: 119\nCamera1.k1: -0.3\nCamera1.k2: 0.1\nCamera1.p1: 0.002\nCamera1.p2: -0.001\nCamera2.fx: 9\n"
    "Camera.width: 320\nCamera.height: 240\nCamera.fps: 20\nCamera.RGB: 1\nORBextractor.nFeatures: 1000\n",
    "ost.txt": "# oST version 5.0 parameters\n[image]\n\nwidth\n320\n\nheight\n240\n\n[narrow_stereo]\n\n"
    "camera matrix\n231 0 160\n0 230 119\n0 0 1\n\ndistortion\n-0.3 0.1 0.002 -0.001 0\n\n"
    "rectification\n1 0 0\n0 1 0\n0 0 1\n",
    "metashape.xml": "<document><chunk><sensor><calibration type='frame' class='initial'><f>9</f></calibration>"
    "<calibration type='frame' class='adjusted'><resolution width='320' height='240'/><f>230</f><cx>0.5</cx>"
    "<cy>-0.5</cy><b1>1</b1><k1>-0.3</k1><k2>0.1</k2><p1>-0.001</p1><p2>0.002</p2></calibration>"
    "</sensor></chunk></document>",
    "opencv.xml": '<?xml version="1.0"?>\n<opencv_storage><calibration_time>"Wed May 1"</calibration_time>'
    "<cameraMatrix type_id='opencv-matrix'><rows>3</rows><data>231. 0. 160.\n0. 230. 119. 0. 0. 1.</data>"
    "</cameraMatrix><distCoeffs><data>-3e-1 0.1 0.002 -0.001 0.</data></distCoeffs></opencv_storage>",
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("encode", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_all_layouts_give_the_same_intrinsics(tmp_path, name, encode):
    (tmp_path / name).write_bytes(encode(LAYOUTS[name]))
    camera = read_calibration(tmp_path / name).get_camera((320, 240))
    assert (camera.fx, camera.fy, camera.cx, camera.cy) == (231, 230, 160, 119)
    assert camera.distortion[:4] == (-0.3, 0.1, 0.002, -0.001) and not any(camera.distortion[4:])


def test_calibration_without_size_requires_centred_principal_point(tmp_path):
    (tmp_path / "a.xml").write_text(LAYOUTS["opencv.xml"])
    with pytest.raises(InputError, match="add its width and height"):
        read_calibration(tmp_path / "a.xml").get_camera((640, 480))


@pytest.mark.parametrize("text", ["<lens><mm>8</mm></lens>", "231 230 160 119\n", "focal: 8\n", "\x00\x01"])
def test_unknown_layout_error_lists_supported_layouts(tmp_path, text):
    (tmp_path / "a.cal").write_text(text)
    with pytest.raises(InputError, match=r"ORB-SLAM, COLMAP's cameras\.txt, Metashape"):
        read_calibration(tmp_path / "a.cal")


def test_pipeline_reads_a_calibration_path_and_rereads_a_changed_file(tmp_path):
    path = tmp_path / "camera.yaml"
    rgb = make_underwater_image(z=make_depth_ramp(size=(160, 120)))
    depth = np.ones((1, 1))
    pipeline = Pipeline()
    with pytest.raises(InputError, match=r"camera: cannot read .*camera\.yaml"):
        pipeline.process(rgb, camera=path, depth=depth)
    path.write_text(ROS)
    result = pipeline.process(rgb, camera=path, depth=depth)
    assert result.is_calibrated
    assert result.camera == Camera(160, 120, 115, 115, 79.75, 59.75)
    path.write_text(ROS + BARREL)
    assert pipeline.process(rgb, camera=str(path), depth=depth).camera.distortion == (-0.3, 0.1, 0, 0, 0)


@pytest.mark.parametrize("value", ["null", ".nan", "NaN", ".inf", "wide"])
@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("fy", "{fx: 500, fy: VALUE, cx: 320, cy: 240}"),
        ("k2", "{fx: 500, fy: 500, cx: 320, cy: 240, distortion: {k1: 0.1, k2: VALUE}}"),
        ("height", "{fx: 500, fy: 500, cx: 320, cy: 240, width: 640, height: VALUE}"),
        ("camera_matrix", "camera_matrix: {data: [500, 0, 320, 0, VALUE, 240, 0, 0, 1]}"),
        ("dist", "{fx: 500, fy: 500, cx: 320, cy: 240, dist: [0.1, VALUE, 0, 0, 0]}"),
        ("intrinsics", "cam0: {intrinsics: [500, VALUE, 320, 240], resolution: [640, 480]}"),
    ],
)
def test_error_for_a_non_finite_value_names_its_key(tmp_path, key, text, value):
    (tmp_path / "camera.yaml").write_text(text.replace("VALUE", value))
    with pytest.raises(InputError, match=f"calibration: {key} (is|contains)"):
        read_calibration(tmp_path / "camera.yaml")
