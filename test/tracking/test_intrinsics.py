import numpy as np
import pytest
from corridor import PINHOLE

from underwater_depth_restore.tracking.intrinsics import IntrinsicsEstimator


def test_sigma_keeps_the_model_error_and_old_windows_are_forgotten():
    estimator = IntrinsicsEstimator()
    for _ in range(1000):
        information = estimator.get_prior(is_calibrated=False).matrix + 1e4 * np.eye(2)
        covariance = estimator.update(np.zeros(2), np.linalg.inv(information))
    assert np.sqrt(covariance[0, 0]) == pytest.approx(0.15, abs=0.005)
    assert 1e4 < estimator.get_prior(is_calibrated=False).matrix[0, 0] < 7e4


def test_camera_changes_only_with_a_significant_change_of_the_intrinsics():
    estimator = IntrinsicsEstimator()
    factors = []
    for log_factor in (0.01, 0.1, 0.11):
        estimator.update(np.array([log_factor, 0]), 1e-4 * np.eye(2))
        factors.append(estimator.get_camera(PINHOLE).fx / PINHOLE.fx)
    assert np.log(factors) == pytest.approx([0, 0.1, 0.1])
