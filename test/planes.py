"""Images of a textured plane from any camera, with exact depth."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np

from underwater_depth_restore import Camera, StereoCamera
from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.geometry.transforms import from_euler_angles

LEFT = Camera.from_field_of_view(65, (320, 240))
NORMAL = np.array([0.1, 0.3, 1.0])  # The plane is NORMAL . x = DISTANCE_M, in the left camera's frame.
DISTANCE_M = 2.0
ROTATION = from_euler_angles(0.03, -0.04, 0.02)


def make_stereo_camera(left=LEFT, baseline=(0.15, 0.005, 0.01), rotation=ROTATION):
    right = replace(left, fx=1.02 * left.fx, fy=1.02 * left.fy, cx=left.cx + 4)
    return StereoCamera.from_cameras(left, right, rotation, -rotation @ baseline)


def compute_plane_depth(camera, pixels):
    return DISTANCE_M / (camera.rays(pixels) @ NORMAL)


@cache
def make_texture():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(600, 600)).astype(np.float32), (0, 0), 1.5)
    return 1 + 0.15 * noise / noise.std()


def render_plane(camera=LEFT, rotation=None, position=(0, 0, 0)):
    """`rotation` is camera-from-left, and `position` is in the left camera's frame."""
    rays = get_ray_grid(camera) @ (np.eye(3) if rotation is None else rotation)
    points = position + rays * ((DISTANCE_M - NORMAL @ position) / (rays @ NORMAL))[..., None]
    texels = (120 * points[..., :2] + 300).astype(np.float32)
    brightness = cv2.remap(make_texture(), texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return (brightness[..., None] * (50, 110, 120)).clip(0, 255).astype(np.uint8)


@cache
def render_pair(stereo):
    return render_plane(stereo.left), render_plane(stereo.right, stereo.rotation, stereo.baseline)


def write_opencv_calibration(path, stereo, names=("M1", "D1", "M2", "D2", "R", "T"), has_size=True):
    left, right = stereo.left, stereo.right
    matrices = {"M1": left.matrix, "M2": right.matrix, "R": stereo.rotation, "T": stereo.translation[:, None]}
    matrices |= {"D1": np.array([left.distortion or [0.0] * 5]), "D2": np.array([right.distortion or [0.0] * 5])}
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    if has_size:
        storage.write("image_width", left.width)
        storage.write("image_height", left.height)
    for name in names:
        storage.write(name, matrices[name])
    storage.release()
    return path


def draw_marker(rgb, corners, family="APRILTAG_36h11", marker_id=7):
    """Return `rgb` with OpenCV's own image of a marker, whose black square has the 4 x 2 `corners` in pixels."""
    dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{family}"))
    side = 12 * (dictionary.markerSize + 2)
    generate_image = getattr(cv2.aruco, "generateImageMarker", None) or cv2.aruco.drawMarker
    plate = np.pad(generate_image(dictionary, marker_id, side), 16, constant_values=255)
    square = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * side + 15.5
    homography = cv2.getPerspectiveTransform(square, np.float32(3 * (corners + 0.5) - 0.5))
    layers = np.dstack([plate, np.full_like(plate, 255)])
    size = rgb.shape[1::-1]
    layers = cv2.resize(cv2.warpPerspective(layers, homography, (3 * size[0], 3 * size[1])), size, None, 0, 0, 3) / 255
    blended = rgb * (1 - layers[..., 1:]) + layers[..., 1:] * (20, 50, 60) + layers[..., :1] * (90, 150, 150)
    return cv2.GaussianBlur(blended.astype(np.uint8), (0, 0), 0.6)


def project_marker(marker_size, camera=LEFT, centre=(0.2, 0.1)):
    """Return the corners in pixels of a square that lies on the plane."""
    x_axis = np.cross((0.2, 1, 0), NORMAL)
    axes = np.array([x_axis, np.cross(NORMAL, x_axis)])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * marker_size / 2
    return camera.project((*centre, DISTANCE_M - NORMAL[:2] @ centre) + offsets @ axes)[0]
