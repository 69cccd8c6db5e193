"""Depth and restoration for one camera."""

import mmap
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .common.arrays import Array, Size
from .common.clock import NOMINAL_FRAME_INTERVAL_S
from .common.errors import InputError
from .common.image_utils import resize_nearest
from .depth.camera_pose import CameraPose
from .depth.estimator import DepthEstimate, DepthEstimator
from .depth.free_space import FreeSpaceEvidence
from .depth.preview import make_preview
from .geometry.camera import Camera, get_ray_grid
from .geometry.transforms import make_transform
from .inputs.mask import check_mask
from .inputs.validation import (
    CameraFrame,
    CameraLike,
    validate_depth,
    validate_float_map,
    validate_gravity,
    validate_image,
    validate_length,
    validate_orientation,
    validate_pose,
    validate_priors,
)
from .obstacles.centre_range import CentreRange, measure_centre_range
from .obstacles.obstacles import Obstacles, Scan
from .obstacles.standoff import Standoff, StandoffTracker, StandoffWindow
from .overlay import draw_overlay
from .restoration.restorer import Restorer
from .scale.ground import Ground
from .scale.measurements import Measurements, OdometrySample, PriorSet, VehicleDepth
from .settings import Settings
from .water.model import Water


@dataclass(frozen=True)
class Result:
    depth: Array  # H x W float32 metres along the optical axis. +inf is open water; NaN is unknown.
    sigma: Array  # H x W float32 metres: one standard deviation.
    restored: Array  # H x W x 3 uint8 sRGB, or uint16 with `linear_output`.
    water: Water  # Its coefficients are in 1/m only if `water.metric`.
    scale_source: str  # given, priors, ground, carried, guess or none.
    prior_count: int  # The number of priors and tracked points that the fusion accepted.
    blind: str  # "black", "blown out" or "frozen" for a frame whose estimated depth is all NaN, or else empty.
    camera: Camera  # The intrinsics that `depth` assumes. Without a calibration, they are estimated.
    scale_error: float = 0.0  # The component of sigma / depth due to global scale. The rest is shape error.
    problems: dict[str, str] = field(default_factory=dict)  # Sensor warnings, by subject.
    sensor_prior_count: int = 0  # The part of `prior_count` that came from `priors` or a sensor.
    is_calibrated: bool = field(default=True, kw_only=True)  # Whether `camera` was given.
    camera_pose: CameraPose | None = field(default=None, kw_only=True, repr=False)  # `pose`, with its covariance.
    obstacles: Obstacles = field(kw_only=True, repr=False, compare=False)  # The source of the `obstacles/` topics.
    standoff_window: StandoffWindow = field(kw_only=True, repr=False, compare=False)  # The source of `standoff`.

    @property
    def pose(self) -> Array | None:
        """4 x 4 world-from-camera in the unit of `depth`, or None without tracking. The world is as in `CameraPose`."""
        return None if self.camera_pose is None else self.camera_pose.world_from_camera

    @property
    def scan(self) -> Scan:
        """`angles`, `ranges` and `range_max`, as in `obstacles/scan`. It is computed on first use."""
        return self.obstacles.scan

    @property
    def standoff(self) -> Standoff | None:
        """The distance and angle to the hull, net or wall ahead, or None. It is computed on first use."""
        return self.standoff_window.standoff

    @property
    def centre_range(self) -> CentreRange | None:
        """The range to the surface at the centre of the image, or None."""
        return measure_centre_range(self.depth, self.sigma, self.camera, self.standoff)

    @cached_property
    def points(self) -> Array:
        """H x W x 3 float32: each pixel's point in the optical frame, in the unit of `depth`. NaN if it has none."""
        z = np.where(np.isfinite(self.depth) & (self.depth > 0), self.depth, np.float32(np.nan))
        return np.asarray(get_ray_grid(self.camera) * z[..., None])

    @cached_property
    def preview(self) -> Array:
        """H x W x 3 uint8 sRGB: `depth` in false colour, with a legend."""
        return make_preview(self.depth, self.sigma)

    @cached_property
    def overlay(self) -> Array:
        """H x W x 3 uint8 sRGB: `restored` with range, stand-off, a scale bar and depth, as in `restored/overlay`."""
        return draw_overlay(self.restored, self.depth, self.sigma, self.camera, self.standoff)


class Pipeline:
    """Keywords are the fields of `Settings`, such as `water_type="3C"`."""

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings(**settings)
        check_mask(self.settings.mask)
        self._restorer = Restorer(self.settings)
        self._standoff_tracker = StandoffTracker()
        self._unstamped_count = 0  # Frames with a pose, submersion or orientation, but no stamp.

    @cached_property
    def _estimator(self) -> DepthEstimator:
        """Created on first use: restoring with a given depth needs no network."""
        return DepthEstimator(self.settings)

    def load_model(self) -> None:
        """Load the depth network now, not at the first frame that needs it."""
        self._estimator.reset()

    def reset(self) -> None:
        """Discard all state from earlier frames."""
        self._restorer.reset()
        self._standoff_tracker = StandoffTracker()
        self._unstamped_count = 0
        if "_estimator" in vars(self):
            self._estimator.reset()

    def process(
        self,
        rgb: ArrayLike,
        priors: ArrayLike | None = None,
        camera: CameraLike | None = None,
        pose: ArrayLike | None = None,
        depth: ArrayLike | None = None,
        sigma: ArrayLike | None = None,
        stamp: float | None = None,
        ground: Ground | None = None,
        priors_size: Size | None = None,
        submersion: float | None = None,
        gravity: ArrayLike | None = None,
        pose_sigma: float = 0.0,
        measurements: Measurements | None = None,
        mask: Array | None = None,
        orientation: ArrayLike | None = None,
        right: ArrayLike | None = None,
    ) -> Result:
        """Estimate a frame's depth, unless `depth` is given, and restore its colour.

        The camera frame is optical: x right, y down, z forward. Invalid arguments raise InputError.

        rgb: H x W x 3 uint8 or uint16.
        priors: N x 3 of u, v in this image's pixels and z in metres, with sigma in metres as an optional fourth column.
        camera: a calibration file's path, a 3 x 3 K in pixels, or a `Camera`, which adds distortion.
        pose: 4 x 4 world-from-camera in metres, from odometry. Its translation between frames gives the scale.
        depth: a float map of z in metres, of any size. It is treated as exact unless `sigma` is given.
        sigma: a float map of the standard deviation of `depth` in metres, of any size.
        stamp: seconds. Stamped frames form a sequence, as do those with a pose, submersion or orientation, at 30 Hz.
        ground: a downward sensor's range returns from the seabed, outside the field of view.
        priors_size: (width, height) of the image that the priors' u and v refer to, if it may differ from `rgb`'s.
        submersion: metres below the surface. With `gravity`, vertical motion gives the scale.
        gravity: a 3-vector pointing down, in the camera frame. It levels the scan and the network's input.
        pose_sigma: the standard deviation of `pose`'s position in metres, as the odometry reports it.
        measurements: the output of `sensors.hub` for this frame, for internal use.
        mask: H x W, false or 0 at occluded pixels. It is combined with the `mask` setting.
        orientation: 3 x 3 world-from-camera, from an IMU. Only its changes are used, so the world frame may be any.
        right: a stereo pair's other image. `camera` is then a stereo calibration's path, its two paths, or a
            `StereoCamera`. With that and no `right`, `rgb` may have both views, and the result is for the left one.
        """
        if stamp is None and any(reading is not None for reading in (pose, submersion, orientation)):
            self._unstamped_count += 1
            stamp = self._unstamped_count * NOMINAL_FRAME_INTERVAL_S
        right_rgb = None if right is None else validate_image(right, "right")
        frame = CameraFrame.from_image(validate_image(rgb), camera, stamp, self.settings, mask, right_rgb)
        measured = Measurements(gravity=validate_gravity(gravity), pose=None if pose is None else validate_pose(pose))
        if depth is None:
            if sigma is not None:
                raise InputError("sigma is the standard deviation of depth, but no depth was given")
            measured.ground = ground and ground._replace(stamp=stamp)
            measured.priors = [PriorSet("priors", validate_priors(priors, frame.size, priors_size), stamp)]
            if stamp is not None and measured.pose is not None:
                variance = validate_length("pose_sigma", pose_sigma, 0) ** 2
                measured.odometry_samples = [OdometrySample(stamp, measured.pose, variance)]
            if stamp is not None and submersion is not None:
                measured.vehicle_depths = [VehicleDepth("submersion", stamp, validate_length("submersion", submersion))]
            if stamp is not None and orientation is not None:
                measured.orientations = [OdometrySample(stamp, make_transform(validate_orientation(orientation), 0))]
        measured = measured.merge(measurements)

        if depth is None:
            estimate = self._estimator.estimate(frame, measured)
            full_sigma = estimate.sigma
        else:
            estimate = _wrap_given_depth(frame, depth, sigma)
            full_sigma = frame.scene_mask.invalidate_occluded(resize_nearest(estimate.sigma, frame.size))
        water = self._restorer.fit(frame, estimate.depth_map, estimate.sigma, estimate.flow)
        restored = self._restorer.restore(frame, estimate.depth_map)
        obstacles = Obstacles(
            estimate.depth_map, full_sigma, estimate.camera, measured.down, self.settings, estimate.evidence
        )
        return Result(
            estimate.depth_map,
            full_sigma,
            restored,
            water,
            estimate.scale_source,
            estimate.prior_count,
            estimate.blind or frame.scene_mask.invalid_exposure,
            estimate.camera,
            estimate.scale_error,
            estimate.warnings,
            estimate.sensor_prior_count,
            is_calibrated=frame.is_calibrated,
            camera_pose=estimate.pose,
            obstacles=obstacles,
            standoff_window=self._standoff_tracker.add_frame(estimate, stamp, measured.down, frame.is_calibrated),
        )


def _allocate_zeros(size: Size) -> Array:
    """Return H x W float32 zeros whose pages cost nothing until they are used. `np.zeros` clears recycled memory."""
    return np.ndarray(size[::-1], np.float32, mmap.mmap(-1, 4 * size[0] * size[1], access=mmap.ACCESS_COPY))


def _wrap_given_depth(frame: CameraFrame, depth: ArrayLike, sigma: ArrayLike | None) -> DepthEstimate:
    """Wrap the caller's `depth`, resized to `frame`. If `sigma` is None, it is treated as exact."""
    sigma_map = _allocate_zeros(frame.size) if sigma is None else validate_float_map("sigma", sigma)
    depth_map = frame.scene_mask.invalidate_occluded(validate_depth(depth, frame.size))
    return DepthEstimate(
        depth_map, sigma_map, frame.camera, "given", 0, 0.0, {}, FreeSpaceEvidence(measured_mask=np.ones((1, 1), bool))
    )
