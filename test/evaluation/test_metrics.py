import numpy as np
import pytest
from scenes import encode_srgb_image, make_colour_patches, make_underwater_image

from underwater_depth_restore.evaluation import metrics


def test_depth_metrics_match_closed_form_values():
    scores = metrics.compute_depth_metrics(np.array([1.0, 2.8]), np.array([1.0, 2.0]))
    expected = {"abs_rel": 0.2, "sq_rel": 0.16, "rmse": 0.32**0.5, "mae": 0.4, "silog": 50 * np.log(1.4)}
    assert scores == pytest.approx({**expected, "delta1": 0.5, "delta2": 1, "delta3": 1})
    assert metrics.compute_depth_metrics(np.array([2.8]), np.array([2.0]), base=1.5)["delta1"] == 1


def test_psnr_and_ssim_agree_with_scikit_image():
    skimage_metrics = pytest.importorskip("skimage.metrics")
    image = make_underwater_image()
    reference = encode_srgb_image(make_colour_patches())
    assert metrics.compute_psnr(image, reference) == pytest.approx(
        skimage_metrics.peak_signal_noise_ratio(image, reference)
    )
    expected = skimage_metrics.structural_similarity(
        image, reference, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )
    assert metrics.compute_ssim(image, reference) == pytest.approx(expected, abs=1e-6)


def test_colour_metrics_match_closed_form_values():
    stripes = np.full((20, 20, 3), 50, np.uint8)
    stripes[:, 1::2] = 150  # A Michelson contrast of a half, with no colour and no Sobel response.
    assert metrics.compute_uiqm(stripes) == pytest.approx(3.5753 * 0.5 * np.log(2))
    assert metrics.compute_uciqe(np.where(stripes > 100, 255, 0).astype(np.uint8)) == pytest.approx(0.2745, abs=1e-3)
    corners = np.array([[0, 0], [19, 0], [19, 19], [0, 19]], np.float32)
    assert metrics.compute_chart_angles(np.full((20, 20, 3), (0, 99, 99), np.uint8), corners)[0] == pytest.approx(
        35.26, abs=0.01
    )


def test_sigma_coverage_counts_unknown_depth_and_open_water_as_outside():
    depth = np.array([2.05, 2.15, 2.5, np.inf, np.nan])
    sigma = np.array([0.1, 0.1, 0.1, np.inf, np.nan])
    expected = {"within_1_sigma": 0.2, "within_2_sigma": 0.4}
    assert metrics.compute_sigma_coverage(depth, sigma, np.full(5, 2.0)) == pytest.approx(expected)
