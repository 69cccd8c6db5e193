"""A reconstruction: posed keyframes with dense depth, and the pose of every frame.

Lengths are in metres if the reconstruction has a `scale_source`, and otherwise in an arbitrary unit.
"""

from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class PosedFrame:
    name: str  # The input's name for the frame, such as an image's file name without its suffix.
    frame_index: int  # Counted from 0 over the frames that were read.
    stamp: float  # Seconds, as in the input.
    world_from_camera: Array  # 4 x 4, of the optical frame.


@dataclass(frozen=True, eq=False)
class Keyframe(PosedFrame):
    """A frame with an image and a depth map on disk. Both are undistorted, and neither is cached in memory."""

    camera: Camera  # Pinhole, at the size of the image. Use `camera.resize` for the depth map, which may be smaller.
    image_path: Path
    depth_path: Path  # A 2 x H x W .npy file: z and its sigma.
    depth_scale: float = 1.0  # The reconstruction's unit per unit of the depth file.

    def load_image(self) -> Array:
        """Return the unrestored H x W x 3 uint8 sRGB image. It is black where undistortion has no source pixel."""
        try:
            bgr = cv2.imdecode(np.fromfile(self.image_path, np.uint8), cv2.IMREAD_COLOR)
        except (OSError, cv2.error):
            bgr = None
        if bgr is None:
            raise InputError(f"the keyframe image {self.image_path} is missing or damaged")
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)

    def load_depth(self) -> tuple[Array, Array]:
        """Return z and its sigma, each H x W float32. In z, +inf is open water and NaN is unknown.

        Sigma excludes the error of the reconstruction's global scale.
        """
        try:
            depth_map, sigma = np.load(self.depth_path).astype(np.float32) * np.float32(self.depth_scale)
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"the depth map {self.depth_path} is missing or damaged") from error
        return depth_map, sigma


@dataclass(frozen=True)
class Omission:
    """Frames of the input that are not in a reconstruction."""

    reason: str
    frame_names: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """One connected part of a map. Each part has its own world frame and scale."""

    name: str  # "part_1" is the largest, and is in the output directory. Any other is in a subdirectory of its name.
    keyframes: tuple[Keyframe, ...]
    frames: tuple[PosedFrame, ...]  # Every posed frame in input order, including the keyframes.
    camera: Camera  # Of the input's frames, at their size and with their distortion.
    up: Array | None = None  # A unit vector against gravity in the world frame, if a sensor measured it.
    scale_source: str | None = None  # Such as "odometry" or "known length". None means that there is no scale.
    relative_scale_sigma: float | None = None  # One standard deviation of log scale, or None without a scale.
    omissions: tuple[Omission, ...] = ()
    other_part_names: tuple[str, ...] = ()
    input_name: str = ""  # The file or directory name of the recording.
    notes: tuple[str, ...] = ()  # Sentences for the user on the calibration and on the sources of scale.
    is_calibrated: bool = True  # If not, the adjustment estimated the intrinsics.
    other_cameras: dict[str, Camera] = field(default_factory=dict)  # By name, for frames that differ from `camera`.

    def get_frame_camera(self, frame_name: str) -> Camera:
        return self.other_cameras.get(frame_name, self.camera)
