"""The nodes' parameters: the pipeline, sensor and node-specific settings. Does not import rclpy."""

from dataclasses import dataclass

from ..common.options import option
from ..sensors.table import SensorSettings
from ..settings import (
    CalibrationSettings,
    CloudSettings,
    DepthSettings,
    ObstacleSettings,
    RestorationSettings,
    make_stamp_tolerance_option,
)


@dataclass(frozen=True)
class CameraTopicSettings(CalibrationSettings):
    compressed: bool = option(False, "Subscribe to image/compressed instead of image.")
    receive_buffer: float = option(16.0, "Requested size of the UDP receive buffers, in MiB.", 0.01, 1000)


@dataclass(frozen=True)
class DepthNodeSettings(ObstacleSettings, CloudSettings, SensorSettings, CameraTopicSettings, DepthSettings):
    sensor_wait: float = option(0.04, "Maximum time in seconds that a frame waits for expected sensor messages.", 0, 1)


@dataclass(frozen=True)
class RestorationNodeSettings(CameraTopicSettings, RestorationSettings):
    stamp_tolerance: float = make_stamp_tolerance_option()
    compressed_depth: bool = option(False, "Prefer depth/image/compressedDepth to depth/image, to save bandwidth.")
    jpeg_quality: int = option(90, "JPEG quality of restored/image/compressed.", 1, 100)
    save_water: str = option("", "Set at run time to the path of a new file, to save the current water estimate.")
