"""Sensor messages for a simulated dive, with realistic noise and optional faults."""

import heapq
from collections.abc import Iterator

import cv2
import numpy as np

from ..common.arrays import Array
from ..geometry.stereo_camera import RectifiedPose
from ..geometry.transforms import (
    BODY_FROM_OPTICAL,
    from_euler_angles,
    from_mount,
    make_transform,
    to_quaternion,
    transform_points,
)
from ..messages.camera_info import RIGHT_INFO_TOPIC, encode_camera
from ..messages.clouds import encode_cloud
from ..messages.header import Fields, make_header
from ..messages.images import encode_image
from ..messages.outputs import TRUTH_TOPIC
from ..sensors.sources.pressure import PASCALS_PER_METRE
from ..sensors.sources.right_image import RightImage
from .dive import Dive
from .dive_settings import DVL_MOUNT, RANGE_MOUNT

START_NS = 1_700_000_000 * 10**9
RATES_HZ = {"odometry": 50.0, "priors/range": 10.0, "imu": 25.0, "pressure": 10.0, "priors/dvl": 8.0}
CAMERA_TOPICS = ("image", "camera_info", TRUTH_TOPIC, RightImage.topic, RIGHT_INFO_TOPIC)
DVL_BEAMS = from_euler_angles(np.radians([45, 135, 225, 315]), np.radians(22.5))[:, :, 2]
SURFACE_HEIGHT_M = 20.0
ATMOSPHERIC_PRESSURE_PA = 101_325
IMU_BIAS = from_euler_angles(0, np.radians(0.35), np.radians(0.35))
GYRO_BIAS_SIGMA_RAD_S = 0.001
GYRO_NOISE_SIGMA_RAD_S = 0.003
DIFFERENCE_STEP_S = 1e-3  # Of the central difference that gives the true angular velocity.
LANDMARK_COUNT = 150
LANDMARK_LOG_SIGMA = 0.03
LANDMARK_OUTLIER_FRACTION = 0.05

# Parameters of the faults in `DiveSettings.fault`.
EXTRINSIC_ERRORS = {
    "tilt": make_transform(from_euler_angles(0, 0, np.radians(10)), (0, 0, 0)),
    "x-forward": BODY_FROM_OPTICAL.T,
}
NED_FROM_ENU = make_transform(from_euler_angles(np.pi / 2, 0, np.pi), (0, 0, 0))
ATTITUDE_NOISE = np.radians(0.1)  # Random-walk sigma per camera frame.
DRIFT_FACTOR = 2.5  # Reported horizontal distance over true distance.
SLOW_RATE_HZ = 3.0
STAMP_OFFSET_NS = 300_000_000
FALSE_RETURN_FACTOR = 18
FALSE_RETURN_PERIOD = 20  # In measurements.
WRONG_DVL_BEAMS = from_euler_angles(np.radians([45, 135, 225, 315]), np.radians(67.5))[:, :, 2]


def _encode_vector(values: Array) -> Fields:
    return dict(zip("xyzw", values.tolist(), strict=False))


def _encode_transform(time_ns: int, parent: str, child: str, pose: Array) -> Fields:
    transform = {"translation": _encode_vector(pose[:3, 3]), "rotation": _encode_vector(to_quaternion(pose[:3, :3]))}
    return {"header": make_header(time_ns, parent), "child_frame_id": child, "transform": transform}


class SensorSimulator:
    def __init__(self, dive: Dive) -> None:
        self._dive = dive
        self._rng = np.random.default_rng([dive.settings.seed, 1])
        self._true_pose = self._estimated_pose = dive.compute_body_pose(0)
        self._fault = dive.settings.fault
        self._imu_pressure_rng = np.random.default_rng([dive.settings.seed, 2])
        self._gyro_rng = np.random.default_rng([dive.settings.seed, 3])
        self._gyro_bias = self._gyro_rng.normal(0, GYRO_BIAS_SIGMA_RAD_S, 3)
        self._scale = self._rng.normal(1, 0.01)
        self._yaw_drift = self._rng.normal(0, np.radians(0.05))

    def generate_messages(self) -> Iterator[tuple[str, int, Fields]]:
        """Yield the topic, the stamp in nanoseconds and the fields of each message, in time order."""
        settings = self._dive.settings
        mounts = {
            "camera": self._dive.body_from_camera @ EXTRINSIC_ERRORS.get(self._fault, np.eye(4)),
            "altimeter": from_mount(RANGE_MOUNT),
            "dvl": from_mount(DVL_MOUNT),
        }
        yield (
            "/tf_static",
            START_NS,
            {"transforms": [_encode_transform(START_NS, "base_link", name, pose) for name, pose in mounts.items()]},
        )
        # The other sensors start before the camera and stop after it, and none is synchronised with it.
        schedules = [
            [(float(t), name) for t in np.arange(0, settings.seconds + 0.3, 1 / rate)]
            for name, rate in RATES_HZ.items()
        ]
        schedules.append(
            [(0.207 + n / settings.rate, "image") for n in range(max(round(settings.seconds * settings.rate), 1))]
        )
        start, duration = settings.dropout or (0, 0)
        for time_s, name in heapq.merge(*schedules):
            time_ns = START_NS + round(time_s * 1e9)
            messages = {
                "odometry": self._simulate_odometry,
                "imu": self._simulate_imu,
                "pressure": self._simulate_pressure,
                "priors/range": self._simulate_range,
                "priors/dvl": self._simulate_dvl,
                "image": self._simulate_camera,
            }[name](time_s, time_ns)
            for topic, fields in messages.items():
                if topic in CAMERA_TOPICS or not start <= time_s < start + duration:
                    yield topic, time_ns, fields

    def _simulate_odometry(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        """Dead reckoning with 1 % scale error, heading drift, a random walk, and jitter of 1 mm and 0.05 degrees."""
        rng = self._rng
        true_pose = self._dive.compute_body_pose(time_s)
        step_s = 1 / RATES_HZ["odometry"]
        step = np.linalg.inv(self._true_pose) @ true_pose
        step[:3, 3] = self._scale * step[:3, 3] + rng.normal(0, 0.004 * step_s**0.5, 3)
        if self._fault in ("dead-reckoning", "drift"):
            step[:2, 3] *= DRIFT_FACTOR
        elif self._fault == "noisy-attitude":
            step[:3, :3] = step[:3, :3] @ from_euler_angles(
                *rng.normal(0, ATTITUDE_NOISE * (self._dive.settings.rate * step_s) ** 0.5, 3)
            )
        self._true_pose = true_pose
        self._estimated_pose = (
            self._estimated_pose @ step @ make_transform(from_euler_angles(self._yaw_drift * step_s), (0, 0, 0))
        )
        reported = self._estimated_pose @ make_transform(
            from_euler_angles(*rng.normal(0, np.radians(0.05), 3)), rng.normal(0, 0.001, 3)
        )
        if self._fault == "slow" and round(time_s / step_s) % round(RATES_HZ["odometry"] / SLOW_RATE_HZ):
            return {}
        if self._fault == "ned":
            reported = NED_FROM_ENU @ reported @ make_transform(from_euler_angles(0, 0, np.pi), (0, 0, 0))
        transform = _encode_transform(
            time_ns + STAMP_OFFSET_NS * (self._fault == "late"), "odom", "base_link", reported
        )
        pose = {"position": transform["transform"]["translation"], "orientation": transform["transform"]["rotation"]}
        covariance = np.diag([1e4, 1e4, 0, 0, 0, 0]).ravel() * (self._fault == "dead-reckoning")
        return {
            "odometry": {
                "header": transform["header"],
                "child_frame_id": "base_link",
                "pose": {"pose": pose, "covariance": covariance},
            },
            "/tf": {"transforms": [transform]},
        }

    def _simulate_imu(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        """Orientation with a constant tilt bias of 0.5 degrees and white noise of 0.1 degrees."""
        noise = from_euler_angles(*self._imu_pressure_rng.normal(0, np.radians(0.1), 3))
        attitude = self._dive.compute_body_pose(time_s)[:3, :3] @ IMU_BIAS @ noise
        specific_force = 9.81 * attitude[2] + self._imu_pressure_rng.normal(0, 0.1, 3)
        reading = {
            "orientation": _encode_vector(to_quaternion(attitude)),
            "angular_velocity": _encode_vector(self._measure_angular_velocity(time_s)),
            "linear_acceleration": _encode_vector(specific_force),
        }
        return {"imu": {"header": make_header(time_ns, "base_link"), **reading}}

    def _measure_angular_velocity(self, time_s: float) -> Array:
        """Return a 3-vector in rad/s in the IMU frame, with a constant bias and white noise."""
        before, after = (
            self._dive.compute_body_pose(time_s + sign * DIFFERENCE_STEP_S)[:3, :3] @ IMU_BIAS for sign in (-1, 1)
        )
        true_rates = cv2.Rodrigues(before.T @ after)[0].ravel() / (2 * DIFFERENCE_STEP_S)
        return np.asarray(true_rates + self._gyro_rng.normal(self._gyro_bias, GYRO_NOISE_SIGMA_RAD_S))

    def _simulate_pressure(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        """Absolute pressure, with a noise sigma equivalent to 1 cm of depth."""
        vehicle_depth_m = (
            SURFACE_HEIGHT_M - self._dive.compute_body_pose(time_s)[2, 3] + self._imu_pressure_rng.normal(0, 0.01)
        )
        pascals = ATMOSPHERIC_PRESSURE_PA + PASCALS_PER_METRE * float(vehicle_depth_m)
        return {"pressure": {"header": make_header(time_ns, "base_link"), "fluid_pressure": pascals}}

    def _measure_ranges(self, time_s: float, mount: tuple[float, ...], beams: Array) -> Array:
        pose = self._dive.compute_body_pose(time_s) @ from_mount(mount)
        ranges = self._dive.scene.trace_rays(pose[:3, 3], beams @ pose[:3, :3].T)[0]
        return np.asarray(ranges * self._rng.normal(1, 0.01, len(beams)) + self._rng.normal(0, 0.01, len(beams)))

    def _simulate_range(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        range_m = float(self._measure_ranges(time_s, RANGE_MOUNT, np.eye(3)[:1])[0])
        if self._fault == "false-echo" and round(time_s * RATES_HZ["priors/range"]) % FALSE_RETURN_PERIOD == 2:
            range_m *= FALSE_RETURN_FACTOR
        return {
            "priors/range": {
                "header": make_header(time_ns, "altimeter"),
                "field_of_view": 0.1,
                "min_range": 0.1,
                "max_range": 50.0,
                "range": range_m,
            }
        }

    def _simulate_dvl(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        ranges = self._measure_ranges(time_s, DVL_MOUNT, DVL_BEAMS)
        beams = {
            "beam_ranges_valid": True,
            "beam_unit_vec": list(map(_encode_vector, WRONG_DVL_BEAMS if self._fault == "dvl-beams" else DVL_BEAMS)),
            "range": ranges,
            "num_good_beams": 4,
        }
        return {
            "priors/dvl": {
                "header": make_header(time_ns, "dvl"),
                "velocity_mode": 1,
                "altitude": float(np.mean(ranges * DVL_BEAMS[:, 2])),
                **beams,
            }
        }

    def _simulate_right_camera(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        stereo = self._dive.stereo_camera
        header = make_header(time_ns, "right_camera")
        pose = RectifiedPose(stereo.rotation.T, -stereo.baseline)
        return {
            RIGHT_INFO_TOPIC: encode_camera(header, stereo.right, pose=pose),
            RightImage.topic: encode_image(header, self._dive.render_frame(time_s, is_right=True).rgb),
        }

    def _simulate_camera(self, time_s: float, time_ns: int) -> dict[str, Fields]:
        dive = self._dive
        rng = self._rng
        header = make_header(time_ns, "camera")
        rendered = dive.render_frame(time_s)
        # Landmarks as from visual-inertial odometry: noise along the ray, outliers, and the drifting odom frame.
        candidates = np.flatnonzero(rendered.depth < 10)
        v, u = np.divmod(rng.choice(candidates, min(LANDMARK_COUNT, len(candidates)), replace=False), dive.camera.width)
        log_error = rng.normal(0, LANDMARK_LOG_SIGMA, len(u))
        log_error += (rng.random(len(u)) < LANDMARK_OUTLIER_FRACTION) * rng.uniform(-1, 1, len(u))
        points = dive.camera.rays(np.column_stack([u, v])) * (rendered.depth[v, u] * np.exp(log_error))[:, None]
        odom_from_camera = (
            self._estimated_pose
            @ np.linalg.inv(self._true_pose)
            @ dive.compute_body_pose(time_s)
            @ dive.body_from_camera
        )
        return {
            **(self._simulate_right_camera(time_s, time_ns) if dive.settings.baseline else {}),
            "camera_info": encode_camera(header, dive.camera),
            "priors/points": encode_cloud(make_header(time_ns, "odom"), transform_points(odom_from_camera, points)),
            TRUTH_TOPIC: encode_image(header, rendered.depth),
            "image": encode_image(header, rendered.rgb),
        }
