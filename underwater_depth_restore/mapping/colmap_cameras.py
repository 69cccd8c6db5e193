"""Conversion between `Camera` and pycolmap's camera, in which the first pixel's centre is at 0.5."""

import numpy as np
import pycolmap

from ..geometry.camera import Camera


def to_colmap_camera(camera: Camera, has_calibration: bool) -> pycolmap.Camera:
    """Without a calibration, the model is one focal length and two radial coefficients, for the adjustment to refine.

    COLMAP has no thin-prism or tilt terms in OpenCV's model, so those are dropped.
    """
    centre = [camera.cx + 0.5, camera.cy + 0.5]
    if not has_calibration:
        model = "RADIAL"
        parameters = [camera.fx, *centre, 0, 0]
    elif camera.is_pinhole:
        model = "PINHOLE"
        parameters = [camera.fx, camera.fy, *centre]
    else:
        count = 8 if any(camera.distortion[4:]) else 4
        model = "OPENCV_FISHEYE" if camera.model == "equidistant" else "FULL_OPENCV" if count == 8 else "OPENCV"
        parameters = [camera.fx, camera.fy, *centre, *np.pad(camera.distortion, (0, 8))[:count]]
    # Otherwise pycolmap samples a new focal length for each image, which poor images get wrong.
    return pycolmap.Camera(
        model=model, width=camera.width, height=camera.height, params=parameters, has_prior_focal_length=True
    )


def is_calibrated(camera: pycolmap.Camera) -> bool:
    return camera.model != pycolmap.CameraModelId.RADIAL


def from_radial_camera(camera: pycolmap.Camera) -> Camera:
    """Return the refined camera that `to_colmap_camera` made without a calibration."""
    focal, cx, cy, k1, k2 = camera.params.tolist()
    return Camera(camera.width, camera.height, focal, focal, cx - 0.5, cy - 0.5, (k1, k2, 0, 0))
