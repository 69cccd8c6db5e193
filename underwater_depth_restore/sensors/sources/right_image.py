"""The right image of a stereo pair."""

from ...common.clock import MAX_REORDER_S
from ...common.errors import InputError
from ...common.stamped_buffer import StampedBuffer
from ...messages.header import Message, get_stamp_s
from ...messages.images import decode_image
from ...messages.outputs import IMAGE
from ..base import SENSOR_TIMEOUT_S, Observation, Sensor
from ..vehicle import CameraView, Vehicle

MAX_STAMP_OFFSET_S = 0.01  # At 0.5 m/s the camera moves 5 mm in this time, which adds to the baseline.
MAX_BUFFER_LENGTH = 32
MAX_BUFFER_AGE_S = 1.0


class RightImage(Sensor):
    name = "right_image"
    topic = "right/image"
    message_type = IMAGE
    description = "a stereo pair's right images"
    queue_depth = 2
    compressed_transport = "compressed"
    bag_topic_pattern = "(?!)"  # It is selected by the name of the left image's topic.

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle)
        self._messages: StampedBuffer[Message] = StampedBuffer(MAX_BUFFER_LENGTH, MAX_REORDER_S)

    def store_message(self, message: Message) -> None:
        self._messages.insert(get_stamp_s(message), message)
        self._messages.drop_before(get_stamp_s(message) - MAX_BUFFER_AGE_S)

    def is_message_expected(self, stamp: float, timeout_s: float) -> bool:
        stamps = self._messages.stamps
        return bool(stamps) and stamp - SENSOR_TIMEOUT_S < stamps[-1] < stamp - MAX_STAMP_OFFSET_S

    def observe_frame(self, view: CameraView, observation: Observation) -> None:
        if not self._messages:
            return
        message = min(self._messages, key=lambda message: abs(get_stamp_s(message) - view.stamp))
        if abs(offset_s := get_stamp_s(message) - view.stamp) > MAX_STAMP_OFFSET_S:
            raise InputError(
                f"the nearest stamp is {offset_s:+.3f} s from the left image's; "
                f"expected a pair synchronised to {MAX_STAMP_OFFSET_S:g} s"
            )
        observation.right_rgb = decode_image(message)
        observation.used_topics.append(self.topic)
