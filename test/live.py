"""A test node that drives the real nodes as child processes. Importing this module skips the test without rclpy."""

import time
from collections import defaultdict
from contextlib import contextmanager

import pytest

pytest.importorskip("rclpy", reason="rclpy is not installed: its wheels are only for x86-64 Linux")

from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from scenes import make_test_header, make_underwater_image

from underwater_depth_restore.messages.images import encode_image
from underwater_depth_restore.messages.outputs import (
    DEPTH_TOPICS,
    IMAGE,
    OBSTACLE_TOPICS,
    POSE_TOPICS,
    RESTORED_TOPICS,
    STANDOFF_TOPICS,
)
from underwater_depth_restore.nodes.ros import import_message_class, to_message
from underwater_depth_restore.nodes.tools.observer import start_observer
from underwater_depth_restore.nodes.tools.processes import restrict_ros_to_localhost


class NodeFixture:
    def __init__(self, observer):
        self.observer = observer
        self.node = observer.node
        self.received_messages = defaultdict(list)
        self.stamp = 100.0

    def subscribe(self, topic, message_type=None):
        output_types = DEPTH_TOPICS | POSE_TOPICS | OBSTACLE_TOPICS | RESTORED_TOPICS | STANDOFF_TOPICS
        message_class = import_message_class(message_type or output_types[topic])
        self.node.create_subscription(message_class, topic, self.received_messages[topic].append, 50)

    def create_publisher(self, topic, message_type=IMAGE, qos=5):
        return self.node.create_publisher(import_message_class(message_type), topic, qos)

    def publish(self, publisher, fields):
        publisher.publish(to_message(publisher.msg_type, fields))

    def publish_frame(self, publisher, rgb=None, encode=encode_image):
        self.stamp += 0.1
        self.publish(publisher, encode(make_test_header(self.stamp), make_underwater_image() if rgb is None else rgb))

    def wait_until(self, condition, action=lambda: None, timeout_s=90):
        """Call `action` and spin repeatedly until `condition` returns true."""
        deadline = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < deadline, f"timed out; diagnostics: {self.get_diagnostics()}"
            action()
            self.observer.spin(0.1)

    def publish_until_output(self, publisher, topic="restored/image", **frame_options):
        """Publish frames until a new message arrives on `topic`, and return the newest."""
        self.observer.spin(0.3)
        self.received_messages[topic].clear()
        self.wait_until(lambda: self.received_messages[topic], lambda: self.publish_frame(publisher, **frame_options))
        return self.received_messages[topic][-1]

    def get_diagnostics(self):
        latest = {status.name: status for array in self.received_messages["/diagnostics"] for status in array.status}
        return " | ".join(
            f"{name}: {status.message} { ({item.key: item.value for item in status.values}) }"
            for name, status in latest.items()
        )

    def set_parameters(self, node, **values):
        client = self.node.create_client(SetParameters, f"{node}/set_parameters")
        self.wait_until(client.service_is_ready)
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        future = client.call_async(SetParameters.Request(parameters=parameters))
        self.wait_until(future.done)
        return future.result().results[0]


@contextmanager
def run_nodes(depth=None, restoration=None, subscribe_to_outputs=True, **popen_options):
    """Run both nodes with the parameters `depth` and `restoration`, and assert that they exit cleanly on SIGINT."""
    restrict_ros_to_localhost()
    with start_observer() as observer, observer.start_nodes(depth or {}, restoration or {}, **popen_options):
        nodes = NodeFixture(observer)
        processes = list(observer.processes.values())
        if subscribe_to_outputs:
            nodes.subscribe("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
            nodes.subscribe("restored/image")
        yield nodes
    assert [process.returncode for process in processes] == [0, 0]
