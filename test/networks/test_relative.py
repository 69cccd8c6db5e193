import numpy as np

from underwater_depth_restore.networks.relative import convert_relative_to_metric


def test_conversion_rejects_outliers_and_requires_three_priors_with_depth_spread():
    z = np.array([1.0, 2, 3, 4, 5, 6])
    relative = 7 / z + 3
    np.testing.assert_allclose(convert_relative_to_metric(relative, relative, z * (1, 1, 1, 3, 1, 1)), z)
    assert convert_relative_to_metric(relative, relative[:2], z[:2]) is None
    assert convert_relative_to_metric(relative, relative[:4], np.full(4, 2.0)) is None
