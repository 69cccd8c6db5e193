"""Point clouds, such as landmarks from visual-inertial odometry or sonar returns."""

from dataclasses import dataclass

from ...common.arrays import Array
from ...common.options import ValidatedConfig
from ...messages.clouds import decode_cloud
from ...messages.header import Message
from ...messages.outputs import CLOUD
from ...settings import FloatTuple
from ..base import make_error_option, make_mount_option
from ..points import PointSensor


@dataclass(frozen=True)
class PointCloudSettings(ValidatedConfig):
    points_mount: FloatTuple = make_mount_option("point cloud sensor")
    points_error: float = make_error_option(0.03, "priors/points")


class PointCloud(PointSensor):
    name = "points"
    topic = "priors/points"
    message_type = CLOUD
    description = "landmarks or sonar points"
    settings_type = PointCloudSettings
    queue_depth = 2

    def decode(self, message: Message) -> Array:
        return decode_cloud(message)

    @property
    def relative_sigma(self) -> float:
        return self.vehicle.settings.points_error

    @property
    def mount(self) -> FloatTuple:
        return self.vehicle.settings.points_mount
