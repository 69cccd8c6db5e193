import numpy as np
import pytest

from underwater_depth_restore.water.illumination import compute_flat_field_map
from underwater_depth_restore.water.illumination_fitting import IlluminationEstimator, View, compute_relief
from underwater_depth_restore.water.samples import SAMPLE_SIZE, PixelSamples

X, Y = (grid.ravel() for grid in np.meshgrid(*(np.linspace(-1, 1, side) for side in SAMPLE_SIZE)))


def test_relief_is_0_for_a_slope_and_measures_an_object_in_front_of_it():
    def measure_relief(inverse_ranges):
        return compute_relief(PixelSamples(np.ones((3, len(X))), 1 / inverse_ranges, 0.0, np.arange(len(X))))

    assert measure_relief(1 + 0.5 * Y) < 0.001
    assert measure_relief(1 + 0.2 * np.sign(np.sin(20 * X))) == pytest.approx(0.2, abs=0.01)


def test_tint_is_not_extrapolated_into_an_unmeasured_corner():
    cell_indices = np.flatnonzero(X + Y > -1.2)
    log_colours = np.tile(-(X**2 + Y**2), (3, 1))
    log_colours[0] -= 0.1 * (X + Y < -1.05)  # The dimmest measured samples have too little red.
    estimator = IlluminationEstimator()
    for _ in range(30):
        estimator.add_view(View(log_colours[:, cell_indices], cell_indices, 0.0), 1)
    red_gain, green_gain, _ = compute_flat_field_map(estimator.coefficients)[:, 0, 0]
    assert red_gain / green_gain < 1.1
