"""Evidence of free space: points to which the camera has a verified line of sight.

A textureless wall looks like open water, so the network's prediction of either is not evidence.
"""

from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..geometry.camera import compute_nearest_indices, make_pixel_grid, rescale_pixels

NO_POINTS = np.empty((0, 4))
TEXTURE_OFFSETS = 5 * (make_pixel_grid((5, 5)) - 2)  # In pixels, around a feature.
MIN_CONTRAST = 1.0  # Of the median over TEXTURE_OFFSETS, in grey levels.


class FreeSpaceEvidence(NamedTuple):
    """Points are N x 4: u and v in the image, z in metres, and its sigma in metres or NaN."""

    sensed: Array = NO_POINTS  # From range sensors.
    tracked: Array = NO_POINTS  # From visual odometry. Single points may be mismatches.
    untriangulated: Array = NO_POINTS  # A hovering camera's features. Their z is unused: the depth map gives it.
    measured_mask: Array | None = None  # Booleans at any size: where the depth map comes from measurements alone.
    scale_error: float = 0.0  # The sigma of the log scale, which applies to `tracked`.
    grey: Array | None = None  # The 8-bit image, at any size, in which to search for nets.

    def select_surface_features(self, size: Size) -> Array:
        """Return the rows of `untriangulated` (in an image of `size`) with surrounding texture, with z set to +inf.

        Noise cannot be tracked, and a particle has no texture around it, so these are on a surface.
        """
        if self.grey is None or not len(self.untriangulated):
            return NO_POINTS
        levels = cv2.medianBlur(self.grey, 5).astype(np.float32)  # Removes particles.
        contrast = np.abs(levels - cv2.blur(levels, (11, 11)))
        pixels = rescale_pixels(self.untriangulated[:, :2], size, get_image_size(levels))
        samples = (pixels[:, None] + TEXTURE_OFFSETS).reshape(-1, 2)
        indices = compute_nearest_indices(samples, get_image_size(levels), get_image_size(levels))
        contrasts = contrast[indices].reshape(len(pixels), -1)
        return np.asarray(self.untriangulated[np.median(contrasts, axis=1) > MIN_CONTRAST] * (1, 1, np.inf, 1))
