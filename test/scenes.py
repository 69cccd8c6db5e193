"""Small synthetic images and ROS messages."""

import cv2
import numpy as np

from underwater_depth_restore import Camera
from underwater_depth_restore.common import srgb
from underwater_depth_restore.geometry.camera import get_ray_grid, get_ray_lengths
from underwater_depth_restore.geometry.transforms import to_quaternion
from underwater_depth_restore.io.bags.writer import to_bag_message
from underwater_depth_restore.messages.header import make_header
from underwater_depth_restore.water.model import Water

SIZE = (160, 120)
CAMERA = Camera.from_field_of_view(70, SIZE)


def make_colour_patches(seed=0, size=SIZE):
    """Return 3 x H x W linear colours, which range from black to white and are grey on average."""
    rng = np.random.default_rng(seed)
    patch_colours = (rng.random((30, 40, 1)) * rng.uniform(0.75, 1, (30, 40, 3))) ** 2.2
    return cv2.resize(patch_colours, size, interpolation=cv2.INTER_NEAREST).transpose(2, 0, 1)


def make_depth_ramp(near=1.0, far=5.0, size=SIZE):
    """Return H x W float32 z in metres, from `far` in the top row to `near` in the bottom row."""
    return np.repeat(np.linspace(far, near, size[1], dtype=np.float32)[:, None], size[0], axis=1)


def encode_srgb_image(linear):
    """Convert 3 x H x W `linear` light to H x W x 3 uint8 sRGB."""
    return np.ascontiguousarray(np.rint(255 * srgb.from_linear(linear)).astype(np.uint8).transpose(1, 2, 0))


def make_underwater_image(water=None, z=None, seed=0):
    """Render colour patches at the H x W depths `z` in metres through `water`, as H x W x 3 uint8 sRGB."""
    z = make_depth_ramp() if z is None else z
    size = z.shape[::-1]
    ranges = z * get_ray_lengths(CAMERA.resize(size))
    return encode_srgb_image((water or Water.from_type("II")).render_image(make_colour_patches(seed, size), ranges))


def make_textureless_image(colour=(20, 110, 150), seed=0):
    """Return a 320x240 image of `colour` plus noise: a textureless wall, or equally open water."""
    return np.random.default_rng(seed).normal(colour, 1, (240, 320, 3)).clip(0, 255).astype(np.uint8)


def compute_mean_absolute_difference(a, b):
    return float(np.abs(a.astype(float) - b).mean())


def make_test_header(seconds, frame="camera"):
    return make_header(round(seconds * 1e9), frame)


def make_bag_message(message_type, fields):
    return to_bag_message(message_type if "/" in message_type else f"sensor_msgs/msg/{message_type}", fields)


def to_vector_fields(values):
    return dict(zip("xyzw", map(float, values), strict=False))


def make_odometry_fields(seconds, pose):
    pose_fields = {
        "position": to_vector_fields(pose[:3, 3]),
        "orientation": to_vector_fields(to_quaternion(pose[:3, :3])),
    }
    return {"header": make_test_header(seconds, "odom"), "child_frame_id": "base_link", "pose": {"pose": pose_fields}}


def make_plane_depth(point, camera=CAMERA):
    """Return the H x W z of the plane whose nearest point to the camera is `point`, with +inf where rays miss it."""
    inverse_z = get_ray_grid(camera) @ point / np.dot(point, point)
    return np.divide(1, inverse_z, out=np.full(inverse_z.shape, np.inf), where=inverse_z > 0.05).astype(np.float32)
