"""Detection of a frozen camera: one whose driver or decoder repeats an image while the vehicle moves.

A codec or a simulator also repeats the image of a static camera, so repetition alone is not sufficient.
"""

from collections import deque
from dataclasses import dataclass

import cv2
import numpy as np

from ..common.arrays import Array
from ..geometry.transforms import compute_rotation_angle
from ..inputs.mask import is_repeated
from ..scale.measurements import Measurements, OdometrySample, VehicleDepth
from ..scale.odometry import MAX_DECLARED_SIGMA_M


@dataclass(frozen=True)
class FreezeConfig:
    min_duration_s: float = 0.19  # Longer than the repeats of 5 Hz footage in a 30 Hz video.
    min_repeat_count: int = 2
    min_translation_m: float = 0.05
    min_rotation_rad: float = np.radians(2)
    min_vehicle_depth_change_m: float = 0.3  # Swell changes the pressure on a static camera.
    motion_levels: int = 4  # In grey levels. Noise and a codec's refresh change a thumbnail's pixel by less.
    min_motion_fraction: float = 0.2  # Of the thumbnail's pixels, in each of the last `motion_frame_count` differences.
    motion_frame_count: int = 3


CONFIG = FreezeConfig()


@dataclass
class _Run:
    """Consecutive identical images."""

    first_index: int
    first_stamp: float
    odometry_samples: list[OdometrySample]  # This and the next start with the run's first reading.
    vehicle_depths: list[VehicleDepth]
    duration_s: float = 0.0
    has_moved: bool = False

    def add_measurements(self, measurements: Measurements) -> None:
        """Compare each sensor's readings with its first of the run, and keep only that one."""
        samples = self.odometry_samples + measurements.odometry_samples
        samples = [sample for sample in samples if sample.variance < MAX_DECLARED_SIGMA_M**2]
        readings = self.vehicle_depths + measurements.vehicle_depths
        steps = [np.linalg.inv(samples[0].pose) @ sample.pose for sample in samples]
        self.has_moved |= (
            any(np.linalg.norm(step[:3, 3]) > CONFIG.min_translation_m for step in steps)
            or any(compute_rotation_angle(step[:3, :3]) > CONFIG.min_rotation_rad for step in steps)
            or any(abs(one.depth_m - readings[0].depth_m) > CONFIG.min_vehicle_depth_change_m for one in readings)
        )
        self.odometry_samples = samples[:1]
        self.vehicle_depths = readings[:1]


class FreezeDetector:
    """Detects a frozen camera within one sequence."""

    def __init__(self) -> None:
        self._thumbnails: deque[Array] = deque(maxlen=CONFIG.motion_frame_count + 1)  # The last distinct images.
        self._frame_index = -1
        self._run = _Run(0, 0.0, [], [])

    def detect_freeze(self, thumbnail: Array, stamp: float, elapsed_s: float, measurements: Measurements) -> str:
        """Return a warning if the camera is frozen, or else an empty string.

        `thumbnail` is `SceneMask.thumbnail`, `stamp` is in seconds, and `elapsed_s` is the time since the last frame.
        """
        self._frame_index += 1
        run = self._run
        if not self._thumbnails or not is_repeated(thumbnail, self._thumbnails[-1]):
            if run.duration_s >= CONFIG.min_duration_s:  # A change after a pause may be a codec's keyframe.
                self._thumbnails.clear()
            self._thumbnails.append(thumbnail)
            self._run = _Run(self._frame_index, stamp, measurements.odometry_samples, measurements.vehicle_depths)
            return ""
        run.add_measurements(measurements)
        run.duration_s += elapsed_s
        is_long = (
            run.duration_s >= CONFIG.min_duration_s and self._frame_index - run.first_index >= CONFIG.min_repeat_count
        )
        if not (is_long and (run.has_moved or (not run.odometry_samples and self._was_moving()))):
            return ""
        reason = "the sensors report motion" if run.has_moved else "it was moving until then"
        return (
            f"the image has not changed since frame {run.first_index} (stamp {run.first_stamp:.2f}), although "
            f"{reason}: the camera is frozen, so depth is unknown (NaN)"
        )

    def _was_moving(self) -> bool:
        """Whether much of the image changed in each of the last frames. No vehicle decelerates from that in a frame."""
        thumbnails = list(self._thumbnails)
        changes = map(cv2.absdiff, thumbnails, thumbnails[1:])
        return (
            sum(np.mean(change > CONFIG.motion_levels) > CONFIG.min_motion_fraction for change in changes)
            >= CONFIG.motion_frame_count
        )
