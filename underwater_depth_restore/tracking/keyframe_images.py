"""The images of the window's keyframes, for matching along epipolar lines."""

import cv2
import numpy as np

from ..common.arrays import Array
from ..geometry.camera import Camera
from .features import NO_TEXTURE
from .visual_odometry import VisualOdometry


class KeyframeImages:
    """The images are the tracker's, undistorted, and with no texture where they are occluded."""

    def __init__(self) -> None:
        self.camera: Camera | None = None  # At the tracker's size.
        self.distortion_map: Array | None = None  # That camera's, unless it is a pinhole.
        self._images: dict[float, Array] = {}  # By stamp.

    def add_keyframe(self, odometry: VisualOdometry, camera: Camera) -> None:
        """Store the image of `odometry`'s newest keyframe, and drop those that have left its window."""
        assert odometry.window is not None
        camera = camera.resize(odometry.window.camera.size)
        if camera != self.camera:
            self.camera = camera
            self.distortion_map = None if camera.is_pinhole else camera.compute_distortion_map()
            self._images = {}
        image = get_unoccluded_image(odometry)
        if self.distortion_map is not None:
            image = cv2.remap(image, self.distortion_map, None, cv2.INTER_LINEAR, borderValue=NO_TEXTURE)
        stamps = odometry.window.stamps
        self._images = {stamp: self._images[stamp] for stamp in stamps if stamp in self._images} | {stamps[-1]: image}

    def get_views(self, odometry: VisualOdometry) -> tuple[list[Array], Array]:
        """Return the K stored images that are in `odometry`'s window, oldest first, and their K x 4 x 4 poses."""
        assert odometry.window is not None
        stamps = odometry.window.stamps
        indices = [index for index, stamp in enumerate(stamps) if stamp in self._images]
        return [self._images[stamps[index]] for index in indices], odometry.window.poses[indices]


def get_unoccluded_image(odometry: VisualOdometry) -> Array:
    """Return the tracker's current image, with no texture where it is occluded."""
    mask = odometry.occlusion_mask
    return odometry.tracker.image if mask is None else np.where(mask, np.uint8(NO_TEXTURE), odometry.tracker.image)
