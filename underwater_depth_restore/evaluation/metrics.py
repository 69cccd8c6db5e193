"""Depth and colour metrics. Each `image` and `reference` is H x W x 3 8-bit RGB."""

import cv2
import numpy as np

from ..common.arrays import Array

OPEN_WATER_M = 20.0  # The depth that a prediction of open water is scored as.
RANGE_EDGES_M = np.array([0, 1, 1.5, 2, 3, 4, 6, 8, 10, 15, 20, 70])


def to_finite_depth(depth: Array) -> Array:
    """Return `depth` with open water as OPEN_WATER_M and unknown as 0, so that both are penalised."""
    return np.asarray(np.nan_to_num(depth, nan=0, neginf=0, posinf=OPEN_WATER_M).clip(0), float)


def compute_depth_metrics(depth: Array, truth: Array, base: float = 1.25) -> dict[str, float]:
    """Compare N predicted `depth` values with `truth`, in metres.

    The delta thresholds are powers of `base`. SILog is 100 times the standard deviation of the log error.
    """
    error = depth - truth
    log_error = np.log(np.maximum(depth, 1e-3) / truth)
    return {
        "abs_rel": float(np.mean(np.abs(error) / truth)),
        "sq_rel": float(np.mean(error**2 / truth)),
        "rmse": float(np.sqrt(np.mean(error**2))),
        "mae": float(np.mean(np.abs(error))),
        "silog": float(100 * np.std(log_error)),
        **{f"delta{power}": float(np.mean(np.abs(log_error) < power * np.log(base))) for power in (1, 2, 3)},
    }


def compute_sigma_coverage(depth: Array, sigma: Array, truth: Array) -> dict[str, float]:
    """The fraction of N true depths within one and two `sigma` of `depth`, all in metres.

    A pixel whose `depth` or `sigma` is not finite counts as outside.
    """
    errors = np.where(np.isfinite(depth) & np.isfinite(sigma), np.abs(depth - truth), np.nan)
    return {f"within_{count}_sigma": float(np.mean(errors <= count * sigma)) for count in (1, 2)}


def compute_psnr(image: Array, reference: Array) -> float:
    """Return the PSNR in dB, capped at 100."""
    return float(min(cv2.PSNR(image, reference), 100))


def compute_ssim(image: Array, reference: Array) -> float:
    """Wang et al. 2004 on each channel, with an 11-pixel Gaussian window of sigma 1.5."""
    x, y = image.astype(float), reference.astype(float)
    mean_x, mean_y, xx, yy, xy = (cv2.GaussianBlur(term, (11, 11), 1.5) for term in (x, y, x * x, y * y, x * y))
    c1 = (0.01 * 255) ** 2
    c2 = (0.03 * 255) ** 2
    ssim_map = (
        (2 * mean_x * mean_y + c1)
        * (2 * (xy - mean_x * mean_y) + c2)
        / ((mean_x**2 + mean_y**2 + c1) * (xx - mean_x**2 + yy - mean_y**2 + c2))
    )
    return float((ssim_map[5:-5, 5:-5] if min(ssim_map.shape[:2]) > 10 else ssim_map).mean())


def compute_uiqm(image: Array, block_size: int = 10) -> float:
    """Panetta et al. 2016, with 10-pixel blocks, natural logarithms and ordinary arithmetic in the contrast term."""
    rgb = image.astype(np.float32)
    opponents = np.sort(np.reshape([rgb[..., 0] - rgb[..., 1], (rgb[..., 0] + rgb[..., 1]) / 2 - rgb[..., 2]], (2, -1)))
    trim = opponents.shape[1] // 10
    means = opponents[:, trim : opponents.shape[1] - trim].mean(axis=1)
    colourfulness = -0.0268 * np.hypot(*means) + 0.1586 * np.sqrt(
        np.square(opponents - means[:, None]).mean(axis=1).sum()
    )

    def compute_block_extrema(values: Array) -> tuple[Array, Array]:
        side = min(block_size, *values.shape[:2])
        kernel = np.ones((side, side), np.uint8)
        crop = np.s_[: len(values) - side + 1 : side, : values.shape[1] - side + 1 : side]
        return cv2.erode(values, kernel, anchor=(0, 0))[crop], cv2.dilate(values, kernel, anchor=(0, 0))[crop]

    low, high = compute_block_extrema(rgb * np.hypot(cv2.Sobel(rgb, -1, 1, 0), cv2.Sobel(rgb, -1, 0, 1)))
    sharpness = 2 * np.log(np.where(low > 0, high / np.maximum(low, 1e-9), 1)).mean(axis=(0, 1)) @ (0.299, 0.587, 0.114)
    low, high = compute_block_extrema(rgb)
    michelson = (high.max(axis=2) - low.min(axis=2)) / np.maximum(high.max(axis=2) + low.min(axis=2), 1)
    contrast = -np.mean(michelson * np.log(np.maximum(michelson, 1e-9)))
    return float(0.0282 * colourfulness + 0.2953 * sharpness + 3.5753 * contrast)


def compute_uciqe(image: Array) -> float:
    """Yang and Sowmya 2015, in CIELAB divided by 100, with saturation as chroma over the Lab vector's norm."""
    lab = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2Lab) / 100
    lightness = lab[..., 0]
    chroma = np.hypot(lab[..., 1], lab[..., 2])
    dark, bright = np.percentile(lightness, [1, 99])
    return float(
        0.4680 * chroma.std()
        + 0.2745 * (bright - dark)
        + 0.2576 * np.mean(chroma / (np.hypot(chroma, lightness) + 1e-6))
    )


def compute_chart_angles(image: Array, corners: Array) -> tuple[float, float]:
    """Return the mean RGB angles in degrees of a 6 x 4 DGK chart: greys to neutral, and colours to the mean grey.

    `corners` is 4 x 2 float32 pixels, clockwise from the white patch. The greys are the chart's second row, and the
    colours its last two.
    """
    homography = cv2.getPerspectiveTransform(corners, np.array([[0, 0], [60, 0], [60, 40], [0, 40]], np.float32))
    chart = cv2.warpPerspective(image.astype(np.float32), homography, (60, 40))
    patches = chart.reshape(4, 10, 6, 10, 3)[:, 3:7, :, 3:7].mean(axis=(1, 3))
    return _compute_mean_angle(patches[1], np.ones(3)), _compute_mean_angle(
        patches[2:].reshape(-1, 3), patches[1].mean(axis=0)
    )


def _compute_mean_angle(colours: Array, reference: Array) -> float:
    cosines = colours @ reference / (np.linalg.norm(colours, axis=1) * np.linalg.norm(reference) + 1e-9)
    return float(np.degrees(np.arccos(cosines.clip(-1, 1))).mean())
