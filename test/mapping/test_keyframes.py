import cv2
import numpy as np
import pytest

pytest.importorskip("open3d", reason="needs the map extra")
from underwater_depth_restore.geometry.camera import Camera
from underwater_depth_restore.io.recording import Frame
from underwater_depth_restore.mapping.colmap_cameras import to_colmap_camera
from underwater_depth_restore.mapping.features import match_descriptors, select_pairs
from underwater_depth_restore.mapping.keyframes import make_undistorted_camera
from underwater_depth_restore.mapping.selection import scan_frames
from underwater_depth_restore.settings import DepthSettings

DISTORTED_CAMERAS = [
    Camera(640, 480, 500, 505, 322, 236, (-0.25, 0.08, 0.001, -0.002)),
    Camera(640, 480, 500, 505, 322, 236, (0.2, 0.1, 0, 0, 0.05)),
    Camera(640, 480, 500, 505, 322, 236, (0.05, 0.01, 0, 0), "equidistant"),
]


def select_keyframes(directory, views):
    """Each of `views` is a texture's seed and an offset in pixels."""
    frames = []
    for index, (seed, offset) in enumerate(views):
        texture = cv2.resize(np.random.default_rng(seed).integers(40, 220, (40, 80, 3), np.uint8), (320, 160))
        frames.append(Frame(str(index), texture[:, offset : offset + 200], {}, index / 5))
    return list(scan_frames(frames, DepthSettings(), 0.05, directory).keyframe_tracks)


@pytest.mark.parametrize(
    ("views", "expected"),
    [
        ([(0, 0)] * 8, [0, 7]),
        ([(0, 3 * index) for index in range(11)], [0, 4, 8, 10]),
        ([(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2)], [0, 2, 3, 5]),
    ],
    ids=["static", "panning", "cut"],
)
def test_keyframes_follow_motion_and_enclose_each_tracked_run(tmp_path, views, expected):
    assert select_keyframes(tmp_path, views) == expected


def test_revisited_view_is_paired_and_matched():
    rng = np.random.default_rng(0)
    descriptors = list(rng.integers(0, 100, (30, 60, 128), np.uint8))
    descriptors[27] = descriptors[2][::-1] + rng.integers(0, 10, (60, 128), np.uint8)
    assert (2, 27) in select_pairs(30, descriptors.__getitem__)
    assert match_descriptors(descriptors[2], descriptors[27]).tolist() == [[index, 59 - index] for index in range(60)]
    assert not len(match_descriptors(descriptors[2], descriptors[3]))


@pytest.mark.parametrize("camera", DISTORTED_CAMERAS)
def test_colmap_camera_projects_to_the_same_pixels(camera):
    points = np.random.default_rng(0).uniform((-0.5, -0.4, 1), (0.5, 0.4, 2), (20, 3))
    np.testing.assert_allclose(to_colmap_camera(camera, True).img_from_cam(points) - 0.5, camera.project(points)[0])


@pytest.mark.parametrize("camera", DISTORTED_CAMERAS)
def test_undistorted_camera_covers_the_whole_view(camera):
    pinhole = make_undistorted_camera(camera)
    pixels = np.array([[u, v] for u in (2, 320, 637) for v in (2, 240, 477)])
    assert pinhole.is_pinhole and pinhole.project(camera.rays(pixels))[1].all()
