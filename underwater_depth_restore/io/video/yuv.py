"""Converting RGB to an encoder's planar YUV 4:2:0. It takes a third of the time of FFmpeg's swscale."""

from typing import NamedTuple

import cv2
import numpy as np

from ...common.arrays import Array, get_image_size
from ...common.compiled import compiled

CHROMA_OFFSET = 128


class YuvStandard(NamedTuple):
    red_weight: float  # In luma.
    blue_weight: float
    black_level: int
    luma_range: int
    chroma_range: int

    @property
    def matrix(self) -> Array:
        """3 x 4: from 8-bit (R, G, B, 1) to (Y, U, V)."""
        luma = np.array([self.red_weight, 1 - self.red_weight - self.blue_weight, self.blue_weight])
        blue_difference = ((0, 0, 1) - luma) / (2 - 2 * self.blue_weight)
        red_difference = ((1, 0, 0) - luma) / (2 - 2 * self.red_weight)
        weights = [self.luma_range * luma, self.chroma_range * blue_difference, self.chroma_range * red_difference]
        return np.column_stack([np.divide(weights, 255), (self.black_level, CHROMA_OFFSET, CHROMA_OFFSET)])


BT709_LIMITED = YuvStandard(0.2126, 0.0722, 16, 219, 224)
BT601_FULL = YuvStandard(0.299, 0.114, 0, 255, 255)  # JPEG's.


def to_yuv420(rgb: Array, standard: YuvStandard) -> Array:
    """Return the Y, U and V planes of H x W x 3 uint8 `rgb`, whose sides are even, as one 1.5 H x W array."""
    width, height = get_image_size(rgb)
    halved = cv2.resize(rgb, (width // 2, height // 2))
    yuv = np.empty((height * 3 // 2, width), np.uint8)
    planes = yuv[:height].ravel(), *yuv[height:].reshape(2, -1)
    for image, weights, plane in zip((rgb, halved, halved), standard.matrix.astype(np.float32), planes, strict=True):
        _mix_channels(image.ravel(), tuple(weights), plane)
    return yuv


@compiled(fastmath=True)
def _mix_channels(pixels: Array, weights: tuple[float, float, float, float], plane: Array) -> None:
    """Fill the N values of `plane` with the affine combination `weights` of the 3 N interleaved `pixels`."""
    for index in range(len(plane)):
        level = weights[3] + np.float32(0.5)
        for channel in range(3):
            level += weights[channel] * np.float32(pixels[3 * index + channel])
        plane[index] = min(np.int32(level), np.int32(255))
