"""The `Sensor` interface: a sensor stores messages, and adds measurements to each frame's `Observation`."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..common.arrays import Array
from ..common.options import option
from ..messages.header import Message, get_stamp_s
from ..scale.measurements import Measurements
from .vehicle import CameraView, Vehicle

STAMP_TOLERANCE_S = 1e-4  # Stamps closer than this are treated as equal.
SENSOR_TIMEOUT_S = 0.5  # Frames do not wait for a sensor whose last message is older than this.


@dataclass
class Observation:
    """The output of all sensors for one frame."""

    measurements: Measurements = field(default_factory=Measurements)
    pose: Array | None = None  # 4 x 4 world-from-camera, from odometry.
    right_rgb: Array | None = None  # The other image of a stereo pair.
    used_topics: list[str] = field(default_factory=list)  # The topics that contributed.
    errors: dict[str, str] = field(default_factory=dict)  # Topic -> the reason that it was not used.
    warnings: dict[str, str] = field(default_factory=dict)  # Topic -> a fault that did not prevent its use.


class Sensor(ABC):
    """Base class of sensors. The class attributes define the subscription, launch argument, options and bag topic."""

    name: ClassVar[str]  # The launch argument, and NAME in the command line's --NAME-topic.
    topic: ClassVar[str]  # Relative to the depth node's namespace.
    message_type: ClassVar[str]
    description: ClassVar[str]  # The content of the messages, for help texts.
    settings_type: ClassVar[type | None] = None  # A frozen dataclass with this sensor's options.
    queue_depth: ClassVar[int] = 100  # QoS history depth of the subscription.
    compressed_transport: ClassVar[str] = ""  # For an image: the subtopic that has it compressed.
    bag_topic_pattern: ClassVar[str] = ""  # Regular expression that a bag topic must match to be auto-selected.
    skip_if_ambiguous: ClassVar[bool] = False  # If several bag topics match and none is specified, use none.
    message_definition: ClassVar[str] = ""  # For a non-standard message type, since old bags store no definitions.
    interpolates: ClassVar[bool] = False  # Whether a frame also uses the first message after its stamp.

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle = vehicle
        self.warning = ""  # A fault in the messages that does not prevent their use.
        self._last_two_stamps: deque[float] = deque(maxlen=2)

    def add_message(self, message: Message) -> None:
        """Store `message` and record its stamp. Raises InputError if it is invalid."""
        self.store_message(message)
        self._last_two_stamps.append(get_stamp_s(message))

    @abstractmethod
    def store_message(self, message: Message) -> None:
        """Decode and buffer `message`. Raises InputError if it is invalid."""

    @abstractmethod
    def observe_frame(self, view: CameraView, observation: Observation) -> None:
        """Add measurements for `view` to `observation`, which has those of earlier SENSORS. May raise InputError."""

    def is_message_expected(self, stamp: float, timeout_s: float) -> bool:
        """Whether the last message interval predicts another message that the frame at `stamp` (seconds) would use.

        If `interpolates`, that includes a message up to `timeout_s` after `stamp`.
        """
        if not self._last_two_stamps:
            return False
        previous_stamp = self._last_two_stamps[0]
        last_stamp = self._last_two_stamps[-1]
        max_usable_stamp = stamp + (timeout_s if self.interpolates else STAMP_TOLERANCE_S)
        return (
            stamp - SENSOR_TIMEOUT_S < last_stamp < stamp - STAMP_TOLERANCE_S
            and 2 * last_stamp - previous_stamp <= max_usable_stamp
        )


def make_mount_option(sensor_name: str) -> Any:
    help_text = f"Pose of the {sensor_name} in the body frame, overriding tf: x, y, z (m), roll, pitch, yaw (rad)."
    return option((), help_text, -100, 100, lengths=(6,))


def make_error_option(default: float, topics: str) -> Any:
    return option(default, f"Standard deviation of {topics}, as a fraction of range.", 0.001, 1)
