"""Frame-to-frame feature tracking, with features spread over a grid. Lengths are pixels at the working size."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..common.arrays import Array, Size, get_image_size
from ..geometry.camera import compute_nearest_indices
from .sift import detect_sift_by_block


@dataclass(frozen=True)
class FeatureConfig:
    grid_size: Size = (20, 14)  # Each grid cell gets at most one new feature.
    target_feature_count: int = 280
    min_corner_eigenvalue: float = 4e-5  # Of the structure tensor, after `normalise_contrast`.
    cell_margin: int = 2  # Separates the corners of adjacent cells.
    edge_margin: int = 3
    patch_side: int = 8
    pyramid_levels: int = 3
    blur_sigma: float = 0.8  # The blur stops tracks from locking onto a sensor's or a codec's fixed-pattern noise.
    max_patch_error: float = 20  # Mean absolute difference between a feature's two patches, in grey levels.
    max_error_ratio: float = 0.6  # The same, divided by the patch's contrast. Two patches of noise exceed it.
    min_spacing: int = 6
    sift_ratio: float = 0.75  # Lowe's ratio test: the best match's descriptor distance divided by the second best's.


CONFIG = FeatureConfig()
NO_TEXTURE = 128  # The grey level of a textureless area, after `normalise_contrast`.


def normalise_contrast(grey: Array) -> Array:
    """Band-pass 8-bit `grey` and equalise its local contrast, to suppress exposure, haze and lamp motion."""
    detail = cv2.subtract(cv2.GaussianBlur(grey, (0, 0), CONFIG.blur_sigma), cv2.blur(grey, (13, 13)), dtype=cv2.CV_32F)
    local_contrast = cv2.blur(np.abs(detail), (25, 25))
    return cv2.convertScaleAbs(detail / (local_contrast + 3), alpha=40, beta=NO_TEXTURE)


class FlowTracker:
    """Shi-Tomasi corners, tracked by pyramidal Lucas-Kanade."""

    longer_side = 480  # Of the working size, in pixels.

    def __init__(self) -> None:
        self._previous_image = self.image = np.empty((0, 0), np.uint8)  # Outputs of `normalise_contrast`.

    def set_image(self, grey: Array) -> None:
        """Make `grey` (8-bit, at the working size) the current image."""
        self._previous_image = self.image
        self.image = normalise_contrast(grey)

    def track_features(self, pixels: Array, expected: Array) -> tuple[Array, Array]:
        """Track the previous image's N x 2 `pixels` (u, v), starting the search at N x 2 `expected`.

        Returns their N x 2 positions in the current image, and N booleans for those that were tracked.
        """
        if not len(pixels):
            return pixels, np.zeros(0, bool)
        pixels, status, error = cv2.calcOpticalFlowPyrLK(
            self._previous_image,
            self.image,
            pixels.astype(np.float32),
            expected.astype(np.float32),
            winSize=(CONFIG.patch_side, CONFIG.patch_side),
            maxLevel=CONFIG.pyramid_levels - 1,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        size = get_image_size(self.image)
        is_inside = ((pixels > CONFIG.edge_margin) & (pixels < np.subtract(size, CONFIG.edge_margin + 1))).all(axis=1)
        contrast = cv2.blur(cv2.absdiff(self.image, NO_TEXTURE), (CONFIG.patch_side, CONFIG.patch_side))[
            compute_nearest_indices(pixels, size, size)
        ]
        max_error = np.minimum(CONFIG.max_error_ratio * contrast, CONFIG.max_patch_error, dtype=np.float32)
        matched = np.flatnonzero((status.ravel() == 1) & (error.ravel() < max_error) & is_inside)
        # Where tracks have converged, only the oldest is retained.
        columns, rows = (pixels[matched] // CONFIG.min_spacing).T
        is_tracked = np.zeros(len(pixels), bool)
        is_tracked[matched[np.unique(rows * size[0] + columns, return_index=True)[1]]] = True
        return pixels.astype(float), is_tracked

    def detect_features(self, existing_pixels: Array) -> Array:
        """Return M x 2 (u, v): the strongest corner of each grid cell without one of the N x 2 `existing_pixels`."""
        columns, rows = CONFIG.grid_size
        width, height = np.floor_divide(get_image_size(self.image), CONFIG.grid_size)
        margin = CONFIG.cell_margin
        if min(height, width) < CONFIG.min_spacing:
            return np.empty((0, 2))
        eigenvalues = cv2.cornerMinEigenVal(self.image, 5)[: height * rows, : width * columns]
        blocks = eigenvalues.reshape(rows, height, columns, width)[:, margin:-margin, :, margin:-margin]
        cells = blocks.transpose(0, 2, 1, 3).reshape(rows, columns, -1)
        cell_maxima = cells.max(axis=2)
        column, row = np.minimum(existing_pixels // (width, height), (columns - 1, rows - 1)).astype(int).T
        cell_maxima[row, column] = 0
        count = np.clip(
            CONFIG.target_feature_count - len(existing_pixels), 0, (cell_maxima > CONFIG.min_corner_eigenvalue).sum()
        )
        row, column = np.divmod(np.argsort(-cell_maxima, axis=None)[:count], columns)
        v, u = np.divmod(cells[row, column].argmax(axis=1), width - 2 * margin)
        return np.column_stack([column * width + u + margin, row * height + v + margin]).astype(float)


class SiftTracker:
    """The UMdepth paper's per-block SIFT, matched by descriptor, with the interface of `FlowTracker`.

    It is slow, but tracks across large displacements.
    """

    longer_side = 640

    def __init__(self) -> None:
        self._previous_descriptors: dict[tuple[float, ...], Array] = {}  # Descriptors, by pixel.
        self._descriptors: dict[tuple[float, ...], Array] = {}
        self.image = np.empty((0, 0), np.uint8)

    def set_image(self, grey: Array) -> None:
        self.image = normalise_contrast(grey)
        points, descriptors = detect_sift_by_block(grey, 2 * CONFIG.target_feature_count)
        self._previous_descriptors = self._descriptors
        self._descriptors = dict(zip(map(tuple, points.tolist()), descriptors, strict=True))

    def track_features(self, pixels: Array, expected: Array) -> tuple[Array, Array]:
        points = list(self._descriptors)
        is_tracked = np.zeros(len(pixels), bool)
        tracked_pixels = pixels.copy()
        if len(pixels) and len(points) > 1:
            query_descriptors = np.array([self._previous_descriptors[tuple(pixel)] for pixel in pixels.tolist()])
            matched = set()
            for best, second in cv2.BFMatcher().knnMatch(
                query_descriptors, np.array(list(self._descriptors.values())), k=2
            ):
                if best.distance < CONFIG.sift_ratio * second.distance and best.trainIdx not in matched:
                    is_tracked[best.queryIdx] = True
                    tracked_pixels[best.queryIdx] = points[best.trainIdx]
                    matched.add(best.trainIdx)
        return tracked_pixels, is_tracked

    def detect_features(self, existing_pixels: Array) -> Array:
        existing = set(map(tuple, existing_pixels.tolist()))
        return np.reshape([pixel for pixel in self._descriptors if pixel not in existing], (-1, 2))
