import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth import regression
from underwater_depth_restore.depth.fusion import fuse_priors, fuse_scale_only, sample_maps
from underwater_depth_restore.geometry.camera import make_pixel_grid
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.scale.types import Scale

TRUE_LOG_DEPTH = np.log(make_depth_ramp(size=(72, 48)))
PREDICTION = network_io.make_heuristic_prediction(0.8 * TRUE_LOG_DEPTH + 0.4)


def sample_priors(count, noise=0.0, outlier_count=0):
    rng = np.random.default_rng(0)
    cells = rng.uniform(0, (71, 47), (count, 2))
    z = np.exp(
        sample_maps(TRUE_LOG_DEPTH[None], cells)[0]
        + rng.normal(0, noise, count)
        + 0.7 * (np.arange(count) < outlier_count)
    )
    return cells, np.column_stack([cells, z, np.full(count, np.nan)])


def compute_mean_error(fused):
    return np.abs(PREDICTION[0] + fused.correction - TRUE_LOG_DEPTH).mean()


def test_inverse_and_rank_one_updates_match_numpy():
    matrix = regression.compute_covariance(sample_maps(PREDICTION, sample_priors(40)[0]), 0.1)
    noise = np.full(40, 1e-3)
    residuals = np.r_[1.0, np.zeros(39)]
    inverse = regression.invert_covariance(matrix, noise)
    weights, added_variances = regression.discount_outliers(inverse, residuals, 2.5)
    assert np.flatnonzero(added_variances).tolist() == [0]
    np.testing.assert_allclose(inverse, np.linalg.inv(matrix + np.diag(noise + added_variances)), atol=0.01)
    np.testing.assert_allclose(weights, inverse @ residuals, atol=1e-6)


def test_error_and_sigma_decrease_with_prior_count():
    fused = [fuse_priors(PREDICTION, *sample_priors(count), Scale()) for count in (1, 10, 200)]
    assert compute_mean_error(fused[0]) > compute_mean_error(fused[1]) > compute_mean_error(fused[2]) < 0.003
    assert fused[0].sigma.mean() > fused[1].sigma.mean() > fused[2].sigma.mean()


def test_outliers_are_rejected_and_prior_noise_is_estimated():
    fused = fuse_priors(PREDICTION, *sample_priors(200, noise=0.05, outlier_count=20), Scale())
    assert not fused.accepted[:20].any()
    assert fused.accepted[20:].mean() > 0.95
    assert 0.03 < fused.noise < 0.08
    assert compute_mean_error(fused) < 0.025


def test_priors_are_weighted_by_sigma():
    priors = np.array([[30, 20, 2, 0.02], [30, 20, 4, 4]])
    fused = fuse_priors(PREDICTION, priors[:, :2], priors, Scale())
    assert np.exp(PREDICTION[0] + fused.correction)[20, 30] == pytest.approx(2, rel=0.01)


def test_sigma_is_calibrated_when_errors_follow_the_predicted_covariance():
    rng = np.random.default_rng(0)
    points = PREDICTION[:, ::2, ::2].reshape(network_io.CHANNEL_COUNT, -1).copy()
    ratios = []
    covariance = regression.compute_covariance(points, network_io.SCALE_SIGMA**2) + np.diag(
        points[network_io.INDEPENDENT_SIGMA] ** 2
    )
    factor = np.linalg.cholesky(covariance.astype(float))
    cells = 2.0 * make_pixel_grid((36, 24))
    for _ in range(20):
        error = factor @ rng.standard_normal(len(cells))
        indices = rng.choice(len(cells), 30, replace=False)
        z = np.exp(points[network_io.LOG_DEPTH] + error)[indices]
        fused = fuse_priors(PREDICTION, cells[indices], np.column_stack([cells[indices], z, 0.001 * z]), Scale())
        ratios.append((fused.correction[::2, ::2].ravel() - error) / fused.sigma[::2, ::2].ravel())
    assert 0.7 < np.std(ratios) < 1.05  # Below 1 because of `real_water_factor`.


def test_sigma_is_inflated_when_residuals_exceed_the_predicted_covariance():
    cells, priors = sample_priors(60)
    priors[:, 3] = 0.001
    perturbed_priors = priors * np.exp(np.outer(np.random.default_rng(1).normal(0, 0.15, 60), (0, 0, 1, 0)))
    assert (
        fuse_priors(PREDICTION, cells, perturbed_priors, Scale()).sigma.mean()
        > 1.5 * fuse_priors(PREDICTION, cells, priors, Scale()).sigma.mean()
    )


def test_scale_only_fusion_multiplies_all_depth_by_the_median_ratio():
    priors = np.array(
        [[u, v, ratio * np.exp(PREDICTION[0, v, u]), np.nan] for u, v, ratio in [(9, 40, 2), (30, 20, 3), (60, 5, 30)]]
    )
    fused = fuse_scale_only(PREDICTION, priors[:, :2], priors)
    np.testing.assert_allclose(np.exp(fused.correction), 3, rtol=1e-5)
    assert not fused.detail.any()


@pytest.mark.parametrize(("mode", "fits_both_priors"), [("local", True), ("scale", False)])
def test_pipeline_applies_the_fusion_setting(mode, fits_both_priors):
    depth = Pipeline(fusion=mode).process(make_underwater_image(), [[20, 60, 2], [140, 60, 4]]).depth
    assert (depth[60, 140] / depth[60, 20] > 1.6) == fits_both_priors


def test_noise_estimate_is_propagated_between_frames():
    first = fuse_priors(PREDICTION, *sample_priors(200, noise=0.1), Scale()).noise
    second = fuse_priors(PREDICTION, *sample_priors(200), Scale(), first).noise
    assert second == pytest.approx(0.35 * first)  # One iteration's largest step. A single image would converge.


def test_sigma_between_many_priors_is_near_the_exact_posteriors():
    cells, priors = sample_priors(100)
    priors[:, 3] = 0.1 * priors[:, 2]
    points = sample_maps(PREDICTION, np.vstack([cells, [36, 24]]))
    covariance = regression.compute_covariance(points, network_io.SCALE_SIGMA**2) + np.diag([0.1**2] * 100 + [0])
    exact_variance = 1 / np.linalg.inv(covariance)[-1, -1] + points[network_io.INDEPENDENT_SIGMA, -1] ** 2
    sigma = fuse_priors(PREDICTION, cells, priors, Scale()).sigma[24, 36]
    assert 1 < sigma / np.sqrt(exact_variance) < 1.35
