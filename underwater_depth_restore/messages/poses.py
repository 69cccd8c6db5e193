"""The camera's estimated pose as nav_msgs/Odometry, and tf transforms."""

import numpy as np

from ..common.arrays import Array
from ..depth.camera_pose import CameraPose, make_first_pose
from ..geometry.transforms import to_quaternion
from .header import Fields

WORLD_FRAME = "depth_odom"
UNKNOWN_TWIST_VARIANCE = 1e6  # nav_msgs/Odometry has no flag for a missing twist.


def get_world_frame(namespace: str) -> str:
    """Return the world frame of the depth node in `namespace`: `front/depth_odom` for `/front`."""
    return f"{namespace.rstrip('/')}/{WORLD_FRAME}".lstrip("/")


def is_world_frame(frame: str) -> bool:
    """Return whether `frame` is the world frame of a depth node in any namespace."""
    return frame.rpartition("/")[2] == WORLD_FRAME


def _encode_position(pose: Array) -> Fields:
    return dict(zip("xyz", pose[:3, 3].tolist(), strict=True))


def _encode_quaternion(pose: Array) -> Fields:
    return dict(zip("xyzw", to_quaternion(pose[:3, :3]).tolist(), strict=True))


def encode_pose_with_covariance(pose: Array, covariance: Array) -> Fields:
    """Return PoseWithCovariance fields for the 4 x 4 `pose` and its 6 x 6 `covariance`."""
    pose_fields = {"position": _encode_position(pose), "orientation": _encode_quaternion(pose)}
    return {"pose": pose_fields, "covariance": covariance.ravel()}


def encode_transform(header: Fields, child_frame: str, parent_from_child: Array) -> Fields:
    """Return TransformStamped fields for the 4 x 4 `parent_from_child`. `header` names the parent frame."""
    transform = {"translation": _encode_position(parent_from_child), "rotation": _encode_quaternion(parent_from_child)}
    return {"header": header, "child_frame_id": child_frame, "transform": transform}


def encode_odometry(header: Fields, world_frame: str, pose: CameraPose) -> Fields:
    """Return Odometry fields for the `pose` in `world_frame` of the image with this `header`."""
    return {
        "header": header | {"frame_id": world_frame},
        "child_frame_id": header["frame_id"].lstrip("/"),
        "pose": encode_pose_with_covariance(pose.world_from_camera, pose.covariance),
        "twist": {"covariance": UNKNOWN_TWIST_VARIANCE * np.eye(6).ravel()},
    }


class WorldTransformEncoder:
    """Encodes `world_frame` as a child of the image's frame, which usually has a tf parent and cannot have two.

    A frame without a pose repeats the last pose, because rviz drops data that has no transform to its fixed frame.
    """

    def __init__(self, world_frame: str) -> None:
        self.world_frame = world_frame
        self._last_pose: CameraPose | None = None

    def encode_transforms(self, header: Fields, pose: CameraPose | None, down: Array | None) -> list[Fields]:
        """Return the TransformStamped fields for the image with this `header`; empty if it has no frame_id.

        `down`, a unit vector in the camera frame or None, levels the world until there is a first `pose`.
        """
        self._last_pose = pose or self._last_pose
        image_frame = header["frame_id"].lstrip("/")
        if image_frame in ("", self.world_frame):
            return []
        camera_from_world = np.linalg.inv(
            self._last_pose.world_from_camera if self._last_pose else make_first_pose(down)
        )
        return [encode_transform(header | {"frame_id": image_frame}, self.world_frame, camera_from_world)]
