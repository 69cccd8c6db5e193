import numpy as np
import pytest

from underwater_depth_restore.depth.regression import invert_covariance


@pytest.mark.parametrize("size", [1, 2, 4, 7, 61])
def test_inverse_covariance_equals_numpy(size):
    rng = np.random.default_rng(size)
    factors = rng.normal(size=(size, 3))
    matrix = (factors @ factors.T).astype(np.float32)
    noise = rng.uniform(2e-5, 1e-2, size)
    expected = np.linalg.inv(matrix + np.diag(noise))
    np.testing.assert_allclose(invert_covariance(matrix, noise), expected, atol=1e-8 * np.abs(expected).max())
