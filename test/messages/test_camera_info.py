from dataclasses import replace

import pytest
from scenes import CAMERA, make_bag_message, make_test_header

from underwater_depth_restore import InputError
from underwater_depth_restore.messages.camera_info import decode_camera, encode_camera


def test_camera_info_round_trips_with_resize_rectification_and_roi():
    camera = replace(CAMERA, distortion=(0.1, 0, 0, 0, 0))
    fields = encode_camera(make_test_header(0), camera)
    assert decode_camera(make_bag_message("CameraInfo", fields), camera.size) == camera
    assert decode_camera(make_bag_message("CameraInfo", fields), (80, 60)).fx == camera.fx / 2
    assert decode_camera(make_bag_message("CameraInfo", fields), camera.size, rectified=True) == CAMERA
    cropped = make_bag_message("CameraInfo", {**fields, "roi": {"x_offset": 10, "width": 100, "height": 120}})
    assert decode_camera(cropped, (100, 120)).cx == camera.cx - 10
    with pytest.raises(InputError, match="uncalibrated"):
        decode_camera(make_bag_message("CameraInfo", {}), camera.size)


def test_binning_is_applied_and_incompatible_sizes_are_rejected():
    fields = encode_camera(make_test_header(0), CAMERA)
    assert (
        decode_camera(make_bag_message("CameraInfo", {**fields, "binning_x": 2, "binning_y": 1}), (80, 120)).fy
        == CAMERA.fy
    )
    for changes, size, expected_error in (
        ({}, (160, 90), "different aspect ratio"),
        ({}, (120, 160), "different aspect ratio"),
        ({"width": 80, "height": 60, "binning_x": 2, "binning_y": 2}, (80, 60), "far from the centre"),
    ):
        with pytest.raises(InputError, match=expected_error):
            decode_camera(make_bag_message("CameraInfo", fields | changes), size)
