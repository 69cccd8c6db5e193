"""The output topics, and factories that build each message only on demand."""

from collections.abc import Callable
from functools import cache

from ..common.arrays import Array
from ..common.image_utils import resize_nearest
from ..depth.camera_pose import CameraPose
from ..depth.preview import colourise_depth
from ..geometry.camera import Camera, undistort_image
from ..obstacles.cloud import make_point_cloud
from ..obstacles.obstacles import Obstacles
from ..obstacles.standoff import Standoff
from ..settings import CloudSettings
from ..water.samples import SAMPLE_SIZE
from .camera_info import encode_camera
from .clouds import encode_cloud
from .header import Fields
from .images import encode_compressed_depth, encode_image, encode_jpeg
from .obstacles import encode_detections, encode_nearest, encode_scan, encode_standoff
from .poses import encode_odometry

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
CLOUD = "sensor_msgs/msg/PointCloud2"
DEPTH_TOPICS = {
    "depth/camera_info": CAMERA_INFO,
    "depth/sigma/coarse": IMAGE,
    "depth/sigma": IMAGE,
    "depth/input": IMAGE,
    "depth/image": IMAGE,
    "depth/image_rect": IMAGE,
    "depth/image/compressedDepth": COMPRESSED,
    "depth/points": CLOUD,
    "depth/preview": IMAGE,
}
POSE_TOPICS = {"depth/odometry": "nav_msgs/msg/Odometry"}
OBSTACLE_TOPICS = {
    "obstacles/nearest": "sensor_msgs/msg/Range",
    "obstacles/scan": "sensor_msgs/msg/LaserScan",
    "obstacles/detections": "sensor_msgs/msg/LaserScan",
}
STANDOFF_TOPIC = "obstacles/standoff"  # Published only while there is a surface ahead.
STANDOFF_TOPICS = {STANDOFF_TOPIC: "geometry_msgs/msg/PoseWithCovarianceStamped"}
OVERLAY_TOPIC = "restored/overlay"
RESTORED_TOPICS = {
    "restored/camera_info": CAMERA_INFO,
    "restored/image": IMAGE,
    "restored/image_rect": IMAGE,
    "restored/image/compressed": COMPRESSED,
    OVERLAY_TOPIC: IMAGE,
}
# The outputs written to bags. The others are redundant with these.
RECORDED_TOPICS = {
    topic: (DEPTH_TOPICS | RESTORED_TOPICS | POSE_TOPICS | OBSTACLE_TOPICS | STANDOFF_TOPICS)[topic]
    for topic in (
        "depth/camera_info",
        "depth/sigma",
        "depth/image",
        "depth/points",
        "restored/camera_info",
        "restored/image",
        *POSE_TOPICS,
        *OBSTACLE_TOPICS,
        STANDOFF_TOPIC,
    )
}
TRUTH_TOPIC = "truth/depth"
Outputs = dict[str, Callable[[], Fields]]  # Topic -> factory of its message.


def make_depth_outputs(
    header: Fields, rgb: Array, depth_map: Array, sigma: Array, camera: Camera, cloud_settings: CloudSettings
) -> Outputs:
    """Return factories for DEPTH_TOPICS. `rgb` is H x W x 3; `depth_map` (camera z) and `sigma` are H x W metres."""
    return {
        "depth/camera_info": lambda: encode_camera(header, camera),
        "depth/sigma/coarse": lambda: encode_image(header, resize_nearest(sigma, SAMPLE_SIZE)),
        "depth/sigma": lambda: encode_image(header, sigma),
        "depth/input": lambda: encode_image(header, rgb),
        "depth/image": lambda: encode_image(header, depth_map),
        "depth/image_rect": lambda: encode_image(header, undistort_image(depth_map, camera, is_depth=True)),
        "depth/image/compressedDepth": lambda: encode_compressed_depth(header, depth_map),
        "depth/points": lambda: encode_cloud(header, *make_point_cloud(rgb, depth_map, sigma, camera, cloud_settings)),
        "depth/preview": lambda: encode_image(header, colourise_depth(depth_map)),
    }


def make_pose_outputs(header: Fields, world_frame: str, pose: CameraPose | None) -> Outputs:
    """Return factories for POSE_TOPICS, or none if `pose` is None. `header` is the image's."""
    return {} if pose is None else {"depth/odometry": lambda: encode_odometry(header, world_frame, pose)}


def make_obstacle_outputs(header: Fields, obstacles: Obstacles) -> Outputs:
    """Return factories for OBSTACLE_TOPICS. `header` is the image's."""
    return {
        "obstacles/nearest": lambda: encode_nearest(header, obstacles),
        "obstacles/scan": lambda: encode_scan(header, obstacles),
        "obstacles/detections": lambda: encode_detections(header, obstacles),
    }


def make_standoff_outputs(header: Fields, standoff: Standoff | None) -> Outputs:
    """Return factories for STANDOFF_TOPICS, or none if `standoff` is None. `header` is the image's."""
    return {} if standoff is None else {STANDOFF_TOPIC: lambda: encode_standoff(header, standoff)}


def make_restored_outputs(
    header: Fields,
    restore: Callable[[], Array],
    draw_overlay: Callable[[Array], Array],
    camera: Camera,
    jpeg_quality: int = 90,
) -> Outputs:
    """Return factories for RESTORED_TOPICS.

    `restore` returns the H x W x 3 RGB image, and is called at most once. `draw_overlay` takes that image.
    """
    restore_once = cache(restore)
    return {
        "restored/camera_info": lambda: encode_camera(header, camera),
        "restored/image": lambda: encode_image(header, restore_once()),
        "restored/image_rect": lambda: encode_image(header, undistort_image(restore_once(), camera)),
        "restored/image/compressed": lambda: encode_jpeg(header, restore_once(), jpeg_quality),
        OVERLAY_TOPIC: lambda: encode_image(header, draw_overlay(restore_once())),
    }
