"""An echosounder or altimeter: one beam along the +x axis of its frame."""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...common.options import ValidatedConfig
from ...messages.header import Message
from ...settings import FloatTuple
from ..base import make_mount_option
from ..beams import BeamSensor


@dataclass(frozen=True)
class EchosounderSettings(ValidatedConfig):
    range_mount: FloatTuple = make_mount_option("range sensor (x along its beam)")


class Echosounder(BeamSensor):
    name = "range"
    topic = "priors/range"
    message_type = "sensor_msgs/msg/Range"
    description = "ranges"
    settings_type = EchosounderSettings
    axis = 0

    def decode(self, message: Message) -> Array:
        """Return the range as 1 x 3, or 0 x 3 unless it is strictly between `min_range` and `max_range`."""
        max_range = message.max_range if message.max_range > 0 else np.inf
        is_valid = max(message.min_range, 0) < message.range < max_range
        return np.array([[message.range, 0.0, 0.0]]) if is_valid else np.empty((0, 3))

    @property
    def mount(self) -> FloatTuple:
        return self.vehicle.settings.range_mount
