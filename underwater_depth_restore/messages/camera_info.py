"""Conversion between sensor_msgs/CameraInfo and `Camera`."""

from typing import NamedTuple

import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.errors import InputError
from ..geometry.calibration import (
    Calibration,
    apply_binning,
    check_centred,
    is_centred,
    make_camera,
    make_rectified_camera,
)
from ..geometry.camera import Camera
from ..geometry.stereo_camera import RectifiedPose, StereoCamera, get_view_size, split_views
from ..inputs.validation import validate_right_view
from .header import Fields, Message

RIGHT_INFO_TOPIC = "right/camera_info"


class CalibratedViews(NamedTuple):
    rgb: Array  # The only image, or the left one.
    camera: Camera | None  # A `StereoCamera` if there is a `right`.
    right: Array | None
    warnings: dict[str, str]  # Why a CameraInfo is unused, by its topic.


def _get_array(info: Message, name: str) -> Array:
    """Return the field `name` of `info` as a flat float array. ROS 1 spells K, D and P in upper case."""
    return np.array(getattr(info, name if hasattr(info, name) else name.upper()), float)


def decode_camera(info: Message, size: Size, rectified: bool = False) -> Camera:
    """Return the camera for images of `size` (width, height), from P if `rectified` and otherwise from K and D.

    K and P describe the full sensor, so the region of interest and then the binning are applied to them.
    Raises InputError if `info` is uncalibrated or incompatible with `size`.
    """
    k = _get_array(info, "k")
    sensor_size = (info.width or size[0], info.height or size[1])
    camera = make_rectified_camera(_get_array(info, "p"), sensor_size) if rectified else None
    if k[0] and not rectified:
        camera = make_camera(k, sensor_size, _get_array(info, "d"), info.distortion_model)
    is_declared_crop = (info.roi.width, info.roi.height) == sensor_size and max(info.binning_x, info.binning_y) <= 1
    if k[0] and not is_declared_crop:
        advice = "width and height must be the values before binning; if K is for a crop, set roi to the full image"
        check_centred(Camera.from_matrix(k, sensor_size), "camera_info", advice)
    if camera is None:
        raise InputError(f"camera_info is uncalibrated ({'P' if rectified else 'K'} is zero)")
    if info.roi.width and info.roi.height:
        camera = camera.crop(info.roi.x_offset, info.roi.y_offset, (info.roi.width, info.roi.height))
    if camera.size != size:  # Some drivers report a binning that they have already applied to K.
        camera = apply_binning(camera, info.binning_x or 1, info.binning_y or 1)
    return camera.fit_to_image(size, "camera_info")


def calibrate_views(rgb: Array, info: Message | None, right_info: Message | None, rectified: bool) -> CalibratedViews:
    """Return the image `rgb` with its camera. With `right_info`, `rgb` may have both views."""
    if info is None:
        return CalibratedViews(rgb, None, None, {})
    right = None
    if right_info is not None and info.width and info.height:
        rgb, right = split_views(rgb, (info.roi.width or info.width, info.roi.height or info.height))
    try:
        camera = decode_camera(info, get_image_size(rgb), rectified)
    except InputError as error:
        return CalibratedViews(rgb, None, None, {"camera_info": str(error)})
    views = CalibratedViews(rgb, camera, None, {})
    return views if right is None else add_right_view(views, right, info, right_info, rectified)


def add_right_view(
    views: CalibratedViews, right: Array, info: Message | None, right_info: Message | None, rectified: bool
) -> CalibratedViews:
    """Return `views`, whose camera was decoded from `info`, with the image `right` or a warning that it is unused."""
    if views.camera is None or info is None:
        return views
    camera = views.camera.left if isinstance(views.camera, StereoCamera) else views.camera
    try:
        if right_info is None:
            raise InputError(f"there is no {RIGHT_INFO_TOPIC}")
        poses = (RectifiedPose.from_matrices(_get_array(one, "r"), _get_array(one, "p")) for one in (info, right_info))
        extrinsics = RectifiedPose.compute_extrinsics(next(poses), next(poses), rectified)
        right_camera = decode_camera(right_info, get_image_size(right), rectified)
        right_view = validate_right_view(right, StereoCamera.from_cameras(camera, right_camera, *extrinsics))
    except ValueError as error:  # Also NumPy's, for a P that is not finite.
        return CalibratedViews(views.rgb, camera, None, {RIGHT_INFO_TOPIC: f"the right image is unused: {error}"})
    return CalibratedViews(views.rgb, right_view.stereo, right, {})


def encode_camera(
    header: Fields, camera: Camera, rectified: Camera | None = None, pose: RectifiedPose | None = None
) -> Fields:
    """Return CameraInfo fields with K and D from `camera`, and P from `rectified` (default: `camera`) and `pose`."""
    rotation, offset = pose or RectifiedPose()
    return {
        "header": header,
        "height": camera.height,
        "width": camera.width,
        "distortion_model": camera.model,
        "d": np.array(camera.distortion or [0.0] * (4 if camera.model == "equidistant" else 5)),
        "k": camera.matrix.ravel(),
        "roi": {} if is_centred(camera) else {"width": camera.width, "height": camera.height},
        "r": rotation.ravel(),
        "p": ((rectified or camera).matrix @ np.column_stack([np.eye(3), offset])).ravel(),
    }


def encode_calibration(header: Fields, calibration: Calibration, size: Size) -> dict[str, Fields]:
    """Return each camera's CameraInfo by topic, for raw images of `size`. Raises InputError if they do not match."""
    calibrations = {"camera_info": calibration}
    if calibration.right:
        size = get_view_size(size, calibration.raw.size)
        calibrations = {RIGHT_INFO_TOPIC: calibration.right} | calibrations
    infos = {}
    for topic, one in calibrations.items():
        view_size = one.raw.size if one.has_size and one is not calibration else size
        rectified = one.rectified and one.get_camera(view_size, rectified=True)
        infos[topic] = encode_camera(header, one.get_camera(view_size), rectified, one.pose)
    return infos
