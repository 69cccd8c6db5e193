import numpy as np
import pytest

from underwater_depth_restore.evaluation.alignment import align_disparity, compute_rank_correlation, invert_depth


@pytest.mark.parametrize("seed", range(5))
def test_disparity_alignment_recovers_any_scale_and_shift(seed):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(0.5, 9, (20, 30))
    is_scored = rng.random(truth.shape) < 0.5
    disparity = 10 ** rng.uniform(-3, 4) * (1 / truth + rng.normal())
    np.testing.assert_allclose(align_disparity(disparity, is_scored, truth[is_scored], 10), truth)


def test_disparity_alignment_keeps_unknown_pixels_and_caps_open_water():
    depth = np.array([[1, 2, 4, np.inf, np.nan]])
    is_scored = np.array([[True, True, True, False, True]])
    aligned = align_disparity(invert_depth(depth), is_scored, np.array([1, 2, 4, 3.0]), 10)
    np.testing.assert_allclose(aligned, [[1, 2, 4, 10, np.nan]])


def test_disparity_alignment_does_not_flip_an_inverted_prediction():
    truth = np.array([1.0, 4.0])
    np.testing.assert_allclose(align_disparity(-1 / truth[None], np.ones((1, 2), bool), truth, 10), 1.6)


def test_rank_correlation_agrees_with_scipy():
    stats = pytest.importorskip("scipy.stats")
    rng = np.random.default_rng(0)
    first = rng.integers(0, 8, 200).astype(float)
    second = rng.normal(-first, 3)
    assert compute_rank_correlation(first, second) == pytest.approx(stats.spearmanr(first, second)[0])
    assert compute_rank_correlation(np.ones(200), second) == 0
    assert compute_rank_correlation(np.full(200, np.nan), second) == 0
