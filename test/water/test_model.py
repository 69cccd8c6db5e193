from dataclasses import replace

import numpy as np
import pytest

from underwater_depth_restore.water.model import Water


def test_model_matches_closed_form_values():
    water = Water(np.array([0.5, 0.2, 0.1]), np.full(3, 0.25), np.array([0.1, 0.2, 0.4]))
    image = water.render_image(np.ones((3, 2)), np.array([2.0, np.inf]))
    np.testing.assert_allclose(image[:, 0], [0.40723, 0.74901, 0.97612], atol=1e-5)
    np.testing.assert_allclose(image[:, 1], water.veiling_light, atol=1e-6)
    assert replace(water, lamp=1).compute_direct_signal(np.array([2.0]))[0, 0] == pytest.approx(np.exp(-2) / 4)
    assert water.visibility == pytest.approx(39.12, abs=0.01)
