"""Access to the stamp and frame_id of std_msgs/Header.

An input `Message` is any object with the message's attributes, from rclpy or from a bag. An output message is
built as `Fields`: nested dictionaries, with NumPy arrays for bulk data.
"""

from typing import Any, TypeAlias

Message: TypeAlias = Any
Fields: TypeAlias = dict[str, Any]


def get_stamp_ns(message: Message) -> int:
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def get_stamp_s(message: Message) -> float:
    return get_stamp_ns(message) / 10**9


def get_frame_id(message: Message) -> str:
    """Return the frame_id of `message` without the leading slash that ROS 1 and mavros add."""
    return str(message.header.frame_id).lstrip("/")


def make_time_fields(stamp_ns: int) -> Fields:
    return dict(zip(("sec", "nanosec"), divmod(stamp_ns, 10**9), strict=True))


def make_header(stamp_ns: int, frame_id: str) -> Fields:
    return {"stamp": make_time_fields(stamp_ns), "frame_id": frame_id}


def copy_header(message: Message) -> Fields:
    return make_header(get_stamp_ns(message), message.header.frame_id)
