import numpy as np
import pytest
from live import run_nodes
from planes import LEFT, make_stereo_camera, render_pair
from scenes import make_test_header

from underwater_depth_restore.geometry.stereo_camera import RectifiedPose
from underwater_depth_restore.messages.camera_info import encode_camera
from underwater_depth_restore.messages.images import decode_depth, encode_image
from underwater_depth_restore.messages.outputs import CAMERA_INFO


def test_side_by_side_and_separate_images_give_metric_depth():
    """The two layouts are given different baselines, so that each result can only be from its own."""
    stereo = make_stereo_camera()
    left, right = render_pair(stereo)
    with run_nodes() as nodes:
        nodes.subscribe("depth/image")
        publishers = {topic: nodes.create_publisher(topic) for topic in ("image", "right/image")}
        publishers |= {
            topic: nodes.create_publisher(topic, CAMERA_INFO) for topic in ("camera_info", "right/camera_info")
        }

        def publish_pair(images, scale):
            nodes.stamp -= 1  # Each frame starts a new sequence.
            header = make_test_header(nodes.stamp)
            pose = RectifiedPose(stereo.rotation.T, -scale * stereo.baseline)
            nodes.publish(publishers["camera_info"], encode_camera(header, LEFT))
            nodes.publish(publishers["right/camera_info"], encode_camera(header, stereo.right, pose=pose))
            for topic, rgb in images.items():
                nodes.publish(publishers[topic], encode_image(header, rgb))

        def has_centre_depth(expected):
            messages = nodes.received_messages["depth/image"]
            return messages and decode_depth(messages[-1])[120, 160] == pytest.approx(expected, rel=0.02)

        nodes.stamp = 10_000.0
        restored = nodes.received_messages["restored/image"]
        nodes.wait_until(
            lambda: restored and has_centre_depth(6), lambda: publish_pair({"image": np.hstack([left, right])}, 3)
        )
        assert restored[-1].width == LEFT.width
        nodes.wait_until(lambda: has_centre_depth(10), lambda: publish_pair({"right/image": right, "image": left}, 5))
