"""Dense optical flow between frames, for warping coarse maps from one frame to the next."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import downsample
from ..geometry.camera import make_pixel_grid, rescale_pixels

FLOW_SIZE = (144, 96)
# Confidence is 0.5 where brightness changed by this fraction of the image's standard deviation plus this offset.
CHANGE_CONTRAST_FRACTION = 0.35
CHANGE_OFFSET_LEVELS = 2
MIN_SMOOTH_CONFIDENCE = 0.95  # Mean confidence above which motion is smooth.
MAX_CUT_CONFIDENCE = 0.5  # Mean confidence below which there is a scene cut.
# A cell has changed if its brightness differs from the warped previous image's by more than this many levels, plus its
# local contrast times the flow's expected error in cells. That is the mean displacement times the next, up to 1.
NOISE_LEVELS = 4
FLOW_ERROR_FACTOR = 2.0


@dataclass(frozen=True)
class Flow:
    """Backward flow: the position in the previous frame of each cell of the current frame."""

    source_coordinates: Array  # h x w x 2: (u, v) in the previous frame's map, in cells.
    confidence: Array  # h x w, from 0 (the cell entered the view or its brightness changed) to 1.
    changed_fraction: float = 0.0  # Of the cells: those whose change neither the flow nor its error explains.

    def warp(self, plane: Array) -> Array:
        """Warp `plane`, an h x w map of the previous frame, to the current frame."""
        return _remap(plane, self.source_coordinates)

    def warp_channels(self, maps: Array) -> Array:
        """Apply `warp` to each channel of C x h x w `maps`."""
        return np.stack([self.warp(plane) for plane in maps])

    def warp_2x(self, plane: Array) -> Array:
        """As `warp`, for a 2h x 2w `plane`."""
        size = get_image_size(plane)
        displacements = cv2.resize(2 * self.displacements, size)
        return _remap(plane, displacements + _get_cell_coordinates(size))

    def subtract(self, earlier: "Flow") -> "Flow":
        """Return the approximate flow from the frame of `earlier`, which starts at the same frame as this one."""
        return Flow(self.source_coordinates - earlier.displacements, self.confidence)

    def compose(self, earlier: "Flow") -> "Flow":
        """Return the flow over both intervals, if `earlier` ends where this one starts. It has the lower confidence."""
        coordinates = self.source_coordinates + self.warp(earlier.displacements)
        return Flow(coordinates, min(self.confidence, earlier.confidence, key=cv2.sumElems))

    def propagate_pixels(self, pixels: Array, size: Size) -> Array:
        """Return the approximate current (u, v) of N x 2 `pixels` of the previous frame, in an image of `size`."""
        if not len(pixels):
            return pixels
        map_size = get_image_size(self.source_coordinates)
        initial = current = rescale_pixels(pixels, size, map_size).astype(np.float32)[None]
        for _ in range(2):
            current = initial - _remap(self.displacements, current)
        return rescale_pixels(current[0], map_size, size)

    @cached_property
    def displacements(self) -> Array:
        """h x w x 2: from each cell to its position in the previous frame, in cells."""
        return np.asarray(self.source_coordinates - _get_cell_coordinates(get_image_size(self.confidence)))

    @property
    def mean_displacement(self) -> float:
        """The cells' mean L1 displacement, as a fraction of the map's longer side."""
        return _compute_mean_length(self.displacements) / max(self.confidence.shape)

    @property
    def is_smooth(self) -> bool:
        """Whether the flow explains nearly all of this frame: no scene cut, and no large object entered the view."""
        return bool(self.confidence.mean() > MIN_SMOOTH_CONFIDENCE)

    @property
    def is_cut(self) -> bool:
        """Whether most of this frame is unrelated to the previous frame."""
        return bool(self.confidence.mean() < MAX_CUT_CONFIDENCE)


class FlowEstimator:
    """DIS optical flow between consecutive images, resampled for maps of one `size`."""

    def __init__(self, size: Size) -> None:
        self._size = size
        self._matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
        self._matcher.setFinestScale(1)
        self._latest_image: Array | None = None
        self._previous_image: Array | None = None

    def discard_last_image(self) -> None:
        """Discard the latest image, so that the next flow starts from the image before it."""
        self._latest_image = self._previous_image

    def estimate_flow(self, grey: Array) -> Flow | None:
        """Return the flow from the previous image to `grey` (8-bit, any size), or None for the first image."""
        grey = downsample(grey, FLOW_SIZE)
        size = self._size
        previous_grey = self._latest_image
        self._previous_image = previous_grey
        self._latest_image = grey
        if previous_grey is None:
            return None
        flow_to_map = size[0] / FLOW_SIZE[0], size[1] / FLOW_SIZE[1]
        displacements = cv2.multiply(cv2.resize(self._matcher.calc(grey, previous_grey, None), size), flow_to_map)
        coordinates = displacements + _get_cell_coordinates(size)
        current, previous = (cv2.resize(image, size).astype(np.float32) for image in (grey, previous_grey))
        tolerance = CHANGE_CONTRAST_FRACTION * current.std() + CHANGE_OFFSET_LEVELS
        warped = _remap(previous, coordinates)
        difference = cv2.absdiff(current, warped)
        change = cv2.blur(difference, (5, 5)) / tolerance
        in_view = cv2.remap(np.ones_like(current), coordinates, None, cv2.INTER_LINEAR)
        flow_error = min(FLOW_ERROR_FACTOR * _compute_mean_length(displacements), 1)
        contrast = cv2.morphologyEx(warped, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        return Flow(
            coordinates,
            np.minimum(2 * in_view, 1) / (1 + np.square(np.square(change))),
            np.count_nonzero(cv2.blur(difference - flow_error * contrast, (3, 3)) > NOISE_LEVELS) / difference.size,
        )


def _compute_mean_length(displacements: Array) -> float:
    """Return the mean L1 length of h x w x 2 `displacements`."""
    return cv2.norm(displacements, cv2.NORM_L1) / math.prod(get_image_size(displacements))


@lru_cache(maxsize=4)
def _get_cell_coordinates(size: Size) -> Array:
    """Return h x w x 2: the (u, v) of each cell."""
    return make_pixel_grid(size).reshape(size[1], size[0], 2).astype(np.float32)


def _remap(plane: Array, coordinates: Array) -> Array:
    return np.asarray(cv2.remap(plane, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
