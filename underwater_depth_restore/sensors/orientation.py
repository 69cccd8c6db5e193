"""An IMU's accumulated rotation, from its orientation or else its integrated angular velocity."""

import math

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.clock import MAX_REORDER_S
from ..common.stamped_buffer import StampedBuffer
from .base import STAMP_TOLERANCE_S
from .reading_queue import MAX_AGE_S, MAX_QUEUE_LENGTH

SAMPLE_INTERVAL_S = 1 / 64  # Only the first reading per interval becomes a sample. All readings are integrated.
MAX_INTEGRATION_GAP_S = 0.5  # Angular velocity is not integrated across a longer gap between readings.


class OrientationIntegrator:
    """Sums the rotations between readings, so that the result is continuous when their source changes.

    The world frame is arbitrary.
    """

    def __init__(self) -> None:
        self._samples: StampedBuffer[Array] = StampedBuffer(MAX_QUEUE_LENGTH)
        self._world_from_imu: Array = np.eye(3)
        self._stamp = -math.inf  # These three are of the previous reading.
        self._orientation: Array | None = None
        self._angular_velocity: Array | None = None

    def add_reading(self, stamp: float, orientation: Array | None, angular_velocity: Array | None) -> None:
        """Add the reading at `stamp` (seconds). One that is empty, repeated or out of order is ignored.

        orientation: 3 x 3 world-from-IMU, or None.
        angular_velocity: a 3-vector in rad/s in the IMU frame, or None.
        """
        interval_s = stamp - self._stamp
        if (orientation is None and angular_velocity is None) or -MAX_REORDER_S <= interval_s <= 0:
            return
        if interval_s < 0:  # A bag has looped.
            self._samples.clear()
        elif orientation is not None and self._orientation is not None:
            self._world_from_imu = self._world_from_imu @ self._orientation.T @ orientation
        elif angular_velocity is not None and self._angular_velocity is not None and interval_s < MAX_INTEGRATION_GAP_S:
            rotation_vector = (self._angular_velocity + angular_velocity) * (interval_s / 2)
            self._world_from_imu = self._world_from_imu @ cv2.Rodrigues(rotation_vector)[0]
        if stamp // SAMPLE_INTERVAL_S != self._stamp // SAMPLE_INTERVAL_S:
            self._samples.append(stamp, self._world_from_imu)
        self._stamp = stamp
        self._orientation = orientation
        self._angular_velocity = angular_velocity

    def pop_samples(self, stamp: float) -> list[tuple[float, Array]]:
        """Remove and return the (stamp, 3 x 3 world-from-IMU) samples up to `stamp`, omitting those past MAX_AGE_S."""
        samples = self._samples.pop_until(stamp + STAMP_TOLERANCE_S)
        return [sample for sample in samples if stamp - sample[0] < MAX_AGE_S]
