"""Depth at the resolution of the network's h x w prediction, as passed between the estimator's stages."""

from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..geometry.camera import compute_nearest_indices
from ..tracking.flow import Flow
from .free_space import FreeSpaceEvidence

AGREEMENT_TOLERANCE = 0.06  # Of the median absolute difference in log depth.
MAX_ADVANCE_FRACTION = 0.1  # Of a depth. A larger advance would have changed the view, so it is an error.


class CoarseDepth(NamedTuple):
    log_depth: Array  # 2h x 2w log of z.
    sigma: Array  # h x w, in log depth.
    open_water: Array  # h x w log odds.
    prior_count: int = 0
    has_sensed_priors: bool = False
    sensor_prior_count: int = 0  # How many of `prior_count` came from sensors, not from visual odometry.
    scale_error: float = 0.0  # The component of sigma that is common to all cells.
    edges: Array | None = None  # N x 4 priors on thin or near objects, drawn over the depth map.
    unknown_mask: Array | None = None  # h x w booleans: open water that may be a surface.
    evidence: FreeSpaceEvidence = FreeSpaceEvidence()  # Of the frame in which depth was last estimated.

    def agrees_with_priors(self, priors: Array, size: Size) -> bool:
        """Whether this depth was fused with sensor priors, and matches N x 4 `priors` in an image of `size`."""
        log_depth = self.log_depth[compute_nearest_indices(priors[:, :2], size, get_image_size(self.log_depth))]
        return bool(
            self.has_sensed_priors and np.median(np.abs(np.log(priors[:, 2]) - log_depth)) < AGREEMENT_TOLERANCE
        )

    def warp(self, flow: Flow, size: Size, advance_m: float = 0.0) -> "CoarseDepth":
        """Return this depth warped along `flow`. `size` is that of the image, for `edges`.

        `advance_m` is how far the camera has moved along its optical axis.
        """
        log_depth = flow.warp_2x(self.log_depth)
        edges = self.edges
        mask = self.unknown_mask
        return self._replace(
            log_depth=log_depth + np.log1p(np.maximum(-advance_m * np.exp(-log_depth), -MAX_ADVANCE_FRACTION)),
            sigma=flow.warp(self.sigma),
            open_water=flow.warp(self.open_water),
            edges=None if edges is None else np.column_stack([flow.propagate_pixels(edges[:, :2], size), edges[:, 2:]]),
            unknown_mask=None if mask is None else flow.warp(mask.astype(np.float32)) > 0.5,
        )


def upsample_2x(plane: Array) -> Array:
    return cv2.resize(plane, None, fx=2, fy=2)


def clear_open_water_at_priors(open_water: Array, priors: Array, size: Size) -> Array:
    """Clamp the h x w log odds `open_water` to at most 0 in the 3 x 3 cells around each prior.

    `priors` is N x 4, in an image of `size`.
    """
    if not len(priors) or open_water.max() <= 0:
        return open_water
    prior_mask = np.zeros(open_water.shape, np.uint8)
    prior_mask[compute_nearest_indices(priors[:, :2], size, get_image_size(open_water))] = 1
    return np.where(cv2.dilate(prior_mask, np.ones((3, 3), np.uint8)), np.minimum(open_water, 0), open_water)


def get_foreground_mask(open_water: Array) -> Array:
    """Return the mask of cells whose log odds `open_water` are at most 0 or, if there are none, the lowest."""
    return np.asarray(open_water <= max(open_water.min(), 0))
