"""State common to all sensors: settings, frame names, transforms and cached range returns."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..common.arrays import Array
from ..geometry.camera import Camera
from .range_returns import RangeReturnCache
from .transforms import MissingTransformError, TransformBuffer

ODOMETRY_DRIFT_M_PER_S = 0.01  # Growth of a reading's sigma with age, when odometry compensates for motion.
UNKNOWN_MOTION_M_PER_S = 0.3  # The same without odometry.


class CameraView(NamedTuple):
    """An image's stamp (seconds), optical frame name and intrinsics."""

    stamp: float
    frame: str
    camera: Camera


class Vehicle:
    def __init__(self, settings: Any) -> None:
        self.settings = settings  # A `SensorSettings`, which is built at run time from the sensors' settings.
        self.transforms = TransformBuffer()
        self.range_returns = RangeReturnCache()
        self.odometry_frame = ""
        self.body_frame = "base_link"

    @property
    def world_frame(self) -> str:
        """The name of the fixed frame of poses, or "" if there is none yet."""
        return self.settings.world_frame.lstrip("/") or self.odometry_frame

    def set_mount(self, frame: str, body_from_sensor: Array) -> None:
        """Attach `frame` to the body frame with the static 4 x 4 transform `body_from_sensor`."""
        if frame not in ("", self.body_frame, self.world_frame):
            self.transforms.add_transform("mount", self.body_frame, frame, body_from_sensor, None)

    def lookup_camera_from_source(
        self, source: str, reading_stamp: float, view: CameraView, pose: Array | None
    ) -> tuple[Array, float]:
        """Return the 4 x 4 transform from frame `source` at `reading_stamp` to `view`, and its drift in m/s.

        `pose` is the 4 x 4 world-from-camera transform at `view.stamp`, if known.
        """
        if pose is not None and (source, reading_stamp) != (view.frame, view.stamp):
            with suppress(MissingTransformError):
                world_from_source = self.transforms.lookup_transform(self.world_frame, source, reading_stamp)
                return np.linalg.inv(pose) @ world_from_source, ODOMETRY_DRIFT_M_PER_S
        if source == view.frame:
            return np.eye(4), UNKNOWN_MOTION_M_PER_S
        return self.transforms.lookup_transform(view.frame, source, view.stamp), UNKNOWN_MOTION_M_PER_S
