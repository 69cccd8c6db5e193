"""The nodes' /tf callbacks, with a stub for tf2_msgs/TFMessage, which has no wheel."""

from contextlib import closing
from unittest.mock import Mock

import numpy as np
import pytest
from scenes import CAMERA, make_depth_ramp, make_test_header

pytest.importorskip("rclpy", reason="rclpy is not installed: its wheels are only for x86-64 Linux")

from underwater_depth_restore.depth.estimator import DepthEstimate
from underwater_depth_restore.io.bags.reader import Bag
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.messages.poses import WorldTransformEncoder, encode_transform
from underwater_depth_restore.nodes.depth import DepthNode
from underwater_depth_restore.nodes.ros import to_message
from underwater_depth_restore.nodes.settings import DepthNodeSettings
from underwater_depth_restore.nodes.tools.recorder import Recorder
from underwater_depth_restore.scale.measurements import Measurements


class StubTfMessage:
    transforms = ()

    @staticmethod
    def get_fields_and_field_types():
        return {"transforms": "sequence<geometry_msgs/TransformStamped>"}


@pytest.mark.parametrize(
    ("has_subscriber", "obstacle_frames"), [(False, []), (True, ["camera_nearest", "camera_scan"])]
)
def test_depth_node_transforms_are_published_without_a_pose_and_recorded(tmp_path, has_subscriber, obstacle_frames):
    node = Mock(settings=DepthNodeSettings(), _world_encoder=WorldTransformEncoder("rov/depth_odom"))
    node.has_subscriber.return_value = has_subscriber
    node._tf_publisher.msg_type = StubTfMessage
    depth = DepthEstimate(make_depth_ramp(), 0.1 * make_depth_ramp(), CAMERA, "guess", 0, 0.1, {})
    DepthNode._publish_pose_and_obstacles(node, make_test_header(5), depth, Measurements())
    assert "depth/odometry" not in node.publish.call_args.args[0]

    recorder = Mock(get_namespace=lambda: "/rov", _bag_writer=BagWriter(tmp_path / "out"))
    recorder._get_log_time_ns = lambda message: Recorder._get_log_time_ns(recorder, message)
    foreign_link = encode_transform(make_test_header(5, "odom"), "base_link", np.eye(4))
    with closing(recorder._bag_writer):
        Recorder._write_transforms(recorder, node._tf_publisher.publish.call_args.args[0])
        Recorder._write_transforms(recorder, to_message(StubTfMessage, {"transforms": [foreign_link]}))
    with closing(Bag(tmp_path / "out")) as bag:
        ((_, time_ns, message),) = bag.read_messages(["/tf"])
    assert time_ns == 5 * 10**9
    assert [link.child_frame_id for link in message.transforms] == ["rov/depth_odom", *obstacle_frames]
