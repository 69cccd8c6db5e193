import numpy as np
import pytest

from underwater_depth_restore.networks import network_io


def test_prior_maps_match_closed_form_values():
    size = 64, 48
    m1, m2 = network_io.make_prior_maps(np.array([[60.0, 5, 1], [3, 40, 4], [30, 20, 2]]), size, size)
    assert (m1[0, 63], m1[47, 0], m1[22, 31]) == (0.5, 2, 1)
    assert (m2[20, 30], m2[20, 32]) == pytest.approx((1, np.exp(-0.5)))
    assert not network_io.make_prior_maps(np.empty((0, 3)), size, size).any()
