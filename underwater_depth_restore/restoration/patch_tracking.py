"""Tracking patches through video, to measure how their colours change with range and with image position."""

import cv2
import numpy as np

from ..common import srgb
from ..common.arrays import Array, get_image_size
from ..common.image_utils import compute_fitted_size, downsample, to_srgb_uint8
from ..geometry.camera import compute_nearest_indices
from ..tracking.features import FlowTracker
from ..tracking.flow import Flow
from ..water.model import OPEN_WATER_RANGE_M
from ..water.multi_view import ObservationPairs, PatchObservations
from ..water.samples import SAMPLE_SIZE, PixelSamples

TRACKING_SIDE_PX = 256
PATCH_SIDE = 5  # In pixels at TRACKING_SIDE_PX.
# New patches are detected if the others cover less of their first area, because they were lost or the camera receded.
MIN_COVERAGE = 0.5
MIN_PAIRS = 20
MIN_STEP_FRACTION = 0.6  # Tracking is lost if fewer survive one step: in unrelated views, up to half match by chance.
MAX_RANGE_RATIO = 1.35  # A patch whose ranges differ by more lies across an edge.
CLIPPED_LEVEL = 0.97
FULL_WEIGHT_DISPLACEMENT = 0.03  # As a fraction of the image: a frame's pairs have full weight after this motion.


class PatchTracker:
    """It is called a few times a second."""

    def __init__(self) -> None:
        self.tracker = FlowTracker()
        self._first: PatchObservations | None = None  # Of the surviving patches, in the frame where they were detected.
        self._pixels = np.empty((0, 2))
        self._initial_count = 0
        # The patches' median displacement since detection, as a fraction of the image. 1 if they are lost.
        self.displacement = 0.0
        # Whether new patches were detected in the last frame. `displacement` is then that of the previous ones.
        self.is_reinitialised = True

    @property
    def is_lost(self) -> bool:
        """Whether no patch could be tracked into the last frame."""
        return self.displacement == 1

    def track_patches(
        self, rgb: Array, linear: bool, samples: PixelSamples, flow: Flow | None
    ) -> ObservationPairs | None:
        """Return the first and the current observation of each surviving patch, or None if too few survive.

        `flow` is from the frame of the previous call.
        """
        thumbnail = downsample(rgb, compute_fitted_size(get_image_size(rgb), TRACKING_SIDE_PX))
        grey = to_srgb_uint8(np.ascontiguousarray(thumbnail[..., 1]), linear)
        size = get_image_size(thumbnail)
        is_same_size = size == get_image_size(self.tracker.image)
        self.tracker.set_image(grey)
        maps = _PatchMaps(thumbnail, linear, samples)
        pairs = None
        self.displacement = 1.0
        coverage = 0.0
        if flow and not flow.is_cut and self._first and is_same_size:
            pixels, is_tracked = self.tracker.track_features(self._pixels, flow.propagate_pixels(self._pixels, size))
            steps = (pixels - self._pixels)[is_tracked] / size
            self._pixels = pixels[is_tracked]
            self._first = self._first.select(np.flatnonzero(is_tracked))
            if len(steps) >= max(MIN_PAIRS, MIN_STEP_FRACTION * len(is_tracked)):
                current = maps.sample_patches(self._pixels)
                self.displacement = _compute_median_length(current.positions - self._first.positions)
                area_ratio = current.positions.var(axis=0).sum() / self._first.positions.var(axis=0).sum()
                coverage = min(len(steps) / self._initial_count, area_ratio)
                pairs = _build_pairs(
                    self._first, current, min(_compute_median_length(steps) / FULL_WEIGHT_DISPLACEMENT, 1)
                )
        self.is_reinitialised = coverage < MIN_COVERAGE
        if self.is_reinitialised:
            self._pixels = self.tracker.detect_features(np.empty((0, 2)))
            self._first = maps.sample_patches(self._pixels)
            self._initial_count = len(self._pixels)
        return pairs


def _build_pairs(first: PatchObservations, current: PatchObservations, weight: float) -> ObservationPairs | None:
    indices = np.flatnonzero((first.ranges < OPEN_WATER_RANGE_M) & (current.ranges < OPEN_WATER_RANGE_M))
    if len(indices) < MIN_PAIRS:
        return None
    first = first.select(indices)
    current = current.select(indices)
    # Patches at similar ranges move apart as they come nearer. On a seabed, those lie side by side.
    order = np.argsort(first.ranges)
    gaps = [np.hypot(*np.diff(observations.positions[order], axis=0).T) + 0.02 for observations in (first, current)]
    return ObservationPairs(first.select(order[1:]), current.select(order[1:]), np.log(gaps[1] / gaps[0]), weight)


class _PatchMaps:
    """A frame's mean colours and ranges over patches.

    One that is not a single, well exposed surface is at OPEN_WATER_RANGE_M.
    """

    def __init__(self, thumbnail: Array, linear: bool, samples: PixelSamples) -> None:
        self._blurred = cv2.blur(thumbnail, (PATCH_SIDE, PATCH_SIDE))
        self._to_linear = srgb.get_linear_table(np.iinfo(thumbnail.dtype).max, linear)
        ranges = np.full(SAMPLE_SIZE[::-1], OPEN_WATER_RANGE_M, np.float32)
        ranges.flat[samples.cell_indices] = np.where(
            samples.colours.max(axis=0) < CLIPPED_LEVEL, samples.ranges, OPEN_WATER_RANGE_M
        )
        kernel = np.ones((3, 3), np.uint8)
        self._ranges = np.where(
            cv2.dilate(ranges, kernel) < MAX_RANGE_RATIO * cv2.erode(ranges, kernel), ranges, OPEN_WATER_RANGE_M
        )

    def sample_patches(self, pixels: Array) -> PatchObservations:
        """At N x 2 pixels of the thumbnail."""
        size = get_image_size(self._blurred)
        colours = self._to_linear[self._blurred[compute_nearest_indices(pixels, size, size)].T]
        return PatchObservations(
            colours, self._ranges[compute_nearest_indices(pixels, size, SAMPLE_SIZE)], (pixels + 0.5) / size
        )


def _compute_median_length(displacements: Array) -> float:
    return float(np.median(np.hypot(*displacements.T)))
