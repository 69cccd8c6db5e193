"""Priors at the two dots of parallel red or green lasers, which point along the optical axis.

A dot adds light to one colour channel. A particle or a glint reflects the scene's light, which raises all three.
A pair is two similar dots, with no third of comparable strength.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..common import srgb
from ..common.arrays import Array, Size, get_image_size
from ..common.image_utils import ImagePyramid
from ..geometry.camera import Camera, make_pixel_grid, rescale_pixels

RED, GREEN = 0, 1
LINEAR_LEVELS = np.rint(255 * srgb.UINT8_TO_LINEAR).astype(np.uint8)
PATCH_SIDE = 33
PATCH_OFFSETS = make_pixel_grid((PATCH_SIDE, PATCH_SIDE)) - PATCH_SIDE // 2
PATCH_DISTANCES = np.hypot(*PATCH_OFFSETS.T)


@dataclass(frozen=True)
class LaserConfig:
    working_side: int = 640  # The image is halved while its longer side stays at least this.
    background_side: int = 21  # Of the box filter that gives the background, in pixels.
    min_response: float = 6  # In 8-bit linear levels, for a candidate.
    min_response_ratio: float = 0.2  # To the best candidate's.
    max_candidates: int = 8
    radii: tuple[float, ...] = (2.5, 4.5, 8.0)  # Of the discs that a dot is measured in, in pixels.
    min_peak: float = 0.35  # Of the added light, in linear light where 1 is saturation.
    min_purity: float = 0.45  # 1 - the light added to another channel / that added to the laser's.
    saturation: float = 0.95
    min_rim_fraction: float = 0.3  # Of the disc, that is not saturated and so shows the dot's colour.
    max_colour_cast: float = 1.5  # The ratio of two channels in the light that a particle reflects.
    min_contrast: float = 22.0  # That peak, over the RMS variation of colour around the disc.
    max_elongation: float = 2.5
    max_strength_ratio: float = 4.0  # Between the two dots.
    max_third_ratio: float = 0.4  # A third dot's strength over the second's.
    min_separation_px: float = 5.0
    max_separation: float = 0.6  # In focal lengths, as is the next.
    max_axis_offset: float = 0.45  # Of the midpoint from the optical axis.
    separation_sigma_px: float = 0.4
    erased_radius: float = 0.01  # As a fraction of the longer side.
    slope_sigma: float = 0.7  # Of the surface: the dots' difference in z, over their spacing.


CONFIG = LaserConfig()


class Dot(NamedTuple):
    pixel: Array  # u and v.
    strength: float  # The light that it adds to its channel, summed over its pixels.


def measure_lasers(rgb: Array, camera: Camera, laser_spacing: float) -> Array:
    """Return 2 x 4 priors (u, v, z, sigma) at the dots in 8-bit `rgb` of lasers `laser_spacing` m apart, or 0 x 4."""
    reduced = ImagePyramid(rgb).get_level(
        (CONFIG.working_side, 1) if rgb.shape[1] > len(rgb) else (1, CONFIG.working_side)
    )
    pairs = [pair for pair in map(_select_pair, _find_dots(reduced)) if pair is not None]
    if len(pairs) != 1:
        return np.empty((0, 4))
    pixels = rescale_pixels(pairs[0], get_image_size(reduced), camera.size)
    rays = camera.rays(pixels)[:, :2]
    separation = float(np.linalg.norm(rays[1] - rays[0]))
    axis_offset = float(np.linalg.norm(rays.mean(axis=0)))
    if separation > CONFIG.max_separation or axis_offset > CONFIG.max_axis_offset:
        return np.empty((0, 4))
    # On a slope, each dot's z differs from their mean. Parallax also changes the separation if they are off the axis.
    slope_error = CONFIG.slope_sigma * math.hypot(separation / 2, axis_offset)
    pixel_error = CONFIG.separation_sigma_px / float(np.linalg.norm(pairs[0][1] - pairs[0][0]))
    z = laser_spacing / separation
    return np.column_stack([pixels, np.tile([z, z * math.hypot(slope_error, pixel_error)], (2, 1))])


def erase_dots(image: Array, pixels: Array, size: Size) -> Array:
    """Return a copy of 8-bit `image` with the dots inpainted. Their N x 2 `pixels` are in an image of `size`."""
    image = image.copy()
    radius = math.ceil(CONFIG.erased_radius * max(image.shape[:2]))
    centres = rescale_pixels(pixels, size, get_image_size(image)).round().astype(int)
    left, top = (centres.min(axis=0) - 2 * radius).clip(0)
    right, bottom = centres.max(axis=0) + 2 * radius
    region = image[top:bottom, left:right]
    mask = np.zeros(region.shape[:2], np.uint8)
    for u, v in (centres - (left, top)).tolist():
        cv2.circle(mask, (u, v), radius, (1,), -1)
    region[:] = cv2.inpaint(region, mask, 2, cv2.INPAINT_TELEA)
    return image


def _select_pair(dots: list[Dot]) -> Array | None:
    """Return the 2 x 2 pixels of the two strongest `dots`, if they are similar and unambiguous."""
    if len(dots) < 2:
        return None
    first, second, *others = sorted(dots, key=lambda dot: -dot.strength)
    is_pair = (
        first.strength < CONFIG.max_strength_ratio * second.strength
        and not (others and others[0].strength > CONFIG.max_third_ratio * second.strength)
        and np.linalg.norm(first.pixel - second.pixel) >= CONFIG.min_separation_px
    )
    return np.array([first.pixel, second.pixel]) if is_pair else None


def _find_dots(rgb: Array) -> list[list[Dot]]:
    """Return the red dots and the green dots in 8-bit `rgb`."""
    linear = cv2.LUT(rgb, LINEAR_LEVELS)
    added = cv2.split(cv2.subtract(linear, cv2.blur(linear, (CONFIG.background_side,) * 2)))
    dots_by_channel = []
    for channel in (RED, GREEN):
        response = cv2.blur(cv2.subtract(added[channel], cv2.max(added[1 - channel], added[2])), (5, 5))
        dots: list[Dot] = []
        min_response = CONFIG.min_response
        for _ in range(CONFIG.max_candidates):
            _, peak, _, (u, v) = cv2.minMaxLoc(response)
            if peak < min_response:
                break
            min_response = max(min_response, CONFIG.min_response_ratio * peak)
            cv2.circle(response, (u, v), round(CONFIG.min_separation_px), (0,), -1)
            dot = _measure_dot(rgb, u, v, channel)
            if dot and all(np.linalg.norm(dot.pixel - other.pixel) > CONFIG.radii[0] for other in dots):
                dots.append(dot)
        dots_by_channel.append(dots)
    return dots_by_channel


def _measure_dot(rgb: Array, u: int, v: int, channel: int) -> Dot | None:
    """Return the dot of `channel`'s colour near (`u`, `v`), in the smallest disc that isolates it, or None."""
    patch = srgb.UINT8_TO_LINEAR[cv2.getRectSubPix(rgb, (PATCH_SIDE, PATCH_SIDE), (u, v))].reshape(-1, 3)
    values = patch[:, channel]
    median = np.median(values)
    for radius in CONFIG.radii:
        # A saturated dot is white, and the candidate is then on its coloured rim.
        is_near = radius >= PATCH_DISTANCES
        height = values[is_near].max() - median
        if height < CONFIG.min_peak:
            continue
        core_weights = (values[is_near] - median - height / 2).clip(0)
        distances = np.hypot(*(PATCH_OFFSETS - core_weights @ PATCH_OFFSETS[is_near] / core_weights.sum()).T)
        is_inside = distances <= radius
        ring = patch[~is_inside & (distances <= radius + 2)]
        background = np.median(ring, axis=0)
        # Texture scales the background's colour, so only the channel's excess over that colour is the laser's light.
        excess = ring[:, channel] - background[channel] * ring.sum(axis=1) / (background.sum() + 1e-3)
        has_unsaturated_rim = np.mean(values[is_inside] < CONFIG.saturation) >= CONFIG.min_rim_fraction
        is_enclosed = has_unsaturated_rim and background[channel] < median + height / 2
        if is_enclosed and height > CONFIG.min_contrast * np.sqrt(np.mean(np.square(excess))):
            return _classify_blob(patch[is_inside], PATCH_OFFSETS[is_inside] + (u, v), background, channel)
    return None


def _classify_blob(colours: Array, pixels: Array, background: Array, channel: int) -> Dot | None:
    """Return the blob with N x 3 linear `colours` at N x 2 `pixels`, if it is round and has a laser's colour."""
    added = colours - background
    totals = added[colours[:, channel] < CONFIG.saturation].sum(axis=0)  # A saturated core has no colour.
    # Reflected light has the background's colour, which in green water resembles a green laser's.
    gains = (background[channel] / (background + 0.01)).clip(1, CONFIG.max_colour_cast)
    if totals[channel] <= 0 or np.delete(totals * gains, channel).max() > (1 - CONFIG.min_purity) * totals[channel]:
        return None
    weights = (added[:, channel] - added[:, channel].max() / 2).clip(0)
    variances = np.linalg.eigvalsh(np.cov(pixels.T, aweights=weights, bias=True)) + 1 / 12
    is_round = variances[1] < CONFIG.max_elongation**2 * variances[0]
    return Dot(np.average(pixels, axis=0, weights=weights), float(added[:, channel].sum())) if is_round else None
