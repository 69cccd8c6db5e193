"""The sensor registry. To add a sensor, subclass `Sensor` in a new module under `sources/` and list it in SENSORS."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..common.options import combine_config_classes, option
from ..settings import CalibrationSettings, FloatTuple
from .base import Sensor, make_mount_option
from .beams import BeamSettings
from .sources.depth_image import DepthImage
from .sources.dvl import Dvl
from .sources.echosounder import Echosounder
from .sources.imu import Imu
from .sources.odometry import Odometry
from .sources.point_cloud import PointCloud
from .sources.pressure import Height, Pressure
from .sources.right_image import RightImage

# Each sensor can read the measurements of the earlier ones, so pose and gravity come first.
SENSORS: tuple[type[Sensor], ...] = (
    Odometry,
    Imu,
    Pressure,
    Height,
    PointCloud,
    DepthImage,
    Echosounder,
    Dvl,
    RightImage,
)
TF_TOPICS = ("/tf", "/tf_static")
# Topic -> message type, for every input of `SensorHub`.
INPUT_MESSAGE_TYPES = {sensor.topic: sensor.message_type for sensor in SENSORS} | dict.fromkeys(
    TF_TOPICS, "tf2_msgs/msg/TFMessage"
)


@dataclass(frozen=True)
class VehicleSettings(CalibrationSettings):
    camera_mount: FloatTuple = make_mount_option("camera (x along the optical axis, z up)")
    world_frame: str = option("", "Fixed tf frame in which to look up the camera pose. Default: the odometry frame.")
    prior_max_age: float = option(0.5, "Maximum age of a sensor reading, in seconds.", 0, 10)


if TYPE_CHECKING:  # Type checkers cannot analyse a dynamically created class.
    SensorSettings = VehicleSettings
else:
    _SENSOR_SETTINGS_TYPES = [sensor.settings_type for sensor in SENSORS if sensor.settings_type]
    SensorSettings = combine_config_classes(
        "SensorSettings", __name__, VehicleSettings, *_SENSOR_SETTINGS_TYPES, BeamSettings
    )
