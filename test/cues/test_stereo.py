from dataclasses import replace

import cv2
import numpy as np
import pytest
from planes import LEFT, compute_plane_depth, make_stereo_camera, render_pair, write_opencv_calibration

from underwater_depth_restore import InputError, Pipeline
from underwater_depth_restore.cues.stereo import measure_stereo
from underwater_depth_restore.geometry.camera import make_pixel_grid
from underwater_depth_restore.io.images import read_image

STEREO = make_stereo_camera()


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline()


@pytest.mark.parametrize(
    "stereo",
    [
        STEREO,
        make_stereo_camera(replace(LEFT, distortion=(-0.2, 0.05, 0.002, 0, 0))),
        make_stereo_camera(replace(LEFT, distortion=(0.05, 0, 0, 0), model="equidistant")),
        make_stereo_camera(baseline=(0, 0.15, 0)),
        make_stereo_camera(baseline=(-0.15, 0, 0)),
    ],
    ids=["pinhole", "barrel", "fisheye", "vertical", "second camera on the left"],
)
def test_unrectified_matches_lie_on_the_plane(stereo):
    rows = measure_stereo(*render_pair(stereo), stereo).rows
    errors = np.abs(rows[:, 2] - compute_plane_depth(stereo, rows[:, :2]))
    assert len(rows) > 100
    assert np.median(errors / rows[:, 2]) < 0.01
    assert np.mean(errors < 2 * rows[:, 3]) > 0.95


def test_calibration_error_widens_the_shared_sigma():
    left, right = render_pair(STEREO)
    shifted = measure_stereo(left, np.roll(right, 2, axis=0), STEREO)
    assert shifted.shared_sigma > 0.05 > 5 * measure_stereo(left, right, STEREO).shared_sigma


def test_swapped_identical_and_blank_images_give_no_matches():
    left, right = render_pair(STEREO)
    blank = np.full_like(left, 90)
    parallel = replace(make_stereo_camera(baseline=(0.15, 0, 0), rotation=np.eye(3)), right=LEFT)
    for arguments in ((right, left, STEREO), (left, left, parallel), (blank, blank, STEREO)):
        assert len(measure_stereo(*arguments).rows) == 0


def test_pair_gives_depth_without_holes_in_any_layout(pipeline, tmp_path):
    left, right = render_pair(STEREO)
    result = pipeline.process(left, camera=STEREO, right=right)
    expected = compute_plane_depth(LEFT, make_pixel_grid(LEFT.size)).reshape(left.shape[:2])
    assert (result.scale_source, result.camera) == ("priors", LEFT)
    assert np.mean(np.abs(result.depth / expected - 1)) < 0.03
    path = write_opencv_calibration(tmp_path / "stereo.yaml", STEREO)
    assert np.array_equal(pipeline.process(np.hstack([left, right]), camera=STEREO).depth, result.depth)
    assert np.allclose(pipeline.process(np.vstack([left, right]), camera=path).depth, result.depth, rtol=1e-3)
    larger = pipeline.process(left, camera=STEREO, right=cv2.resize(right, (480, 360)).astype(np.uint16) * 257)
    assert np.mean(np.abs(larger.depth / expected - 1)) < 0.03
    assert "swapped" in pipeline.process(right, camera=STEREO, right=left).problems["stereo"]


@pytest.mark.parametrize(
    ("camera", "right_shape", "message"),
    [
        (None, (240, 320), "needs a stereo calibration"),
        (LEFT, (240, 320), "needs a stereo calibration"),
        (make_stereo_camera(baseline=(120, 0, 0)), (240, 320), "baseline is 120; expected metres"),
        (make_stereo_camera(baseline=(0, 0, 0.1)), (240, 320), "in front of the other"),
        (make_stereo_camera(rotation=np.zeros((3, 3))), (240, 320), "not a rotation"),
        (STEREO, (180, 320), "the right camera's calibration does not fit"),
        (STEREO, (240, 320, 4), "right must be H x W x 3"),
    ],
)
def test_invalid_pair_is_rejected(pipeline, camera, right_shape, message):
    with pytest.raises(InputError, match=message):
        pipeline.process(render_pair(STEREO)[0], camera=camera, right=np.zeros(right_shape, np.uint8))


def test_real_pair_agrees_with_triangulated_sift_matches(pipeline, data_directory):
    directory = data_directory / "stereo/seabed"
    left, right = (read_image(directory / side / "0002.jpg") for side in ("left", "right"))
    result = pipeline.process(left, camera=directory / "stereo.yaml", right=right)
    (left_points, left_descriptors), (right_points, right_descriptors) = (
        cv2.SIFT_create(500, contrastThreshold=0.005).detectAndCompute(rgb[..., 1], None) for rgb in (left, right)
    )
    candidates = cv2.BFMatcher().knnMatch(left_descriptors, right_descriptors, 2)
    matches = [best for best, second in candidates if best.distance < 0.6 * second.distance]
    pixels = np.array([[left_points[match.queryIdx].pt, right_points[match.trainIdx].pt] for match in matches])
    storage = cv2.FileStorage(str(directory / "stereo.yaml"), cv2.FILE_STORAGE_READ)
    m1, d1, m2, d2, r, t = (storage.getNode(name).mat() for name in ("M1", "D1", "M2", "D2", "R", "T"))
    rays = [cv2.undistortPoints(pixels[:, [index]], *pair)[:, 0].T for index, pair in enumerate([(m1, d1), (m2, d2)])]
    points = cv2.triangulatePoints(np.eye(3, 4), np.hstack([r, t]), *rays)
    u, v = pixels[:, 0].round().astype(int).T
    assert len(matches) > 30
    assert np.median(np.abs(result.depth[v, u] / (points[2] / points[3]) - 1)) < 0.02
    assert np.isfinite(result.depth).all()
