import numpy as np
import pytest

from underwater_depth_restore.restoration.smoothing import Estimate, FrameStatistics, SmoothedEstimate
from underwater_depth_restore.water.model import Water

GREY_STATISTICS = FrameStatistics(np.full(3, 0.4), 0.0)


def make_estimate(value):
    return Estimate(np.full(3, value), Water.from_type("II"), 0.0)


def test_step_change_is_smoothed_and_estimated_every_ninth_frame():
    smoothed = SmoothedEstimate(make_estimate(1.0), GREY_STATISTICS)
    estimates = []
    values = []
    for _ in range(90):
        smoothed.advance(lambda: estimates.append(1) or make_estimate(2.0), GREY_STATISTICS, 1 / 30)
        values.append(smoothed.tables[0])
    assert len(estimates) == 10
    assert np.diff(values).max() < 0.04 and values[-1] == pytest.approx(2, abs=0.01)


def test_sudden_brightness_change_bypasses_smoothing():
    smoothed = SmoothedEstimate(make_estimate(1.0), GREY_STATISTICS)
    smoothed.advance(lambda: make_estimate(2.0), GREY_STATISTICS._replace(colour=2 * GREY_STATISTICS.colour), 1 / 30)
    assert smoothed.tables[0] == 2
