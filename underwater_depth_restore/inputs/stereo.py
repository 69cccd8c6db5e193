"""Detection of frames that hold both views of a stereo camera, which would be mistaken for one wide view."""

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..common.errors import InputError

VIEW_SIDE = 72  # Each half of the frame is resampled to a square of this side.
PATCH_SIDE = 14
MAX_DISPARITY = 22
MAX_ROW_OFFSET = 8  # For a pair that is not rectified.
MIN_GRADIENT = 0.5  # A patch's mean absolute horizontal difference, in grey levels.
MIN_CORRELATION = 0.55
MIN_PEAK_MARGIN = 0.1  # Of the best correlation over the second best. Edges, tiles and nets are ambiguous.
PEAK_RADIUS = 2
MIN_MATCH_COUNT = 5
MAX_MISMATCH_COUNT = 3
NEGATIVE_FRAME_COUNT = 5  # After this many consecutive single views, frames of that size are no longer checked.
RETRY_INTERVAL = 10  # After N frames with too little texture, only every Nth frame is checked.


class StereoCheck:
    """The detection state for one camera's stream."""

    def __init__(self) -> None:
        self._reset((0, 0))

    def _reset(self, size: Size) -> None:
        self._size = size
        self._frame_count = 0
        self._negative_count = 0
        self._layout = ""

    def validate_frame(self, grey: Array) -> None:
        """Raise InputError if the 8-bit image `grey` holds two views. Without texture, the last result applies."""
        if get_image_size(grey) != self._size:
            self._reset(get_image_size(grey))
        self._frame_count += 1
        is_due = self._layout or self._frame_count <= RETRY_INTERVAL or self._frame_count % RETRY_INTERVAL == 0
        is_settled = self._negative_count >= NEGATIVE_FRAME_COUNT
        if is_due and not is_settled and (layout := detect_stereo_layout(grey)) is not None:
            self._layout = layout
            self._negative_count = 0 if layout else self._negative_count + 1
        if self._layout:
            raise InputError(
                f"the image holds two views {self._layout}, as from a stereo camera: give the pair's stereo "
                "calibration, crop it to one view, or turn stereo_check off if it is one view"
            )


def detect_stereo_layout(grey: Array) -> str | None:
    """Return the layout of the two views in H x W uint8 `grey`: "" for one view, None for too little texture."""
    square = cv2.resize(grey, (2 * VIEW_SIDE, 2 * VIEW_SIDE), interpolation=cv2.INTER_AREA)
    side_by_side = _match_halves(cv2.resize(square, (2 * VIEW_SIDE, VIEW_SIDE)))
    if side_by_side:
        return "side by side"
    if _match_halves(np.hstack(np.vsplit(cv2.resize(square, (VIEW_SIDE, 2 * VIEW_SIDE)), 2))):
        return "one above the other"
    return None if side_by_side is None else ""


def _match_halves(pair: Array) -> bool | None:
    """Whether the most textured patches of the left half recur in the right half, and nowhere else on their rows."""
    gradient = cv2.Sobel(pair, cv2.CV_32F, 1, 0, scale=0.25)  # Horizontal, because water is banded in every image.
    row_count = (VIEW_SIDE - 2 * MAX_ROW_OFFSET) // PATCH_SIDE
    column_count = VIEW_SIDE // PATCH_SIDE - 1  # The outermost columns are in only one view.
    margin = PATCH_SIDE // 2
    region = np.abs(gradient[MAX_ROW_OFFSET:, margin:][: row_count * PATCH_SIDE, : column_count * PATCH_SIDE])
    strengths = cv2.resize(region, (column_count, row_count), interpolation=cv2.INTER_AREA).ravel()
    match_count = mismatch_count = 0
    for index in np.argsort(-strengths)[: np.count_nonzero(strengths > MIN_GRADIENT)].tolist():
        top = MAX_ROW_OFFSET + index // column_count * PATCH_SIDE
        left = margin + index % column_count * PATCH_SIDE
        is_match = _match_patch(gradient, left, top)
        match_count += is_match is True
        mismatch_count += is_match is False
        if match_count >= MIN_MATCH_COUNT or mismatch_count > MAX_MISMATCH_COUNT:
            return is_match
    return None


def _match_patch(gradient: Array, left: int, top: int) -> bool | None:
    """Whether the patch at (`left`, `top`) matches best at a stereo disparity in the right half; None if ambiguous."""
    patch = gradient[top : top + PATCH_SIDE, left : left + PATCH_SIDE]
    rows = gradient[top - MAX_ROW_OFFSET : top + PATCH_SIDE + MAX_ROW_OFFSET]
    correlations = cv2.matchTemplate(rows, patch, cv2.TM_CCORR_NORMED)
    _suppress_peak(correlations, left, MAX_ROW_OFFSET)
    _, best, _, (column, row) = cv2.minMaxLoc(correlations)
    if best < MIN_CORRELATION:
        return False
    _suppress_peak(correlations, column, row)
    return abs(column - VIEW_SIDE - left) <= MAX_DISPARITY if best > correlations.max() + MIN_PEAK_MARGIN else None


def _suppress_peak(correlations: Array, column: int, row: int) -> None:
    correlations[
        max(row - PEAK_RADIUS, 0) : row + PEAK_RADIUS + 1, max(column - PEAK_RADIUS, 0) : column + PEAK_RADIUS + 1
    ] = 0
