"""Subscriptions and the main loop, with the publisher in the same process so that no test depends on CPU load."""

import time
from dataclasses import dataclass

import pytest
from live import restrict_ros_to_localhost, start_observer
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo

from underwater_depth_restore.messages.outputs import CAMERA_INFO
from underwater_depth_restore.nodes.base import SettingsNode, spin_node
from underwater_depth_restore.nodes.subscription import MatchingSubscription

TIMEOUT_S = 10
BURST_LENGTH = 50


@pytest.fixture
def observer():
    restrict_ros_to_localhost()
    with start_observer() as observer:
        yield observer


def wait_until(condition, action):
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_S} s"
        action()


@pytest.mark.parametrize("reliability", [ReliabilityPolicy.RELIABLE, ReliabilityPolicy.BEST_EFFORT])
def test_subscription_adopts_the_reliability_of_a_later_publisher(observer, reliability):
    messages = []
    subscription = MatchingSubscription(observer.node, {"info": CAMERA_INFO}, messages.append, 5)
    publisher = observer.node.create_publisher(CameraInfo, "info", QoSProfile(depth=5, reliability=reliability))

    def publish_and_spin():
        subscription.refresh()
        publisher.publish(CameraInfo())
        observer.spin(0.05)

    wait_until(lambda: messages, publish_and_spin)
    assert [item.qos_profile.reliability for item in observer.node.subscriptions] == [reliability]


def test_transient_local_message_published_before_subscribing_arrives(observer):
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    observer.node.create_publisher(CameraInfo, "info", qos).publish(CameraInfo(width=640))
    messages = []
    subscription = MatchingSubscription(observer.node, {"info": CAMERA_INFO}, messages.append, 5)

    def refresh_and_spin():
        subscription.refresh()
        observer.spin(0.05)

    wait_until(lambda: messages, refresh_and_spin)
    assert messages[0].width == 640


@dataclass(frozen=True)
class EmptySettings:
    pass


class BurstNode(SettingsNode):
    """Receives BURST_LENGTH messages during each processing step, as from a fast sensor during a frame."""

    def __init__(self):
        super().__init__("burst", EmptySettings)
        self.messages = []
        self.received_counts = []
        self.publisher = self.create_publisher(CameraInfo, "burst", BURST_LENGTH)
        self.subscribe("burst", {"burst": CAMERA_INFO}, self.messages.append, BURST_LENGTH)
        wait_until(self.publisher.get_subscription_count, lambda: time.sleep(0.05))

    def process_pending(self):
        self.received_counts.append(len(self.messages))
        self.is_finished = len(self.received_counts) == 4
        for _ in range(BURST_LENGTH):
            self.publisher.publish(CameraInfo())
        return 0.0


def test_every_queued_message_is_delivered_before_the_next_processing_step(observer):
    node = BurstNode()
    spin_node(node, [])
    node.destroy_node()
    assert node.received_counts == [step * BURST_LENGTH for step in range(4)]


class SlowSensorNode(SettingsNode):
    """During each sensor callback, the next reading arrives and then its image. `width` numbers the messages."""

    def __init__(self):
        super().__init__("slow_sensor", EmptySettings)
        self.sensor_index = 0
        self.image_index = 0
        self.sensor_lags = []
        self.test_publishers = [self.create_publisher(CameraInfo, topic, 5) for topic in ("sensor", "image")]
        self.subscribe("sensor", {"sensor": CAMERA_INFO}, self.on_sensor, 5)
        self.subscribe("image", {"image": CAMERA_INFO}, self.on_image, 2)
        wait_until(
            lambda: all(item.get_subscription_count() for item in self.test_publishers), lambda: time.sleep(0.05)
        )
        self.publish_pair(1)

    def publish_pair(self, index):
        for publisher in self.test_publishers:
            publisher.publish(CameraInfo(width=index))

    def on_sensor(self, message):
        self.sensor_index = message.width
        self.publish_pair(message.width + 1)

    def on_image(self, message):
        self.image_index = message.width

    def process_pending(self):
        self.sensor_lags.append(self.image_index - self.sensor_index)
        self.is_finished = len(self.sensor_lags) == 6
        return 0.0


def test_readings_that_arrived_before_an_image_are_delivered_before_it_is_processed(observer):
    node = SlowSensorNode()
    spin_node(node, [])
    node.destroy_node()
    assert node.image_index > 0 and max(node.sensor_lags) <= 0
