"""Priors from sparse matches between the two images of a stereo pair.

The most textured point of each cell is searched for along its epipolar line at half size, and refined in both
directions at full size. So the error across that line measures both the noise and the calibration's error.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import SIGMA_PER_MAD, Array
from ..common.compiled import compiled
from ..geometry.camera import make_pixel_grid
from ..geometry.stereo_camera import StereoCamera
from ..tracking.features import normalise_contrast
from ..tracking.particles import find_particles
from .rectification import plan_rectification

PATCH_RADIUS = 4  # In the search, at half size, as is the next.
ROW_RADIUS = 2  # The calibration's largest error across the epipolar line.


@dataclass(frozen=True)
class StereoConfig:
    working_side: int = 640
    cells_per_side: int = 26  # Along the longer side.
    peak_radius: int = 4  # At half size.
    max_disparity_fraction: float = 0.45  # Of the longer side.
    min_correlation: float = 0.55
    max_cost_ratio: float = 0.75  # Of 1 - correlation, between the best match and the best at another disparity.
    surround_radii: tuple[int, int] = (6, 8)  # Of a square ring, beyond the contrast filter's response to a particle.
    min_surround_correlation: float = 0.25  # A particle's surround does not move with it.
    refinement_side: int = 13
    max_refinement_px: float = 2.5
    max_row_error_px: float = 1.0  # From a plane fitted to all matches' row offsets.
    min_match_count: int = 12
    min_inlier_fraction: float = 0.8  # Of the unambiguous matches. Below it, the calibration does not fit the images.
    min_surface_fraction: float = 0.3  # The same, for those that agree with their neighbours.
    min_disparity_sigma_px: float = 0.15
    min_offset_sigma_px: float = 0.1  # Of the error that all disparities share.
    surface_sigma: float = 0.01  # Of log depth, from the relief within a patch.
    max_relative_sigma: float = 0.25


CONFIG = StereoConfig()


class StereoMatches(NamedTuple):
    rows: Array  # N x 4 priors: u and v in the left image, z, and sigma.
    shared_sigma: float  # Of their log depths, from the calibration's error.


NO_MATCHES = StereoMatches(np.empty((0, 4)), 0.0)


def measure_stereo(left_rgb: Array, right_rgb: Array, stereo: StereoCamera) -> StereoMatches:
    """Match two 8-bit images. `stereo` is at the size of `left_rgb`."""
    plan = plan_rectification(stereo, CONFIG.working_side)
    if min(plan.camera.size) < 4 * CONFIG.refinement_side:
        return NO_MATCHES
    left = normalise_contrast(plan.left.rectify_image(cv2.cvtColor(left_rgb, cv2.COLOR_RGB2GRAY)))
    right = normalise_contrast(plan.right.rectify_image(cv2.cvtColor(right_rgb, cv2.COLOR_RGB2GRAY)))
    pixels, matched = _match_images(left, right, plan.left.valid_mask, plan.right.valid_mask)
    if len(pixels) < CONFIG.min_match_count:
        return NO_MATCHES
    disparities, row_offsets = (pixels - matched).T
    row_errors = row_offsets - _fit_plane(pixels, row_offsets)
    is_inlier = (np.abs(row_errors) < CONFIG.max_row_error_px) & (disparities > 0)
    if is_inlier.mean() < CONFIG.min_inlier_fraction:
        return NO_MATCHES
    disparity_sigma = max(
        SIGMA_PER_MAD * float(np.median(np.abs(row_errors[is_inlier]))), CONFIG.min_disparity_sigma_px
    )
    offset_sigma = max(float(np.median(np.abs(row_offsets - row_errors))), CONFIG.min_offset_sigma_px)
    disparities = disparities[is_inlier]
    rectified_z = plan.camera.fx * np.linalg.norm(stereo.baseline) / disparities
    points = plan.camera.rays(pixels[is_inlier]) * rectified_z[:, None] @ plan.rectified_from_left
    left_pixels, is_visible = stereo.project(points)
    relative_sigmas = np.hypot(disparity_sigma / disparities, CONFIG.surface_sigma)
    rows = np.column_stack([left_pixels, points[:, 2], points[:, 2] * relative_sigmas])
    is_kept = is_visible & ~find_particles(rows, is_visible, max(stereo.size))
    if is_kept.sum() < CONFIG.min_surface_fraction * len(pixels):
        return NO_MATCHES
    is_kept &= relative_sigmas < CONFIG.max_relative_sigma
    if is_kept.sum() < CONFIG.min_match_count:
        return NO_MATCHES
    return StereoMatches(rows[is_kept], offset_sigma / float(np.median(disparities[is_kept])))


def _match_images(left: Array, right: Array, left_mask: Array, right_mask: Array) -> tuple[Array, Array]:
    """Return N x 2 pixels in rectified `left` and N x 2 in `right`. The masks are nonzero at valid pixels."""
    small_left, small_right = (cv2.pyrDown(image).astype(np.float32) for image in (left, right))
    left_mask, right_mask = map(_erode_mask, (left_mask[::2, ::2], right_mask[::2, ::2]))
    corners = _select_corners(small_left, left_mask)
    window = (2 * PATCH_RADIUS + 1,) * 2
    variance = cv2.blur(small_right**2, window) - cv2.blur(small_right, window) ** 2
    inverse_norms = right_mask / (window[0] * np.sqrt(variance.clip(1)))
    max_disparity = round(CONFIG.max_disparity_fraction * max(small_left.shape))
    found, correlations = _search_rows(small_left, small_right, inverse_norms, corners, max_disparity)
    best, second = correlations.T
    is_unique = (best > CONFIG.min_correlation) & (1 - best < CONFIG.max_cost_ratio * (1 - second))
    is_unique &= _correlate_surrounds(small_left, small_right, corners, found) > CONFIG.min_surround_correlation
    pixels, expected = (2 * points[is_unique].astype(np.float32) for points in (corners, found))
    if not len(pixels):
        return pixels, expected
    matched, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        left,
        right,
        pixels,
        expected.copy(),
        winSize=(CONFIG.refinement_side,) * 2,
        maxLevel=0,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
    )
    is_refined = (is_tracked.ravel() > 0) & (np.abs(matched - expected).max(axis=1) < CONFIG.max_refinement_px)
    return pixels[is_refined].astype(float), matched[is_refined].astype(float)


def _correlate_surrounds(left: Array, right: Array, pixels: Array, matched: Array) -> Array:
    """Return the correlation of the rings around N x 2 integer `pixels` in `left` and `matched` in `right`."""
    inner_radius, outer_radius = CONFIG.surround_radii
    offsets = make_pixel_grid((2 * outer_radius + 1,) * 2) - outer_radius
    offsets = offsets[np.abs(offsets).max(axis=1) >= inner_radius]
    rings = []
    for image, centres in ((left, pixels), (right, matched)):
        gradient = cv2.Sobel(image, cv2.CV_32F, 1, 0)  # Horizontal, because open water is banded in both images.
        ring = gradient.take((centres @ (1, image.shape[1]))[:, None] + offsets @ (1, image.shape[1]), mode="clip")
        rings.append(ring / (np.linalg.norm(ring, axis=1, keepdims=True) + 1e-3))
    return np.asarray((rings[0] * rings[1]).sum(axis=1))


def _erode_mask(mask: Array) -> Array:
    """Return where a patch and its row search lie within uint8 `mask`."""
    side = 2 * (PATCH_RADIUS + ROW_RADIUS) + 1
    return cv2.erode(mask, np.ones((side, side), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(0,))


def _select_corners(image: Array, mask: Array) -> Array:
    """Return N x 2 integer pixels (u, v): the strongest corner within `mask` in each cell of `image`."""
    side = math.ceil(max(image.shape) / CONFIG.cells_per_side)
    strengths = cv2.cornerMinEigenVal(image, 3)
    # A patch beside a stronger corner would match that corner, and give its depth to the background.
    is_peak = strengths >= cv2.dilate(strengths, np.ones((2 * CONFIG.peak_radius + 1,) * 2, np.uint8))
    strengths = np.pad(strengths * is_peak * mask, [(0, -length % side) for length in image.shape])
    row_count = len(strengths) // side
    cells = strengths.reshape(row_count, side, -1, side).swapaxes(1, 2).reshape(row_count, -1, side**2)
    rows, columns = np.nonzero(cells.max(axis=2) > 0)
    v, u = np.divmod(cells.argmax(axis=2)[rows, columns], side)
    return np.column_stack([columns * side + u, rows * side + v])


def _fit_plane(pixels: Array, values: Array) -> Array:
    """Return N `values` as a robust affine function of N x 2 `pixels` predicts them."""
    design = np.column_stack([pixels, np.ones(len(pixels))])
    fitted = np.full(len(values), np.median(values))
    for _ in range(4):
        weights = 1 / (1 + np.square((values - fitted) / CONFIG.max_row_error_px))
        fitted = design @ np.linalg.lstsq(design * weights[:, None], values * weights, rcond=None)[0]
    return fitted


@compiled(fastmath=True)
def _search_rows(
    left: Array, right: Array, inverse_norms: Array, corners: Array, max_disparity: int
) -> tuple[Array, Array]:
    """Return each corner's best pixel in `right`, and its normalised correlation with that of the next best peak.

    `inverse_norms` is the reciprocal of the norm of each zero-mean patch of `right`, or 0 where it is invalid.
    """
    found = corners.copy()
    correlations = np.zeros((len(corners), 2), np.float32)
    side = 2 * PATCH_RADIUS + 1
    for index in range(len(corners)):
        u, v = corners[index]
        patch = left[v - PATCH_RADIUS : v + PATCH_RADIUS + 1, u - PATCH_RADIUS : u + PATCH_RADIUS + 1]
        patch = patch - np.float32(patch.mean())
        patch /= np.sqrt((patch * patch).sum()) + np.float32(1e-3)
        start = max(u - max_disparity, PATCH_RADIUS)
        count = u + 2 - start
        scores = np.zeros(count, np.float32)
        best_rows = np.full(count, v)
        sums = np.empty(count, np.float32)
        for row in range(v - ROW_RADIUS, v + ROW_RADIUS + 1):
            sums[:] = 0
            for y in range(side):
                for x in range(side):
                    weight = patch[y, x]
                    values = right[row + y - PATCH_RADIUS, start + x - PATCH_RADIUS :]
                    for offset in range(count):
                        sums[offset] += weight * values[offset]
            for offset in range(count):
                score = sums[offset] * inverse_norms[row, start + offset]
                if score > scores[offset]:
                    scores[offset] = score
                    best_rows[offset] = row
        peak = scores.argmax()
        found[index, 0] = start + peak
        found[index, 1] = best_rows[peak]
        correlations[index, 0] = scores[peak]
        scores[max(peak - 2, 0) : peak + 3] = 0
        correlations[index, 1] = scores.max()
    return found, correlations
