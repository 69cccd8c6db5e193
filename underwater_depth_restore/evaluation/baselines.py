"""Classical baseline methods. Each `rgb` and each restored image is H x W x 3 8-bit RGB."""

import cv2
import numpy as np

from ..common.arrays import Array, Size

NO_PRIOR_DEPTH_M = 2.3


def interpolate_nearest_prior(priors: Array, size: Size) -> Array:
    """Return a z map in metres of (width, height) `size`, from the nearest of N x 3 `priors` (u, v, z)."""
    if not len(priors):
        return np.full(size[::-1], NO_PRIOR_DEPTH_M, np.float32)
    v, u = (np.arange(side, dtype=np.float32) for side in size[::-1])
    min_distance = np.full(size[::-1], np.inf, np.float32)
    depth = np.empty(size[::-1], np.float32)
    for x, y, z in priors[:, :3].tolist():
        distance = np.square(v - y)[:, None] + np.square(u - x)
        np.putmask(depth, distance < min_distance, z)
        np.minimum(min_distance, distance, out=min_distance)
    return depth


def stretch_contrast(rgb: Array) -> Array:
    """Stretch each channel between its 0.5 and 99.5 percentiles."""
    black, white = np.percentile(rgb, [0.5, 99.5], axis=(0, 1))
    return np.asarray(np.rint(255 * ((rgb - black) / np.maximum(white - black, 1)).clip(0, 1)), np.uint8)


def apply_clahe(rgb: Array) -> Array:
    """Contrast-limited adaptive histogram equalisation of each channel."""
    equaliser = cv2.createCLAHE(2.0, (8, 8))
    return cv2.merge([equaliser.apply(channel) for channel in cv2.split(rgb)])


def apply_udcp(rgb: Array) -> Array:
    """The underwater dark channel prior (Drews et al. 2013), which excludes red, with a guided filter."""
    image = rgb.astype(np.float32) / 255
    kernel = np.ones((15, 15), np.uint8)
    veiling_light = _average_top_pixels(image, cv2.erode(image[..., 1:].min(axis=2), kernel)) + 1e-3
    transmission = _apply_guided_filter(
        1 - cv2.erode((image / veiling_light)[..., 1:].min(axis=2), kernel), image
    ).clip(0.1, 0.9)
    return _dehaze(image, veiling_light, transmission[..., None])


def apply_ulap(rgb: Array) -> Array:
    """The underwater light attenuation prior (Song et al. 2018): range from max(green, blue) minus red."""
    image = rgb.astype(np.float32) / 255
    relative_range = 0.53214829 + 0.51309827 * image[..., 1:].max(axis=2) - 0.91066194 * image[..., 0]
    relative_range = _apply_guided_filter(
        (relative_range - relative_range.min()) / (np.ptp(relative_range) + 1e-6), image
    )
    veiling_light = _average_top_pixels(image, relative_range)
    range_offset = (
        1 - (np.abs(image - veiling_light).max(axis=(0, 1)) / np.maximum(veiling_light, 1 - veiling_light)).max()
    )
    return _dehaze(
        image, veiling_light, np.power([0.83, 0.95, 0.97], 8 * (relative_range + range_offset)[..., None]).clip(0.1, 1)
    )


def _average_top_pixels(image: Array, score: Array) -> Array:
    return np.asarray(image[score >= np.quantile(score, 0.999)].mean(axis=0))


def _apply_guided_filter(values: Array, image: Array) -> Array:
    """Filter `values` with He et al.'s guided filter, using the greyscale `image` as the guide."""
    grey = image.mean(axis=2)
    side = max(max(values.shape) // 10, 3)

    def box_filter(term: Array) -> Array:
        return cv2.blur(term, (side, side))

    slope = (box_filter(grey * values) - box_filter(grey) * box_filter(values)) / (
        box_filter(grey * grey) - box_filter(grey) ** 2 + 1e-3
    )
    return np.asarray(box_filter(slope) * grey + box_filter(box_filter(values) - slope * box_filter(grey)))


def _dehaze(image: Array, veiling_light: Array, transmission: Array) -> Array:
    return np.asarray(np.rint(255 * ((image - veiling_light) / transmission + veiling_light).clip(0, 1)), np.uint8)


RESTORERS = {"stretch": stretch_contrast, "clahe": apply_clahe, "udcp": apply_udcp, "ulap": apply_ulap}
