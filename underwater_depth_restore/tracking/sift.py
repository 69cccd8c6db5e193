"""SIFT features spread over the image, as in the UMdepth paper."""

import math

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size

BLOCKS_PER_SIDE = 4


def detect_sift_by_block(grey: Array, count: int) -> tuple[Array, Array]:
    """Detect about `count` SIFT features in 8-bit `grey`: the strongest of each block of a 4 x 4 grid.

    Returns N x 2 pixels (u, v) and N x 128 descriptors.
    """
    keypoints, descriptors = cv2.SIFT.create(contrastThreshold=0.01).detectAndCompute(grey, None)
    if not keypoints:
        return np.empty((0, 2), np.float32), np.empty((0, 128), np.float32)
    order = np.argsort([-point.response for point in keypoints])
    pixels = np.array([point.pt for point in keypoints], np.float32)[order]
    column, row = (pixels * BLOCKS_PER_SIDE // get_image_size(grey)).T
    block = row * BLOCKS_PER_SIDE + column
    count_per_block = math.ceil(count / BLOCKS_PER_SIDE**2)
    selected = np.concatenate([np.flatnonzero(block == index)[:count_per_block] for index in range(BLOCKS_PER_SIDE**2)])
    return pixels[selected], descriptors[order[selected]]
