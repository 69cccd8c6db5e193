"""rclpy initialisation, lookup of message classes by name, and construction of messages from `Fields`."""

import array
import importlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rclpy
from rclpy.logging import get_logging_directory
from rclpy.signals import SignalHandlerOptions

from ..messages.header import Fields, Message


def start_ros(arguments: list[str] | None = None) -> None:
    """Initialise rclpy with `arguments` (default: sys.argv), without its signal handlers.

    rclpy fails to start if it cannot write its log file, so in that case it logs only to the console and /rosout.
    """
    arguments = list(sys.argv if arguments is None else arguments)
    try:
        log_directory = Path(get_logging_directory())
        log_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=log_directory, buffering=0) as probe:
            probe.write(b"log")
    except (OSError, RuntimeError):  # RuntimeError: there is no home directory.
        arguments += ["--ros-args", "--disable-external-lib-logs"]
    rclpy.init(args=arguments, signal_handler_options=SignalHandlerOptions.NO)


def import_message_class(name: str) -> Any:
    """Return the class for a `name` such as sensor_msgs/msg/Image, or None if its package is not installed."""
    package, *_, class_name = name.split("/")
    try:
        return getattr(importlib.import_module(f"{package}.msg"), class_name)
    except ModuleNotFoundError:
        return None


def to_message(message_class: Any, fields: Fields) -> Message:
    """Build a `message_class` from `fields`, ignoring those that the message lacks in this ROS distribution."""
    message = message_class()
    field_types = message_class.get_fields_and_field_types()
    for name, value in fields.items():
        if (name := name.lower()) not in field_types:
            continue
        default = getattr(message, name)
        if isinstance(default, array.array):  # Filled in place: some distributions check each element on assignment.
            default.frombytes(np.ascontiguousarray(value, default.typecode).view(np.uint8).data)
        elif isinstance(value, dict):
            setattr(message, name, to_message(type(default), value))
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            element_class = import_message_class(
                field_types[name].removeprefix("sequence<").split(">")[0].split("[")[0]
            )
            setattr(message, name, [to_message(element_class, item) for item in value])
        elif isinstance(default, np.ndarray):
            setattr(message, name, np.array(value, default.dtype))
        elif isinstance(default, bytes):  # An octet.
            setattr(message, name, bytes([value]))
        else:
            setattr(message, name, type(default)(value))
    return message
