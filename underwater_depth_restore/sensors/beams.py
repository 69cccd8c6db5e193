"""Sensors with a few narrow beams, such as echosounders and DVLs. Their returns are used even when out of view."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..common.options import ValidatedConfig
from ..geometry.transforms import from_mount, transform_points
from ..inputs.units import MAX_VISIBLE_RANGE_M, exceeds_visible_range
from ..scale.ground import Ground
from .base import Observation, make_error_option
from .points import PointSensor, ProjectedReading, Reading
from .projection import project_points
from .range_returns import RangeReturns
from .vehicle import ODOMETRY_DRIFT_M_PER_S, CameraView, Vehicle

CACHED_RETURN_SIGMA_FACTOR = 2  # Factor on `range_error` for a cached return, before odometry drift is added.
MIN_DOWNWARD_COMPONENT = 0.3  # Minimum camera-frame y of a unit beam that intersects the visible seabed.
MIN_VERTICAL_COSINE = 0.7  # Minimum cosine between a beam and world z to treat world z as vertical.


@dataclass(frozen=True)
class BeamSettings(ValidatedConfig):
    range_error: float = make_error_option(0.02, "priors/range and priors/dvl")


class BeamSensor(PointSensor):
    axis: ClassVar[int]  # The beam axis in the sensor frame: 0 for x, 2 for z.

    @property
    def relative_sigma(self) -> float:
        return self.vehicle.settings.range_error

    def get_points(self, reading: Reading, view: CameraView) -> tuple[Array, str]:
        """With a mount setting, use a dedicated frame, because drivers often set frame_id to the body or to ""."""
        if not self.mount:
            return reading.values, reading.frame
        self.vehicle.set_mount(f"{self.topic} mount", from_mount(self.mount))
        return reading.values, f"{self.topic} mount"

    def _is_stale(self, reading: Reading, view: CameraView, observation: Observation) -> bool:
        return False  # Altitude changes slowly.

    def use_reading(self, reading: Reading, projected: ProjectedReading, observation: Observation) -> bool:
        """Cache the returns. If none is in view and the beam points down, add them as a seabed plane measurement."""
        if observation.pose is not None:
            self.vehicle.range_returns.store_returns(
                RangeReturns(self.topic, reading.stamp, transform_points(observation.pose, projected.points))
            )
        if len(projected.priors):
            return True
        if exceeds_visible_range(np.linalg.norm(projected.points, axis=1)):
            raise InputError(
                f"range returns exceed the maximum visible range of {MAX_VISIBLE_RANGE_M:g} m, "
                "so they are not on the seabed in the image"
            )
        up = _estimate_up_direction(projected.camera_from_sensor[:3, self.axis], observation)
        ground = observation.measurements.ground
        if up is not None and ground:  # Both sensors have the same plane-model error, so they form one measurement.
            observation.measurements.ground = ground._replace(hits=np.concatenate([ground.hits, projected.points]))
        elif up is not None:
            observation.measurements.ground = Ground(projected.points, up, f"{self.topic} on the seabed", reading.stamp)
        return up is not None


def project_cached_returns(vehicle: Vehicle, view: CameraView, pose: Array | None) -> Array:
    """Return N x 4 priors (u, v, z, sigma) from the cached returns in `view`. `pose` is 4 x 4 world-from-camera."""
    world_points, ages_s = vehicle.range_returns.get_points(view.stamp, vehicle.settings.prior_max_age)
    if pose is None or not len(ages_s):
        return np.empty((0, 4))
    points = transform_points(np.linalg.inv(pose), world_points)
    sigmas = (
        CACHED_RETURN_SIGMA_FACTOR * vehicle.settings.range_error * np.abs(points[:, 2])
        + ODOMETRY_DRIFT_M_PER_S * ages_s
    )
    return project_points(points, sigmas, view.camera)


def _estimate_up_direction(beam_direction: Array, observation: Observation) -> Array | None:
    """Return the unit up vector in the camera frame, or None unless `beam_direction` (camera frame) points down.

    Gravity or the pose in `observation` is preferred, being more accurate than the beam. World z may point up or down.
    """
    if beam_direction[1] < MIN_DOWNWARD_COMPONENT:
        return None
    world_z = observation.measurements.gravity
    if world_z is None:
        world_z = beam_direction if observation.pose is None else observation.pose[2, :3]
    alignment = float(world_z @ beam_direction)
    return np.asarray(-np.sign(alignment) * world_z if abs(alignment) > MIN_VERTICAL_COSINE else -beam_direction)
