"""Depth priors sampled from ground truth, for training and benchmarks. They are not available on a vehicle."""

import cv2
import numpy as np
from numpy.random import Generator

from ..common.arrays import Array
from ..common.image_utils import to_uint8
from ..tracking.sift import detect_sift_by_block


def sample_paper_priors(rng: Generator, rgb: Array, truth: Array, count: int = 200, with_sift: bool = True) -> Array:
    """Return up to `count` x 3 priors (u, v, z) from H x W `truth` in metres, by the UMdepth paper's protocol.

    They are at SIFT keypoints of H x W x 3 `rgb` if `with_sift`, and the remainder at random pixels.
    """
    is_available = np.isfinite(truth) & (truth > 0)
    grey = cv2.cvtColor(to_uint8(rgb), cv2.COLOR_RGB2GRAY)
    u, v = detect_sift_by_block(grey, count)[0].round().astype(int).T if with_sift else np.empty((2, 0), int)
    sift_indices = rng.permutation(np.unique((v * truth.shape[1] + u)[is_available[v, u]]))[:count]
    is_available.flat[sift_indices] = False
    remaining_indices = np.flatnonzero(is_available)
    random_indices = rng.choice(
        remaining_indices, min(count - len(sift_indices), len(remaining_indices)), replace=False
    )
    v, u = np.divmod(np.r_[sift_indices, random_indices], truth.shape[1])
    return np.column_stack([u, v, truth[v, u]])
