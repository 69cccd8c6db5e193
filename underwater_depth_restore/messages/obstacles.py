"""`Obstacles` as Range and LaserScan messages, the tf transforms of their frames, and `Standoff` as a pose."""

import math

import numpy as np

from ..geometry.transforms import make_transform
from ..obstacles.obstacles import CAMERA_FROM_NEAREST, MIN_RANGE_M, Obstacles, Scan
from ..obstacles.standoff import Standoff
from ..scale.measurements import CameraMount
from .header import Fields, Message
from .poses import encode_pose_with_covariance, encode_transform

INFRARED = 1  # Range.radiation_type has only INFRARED and ULTRASOUND.


def _add_frame_suffix(header: Fields, suffix: str) -> Fields:
    return header | {"frame_id": f"{header['frame_id'].lstrip('/')}_{suffix}"}


def encode_nearest(header: Fields, obstacles: Obstacles) -> Fields:
    """Return Range fields for the nearest obstacle: `range` is `max_range` for free space and -inf for unknown.

    Nav2's collision monitor stops for any range outside the limits, which includes +inf but not NaN.
    """
    max_range = obstacles.nearest_range_max
    return {
        "header": _add_frame_suffix(header, "nearest"),
        "radiation_type": INFRARED,
        "field_of_view": obstacles.field_of_view,
        "min_range": MIN_RANGE_M,
        "max_range": max_range,
        "range": -math.inf if math.isnan(obstacles.nearest) else min(obstacles.nearest, max_range),
    }


def encode_scan(header: Fields, obstacles: Obstacles) -> Fields:
    """Return LaserScan fields with obstacles and free space. `header` is the image's."""
    scan = obstacles.scan
    if obstacles.settings.finite_ranges:  # MAVLink encodes free space as the maximum + 1 cm, and mavros truncates.
        free_range = (int(100 * float(np.float32(scan.range_max))) + 1.5) / 100
        scan = scan._replace(ranges=np.minimum(scan.ranges, free_range))
    return _encode_laser_scan(header, scan)


def encode_detections(header: Fields, obstacles: Obstacles) -> Fields:
    """Return LaserScan fields with every surface within `obstacle_range`, and no free space."""
    return _encode_laser_scan(header, Scan(obstacles.angles, obstacles.detections, obstacles.settings.obstacle_range))


def _encode_laser_scan(header: Fields, scan: Scan) -> Fields:
    return {
        "header": _add_frame_suffix(header, "scan"),
        "angle_min": float(scan.angles[0]),
        "angle_max": float(scan.angles[-1]),
        "angle_increment": float(scan.angles[1] - scan.angles[0]),
        "range_min": MIN_RANGE_M,
        "range_max": scan.range_max,
        "ranges": scan.ranges.astype(np.float32),
    }


def encode_standoff(header: Fields, standoff: Standoff) -> Fields:
    """Return PoseWithCovarianceStamped fields in the frame of the image with this `header`."""
    return {"header": header, "pose": encode_pose_with_covariance(standoff.pose, standoff.covariance)}


def decode_standoff(message: Message) -> Standoff | None:
    """Invert `encode_standoff`. Returns None unless the point is before the camera, with a usable covariance."""
    position = message.pose.pose.position
    point = np.array([position.x, position.y, position.z])
    covariance = np.array(message.pose.covariance, float).reshape(6, 6)
    is_finite = np.isfinite(point).all() and np.isfinite(covariance).all()
    is_valid = is_finite and point[2] > 0 and np.linalg.eigvalsh(covariance + covariance.T)[0] >= 0
    return Standoff(point, covariance) if is_valid else None


def encode_obstacle_transforms(header: Fields, obstacles: Obstacles, mount: CameraMount | None = None) -> Fields:
    """Return TFMessage fields for the image with this `header`; empty if it has no frame_id and `mount` is None.

    Both obstacle frames have their origin at the camera. With `mount`, they and the image frame are children of
    the body frame.
    """
    image_frame = header["frame_id"].lstrip("/")
    parent = mount.body_frame if mount else image_frame
    parent_from_camera = mount.body_from_camera if mount else np.eye(4)
    poses = {
        _add_frame_suffix(header, suffix)["frame_id"]: parent_from_camera @ make_transform(rotation, (0, 0, 0))
        for suffix, rotation in (("nearest", CAMERA_FROM_NEAREST), ("scan", obstacles.camera_from_scan))
    }
    if mount and not mount.has_tf_parent and image_frame not in ("", parent):
        poses[image_frame] = parent_from_camera
    parent_header = header | {"frame_id": parent}
    return {"transforms": [encode_transform(parent_header, *item) for item in poses.items() if parent]}
