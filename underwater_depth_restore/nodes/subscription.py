"""Subscriptions that adapt their topic and QoS to the current publishers."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from ..messages.header import Message
from .ros import import_message_class

TRANSPORT_SUFFIXES = ("compressed", "compressedDepth", "coarse")  # Subtopics with another representation of an image.


def resolve_topic(node: Node, topic: str) -> str:
    """Return the absolute name of `topic` after remapping.

    As in image_transport, a subtopic such as image/compressed follows its base topic unless it is remapped itself.
    """
    name: str = node.resolve_topic_name(topic)
    base_topic, _, suffix = topic.rpartition("/")
    if suffix in TRANSPORT_SUFFIXES and name == node.resolve_topic_name(topic, only_expand=True):
        return f"{node.resolve_topic_name(base_topic).removesuffix(f'/{suffix}')}/{suffix}"
    return name


def describe_type_error(node: Node, topic: str, message_type: str) -> str:
    """Return the reason that `topic` cannot be read as `message_type`, or "" if it can be or has no publisher."""
    name = resolve_topic(node, topic)
    publishers = node.get_publishers_info_by_topic(name)
    missing_package_error = f"{name} cannot be read, as {message_type.split('/')[0]} is not installed"
    return _describe_type_mismatch(name, publishers, message_type) or (
        missing_package_error if publishers and not import_message_class(message_type) else ""
    )


def _describe_type_mismatch(name: str, publishers: list[Any], message_type: str) -> str:
    published_types = sorted({publisher.topic_type for publisher in publishers})
    return (
        f"{name} has message type {published_types[0]}; expected {message_type}"
        if published_types and message_type not in published_types
        else ""
    )


class MatchingSubscription:
    """A subscription to the first topic in `topic_types` (topic -> message type) that has a publisher.

    It is RELIABLE if every publisher is, since BEST_EFFORT loses most large images, and BEST_EFFORT otherwise.
    It is TRANSIENT_LOCAL if every publisher is, so that a camera_info or /tf_static published once still arrives.
    """

    def __init__(
        self, node: Node, topic_types: dict[str, str], callback: Callable[[Message], None], queue_depth: int
    ) -> None:
        self._node = node
        self._callback = callback
        self._queue_depth = queue_depth
        self._topic_types = {resolve_topic(node, topic): message_type for topic, message_type in topic_types.items()}
        self._subscription: Any = None
        self._active_config: tuple[str, bool, bool] | None = None
        self._is_paused = False
        self.refresh()

    def refresh(self) -> None:
        """Recreate the subscription if the publishers now require a different topic or QoS."""
        self.topic = next(filter(self._node.count_publishers, self._topic_types), next(iter(self._topic_types)))
        self._publishers = self._node.get_publishers_info_by_topic(self.topic)
        qos_profiles = [publisher.qos_profile for publisher in self._publishers]
        is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in qos_profiles)
        is_transient_local = is_reliable and {profile.durability for profile in qos_profiles} == {
            DurabilityPolicy.TRANSIENT_LOCAL
        }
        if self._is_paused or self._active_config == (self.topic, is_reliable, is_transient_local):
            return
        self._unsubscribe()
        qos = QoSProfile(
            depth=self._queue_depth,
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if is_transient_local else DurabilityPolicy.VOLATILE,
        )
        message_class = import_message_class(self._topic_types[self.topic])
        self._subscription = self._node.create_subscription(message_class, self.topic, self._callback, qos)
        self._active_config = self.topic, is_reliable, is_transient_local

    def take_pending_messages(self) -> None:
        """Pass every queued message to the callback.

        This uses the subscription's rcl handle, because rclpy has no public non-blocking take. Its executor takes one
        message per wait, at about five times the CPU cost, and does not report when the queue is empty.
        """
        for _ in range(self._queue_depth):
            if not self._active_config:
                return
            with self._subscription.handle:
                taken = self._subscription.handle.take_message(self._subscription.msg_type, False)
            if taken is None:
                return
            self._callback(taken[0])

    def set_paused(self, is_paused: bool) -> None:
        """Unsubscribe while `is_paused`, so that publishers do not count this subscriber or send to it."""
        if is_paused != self._is_paused:
            self._is_paused = is_paused
            self._unsubscribe()
            self.refresh()

    def _unsubscribe(self) -> None:
        if self._active_config:
            self._node.destroy_subscription(self._subscription)
            self._active_config = None

    @property
    def has_publisher(self) -> bool:
        return any(map(self._node.count_publishers, self._topic_types))

    def get_timeout_reason(self) -> str:
        """Return the most likely reason that no message arrives."""
        if not self._publishers:
            is_compressed = self.topic.endswith("/compressed")
            other_topic = self.topic.removesuffix("/compressed") if is_compressed else f"{self.topic}/compressed"
            if self._node.count_publishers(other_topic):
                advice = f"set compressed:={str(not is_compressed).lower()}"
                return f"no publisher on {self.topic}, only on {other_topic}: {advice}"
            return f"no publisher on {self.topic}"
        mismatch = _describe_type_mismatch(self.topic, self._publishers, self._topic_types[self.topic])
        return (
            mismatch
            or f"{self.topic} has a publisher, but no message arrives: it is idle, or large messages are being lost"
        )
