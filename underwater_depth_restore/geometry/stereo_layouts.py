"""Separating the two cameras of a stereo calibration, each as the keys of a single camera's calibration."""

import numpy as np

from .calibration_layouts import Keys

# OpenCV has no fixed names: these are its stereo_calib sample's, and stereoCalibrate's arguments. {} is the camera.
OPENCV_CAMERA_KEYS = {
    "camera_matrix": ("m{}", "k{}", "cameramatrix{}", "camera_matrix{}"),
    "distortion_coefficients": ("d{}", "distcoeffs{}", "dist_coeffs{}"),
    "rectification_matrix": ("r{}",),
    "projection_matrix": ("p{}",),
}
OPENCV_CAMERA_NAMES = (("1", "2"), ("l", "r"), ("_left", "_right"))
OPENCV_SHARED_KEYS = ("image_width", "image_height", "width", "height", "distortion_model", "fisheye_model")


def split_cameras(keys: Keys) -> tuple[Keys, Keys | None]:
    """Return the keys of the left camera, and those of the right one or None.

    The right camera's pose is its `right_from_left`, as a rotation and a translation, or else is in both cameras'
    `rectification_matrix` and `projection_matrix`, as in ROS.
    """
    if "cam0" in keys:  # Kalibr, or `read_keys` for ROS's INI layout.
        right = keys.get("cam1")
        if right and "t_cn_cnm1" in right:
            matrix = np.array(right["t_cn_cnm1"], float)
            return keys["cam0"], right | {"right_from_left": (matrix[:3, :3].tolist(), matrix[:3, 3].tolist())}
        return keys["cam0"], right if right and "projection_matrix" in right else None
    for names in OPENCV_CAMERA_NAMES:
        left, right = (_select_opencv_camera(keys, name) for name in names)
        if all(isinstance(camera.get("camera_matrix"), dict | list) for camera in (left, right)):  # k1 may be a number.
            if not all(name in camera for camera in (left, right) for name in OPENCV_CAMERA_KEYS):
                if "r" not in keys or "t" not in keys:
                    raise ValueError("it has two cameras but no R and T; give OpenCV's extrinsics as the right camera")
                right["right_from_left"] = keys["r"], keys["t"]
                for camera in (left, right):
                    camera.pop("rectification_matrix", None)
                    camera.pop("projection_matrix", None)
            return left, right
    return keys, None


def _select_opencv_camera(keys: Keys, camera_name: str) -> Keys:
    """A converging pair's principal points may be far off centre. Matching fails if the size is wrong."""
    camera = {name: keys[name] for name in OPENCV_SHARED_KEYS if name in keys} | {"off_centre": True}
    for name, patterns in OPENCV_CAMERA_KEYS.items():
        for key in keys.keys() & {pattern.format(camera_name) for pattern in patterns}:
            camera[name] = keys[key]
    return camera
