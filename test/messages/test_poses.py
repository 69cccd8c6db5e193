import numpy as np
import pytest
from scenes import make_bag_message, make_test_header

from underwater_depth_restore.depth.camera_pose import CameraPose
from underwater_depth_restore.geometry.transforms import BODY_FROM_OPTICAL, from_mount
from underwater_depth_restore.messages.header import copy_header
from underwater_depth_restore.messages.poses import WorldTransformEncoder, encode_odometry, get_world_frame
from underwater_depth_restore.sensors.transforms import decode_pose

POSE = CameraPose(from_mount((1, 2, 3, 0.1, 0.2, 0.3)), 0.5, 0.1)
HEADER = make_test_header(5, "/camera")


@pytest.mark.parametrize(("namespace", "expected"), [("/", "depth_odom"), ("/rov/front", "rov/front/depth_odom")])
def test_world_frame_is_named_from_the_namespace(namespace, expected):
    assert get_world_frame(namespace) == expected


def test_odometry_has_the_pose_its_covariance_and_an_unknown_twist():
    message = make_bag_message("nav_msgs/msg/Odometry", encode_odometry(HEADER, "depth_odom", POSE))
    assert (copy_header(message), message.child_frame_id) == (make_test_header(5, "depth_odom"), "camera")
    pose = decode_pose(message.pose.pose.position, message.pose.pose.orientation)
    np.testing.assert_allclose(pose, POSE.world_from_camera, atol=1e-9)
    np.testing.assert_allclose(message.pose.covariance.reshape(6, 6), np.diag([0.25] * 3 + [0.01] * 3))
    np.testing.assert_allclose(message.twist.covariance.reshape(6, 6), 1e6 * np.eye(6))


def test_world_is_a_child_of_the_camera_and_is_held_without_a_pose():
    encoder = WorldTransformEncoder("depth_odom")
    for pose, expected in ((None, BODY_FROM_OPTICAL), (POSE, POSE.world_from_camera), (None, POSE.world_from_camera)):
        fields = {"transforms": encoder.encode_transforms(HEADER, pose, None)}
        (link,) = make_bag_message("tf2_msgs/msg/TFMessage", fields).transforms
        assert (copy_header(link), link.child_frame_id) == (make_test_header(5, "camera"), "depth_odom")
        camera_from_world = decode_pose(link.transform.translation, link.transform.rotation)
        np.testing.assert_allclose(camera_from_world @ expected, np.eye(4), atol=1e-9)


@pytest.mark.parametrize("frame_id", ["", "depth_odom"])
def test_invalid_parent_frame_gives_no_transform(frame_id):
    assert WorldTransformEncoder("depth_odom").encode_transforms(make_test_header(5, frame_id), POSE, None) == []
