import numpy as np
import pytest

from underwater_depth_restore import Pipeline
from underwater_depth_restore.restoration.shadows import MAX_GAIN, SHADOW_EXPONENT, SHADOW_LEVEL, compute_shadow_gains
from underwater_depth_restore.water.model import OPEN_WATER_RANGE_M
from underwater_depth_restore.water.samples import SAMPLE_SIZE, PixelSamples

CELL_INDICES = np.arange(np.prod(SAMPLE_SIZE))
IS_LEFT = CELL_INDICES % SAMPLE_SIZE[0] < SAMPLE_SIZE[0] / 2


def compute_gains(left_level, left_range_m=2.0):
    colours = np.tile(np.where(IS_LEFT, left_level, 1.0), (3, 1))
    return compute_shadow_gains(PixelSamples(colours, np.where(IS_LEFT, left_range_m, 2.0), 0.0, CELL_INDICES))


@pytest.mark.parametrize(
    ("level", "expected"), [(2 * SHADOW_LEVEL, 1), (SHADOW_LEVEL / 3, 3**SHADOW_EXPONENT), (0, MAX_GAIN)]
)
def test_only_the_dark_half_gets_a_gain(level, expected):
    gains = compute_gains(level)
    assert gains[:, 0] == pytest.approx(expected, rel=0.02) and (gains[:, -12:] == 1).all()


def test_dark_open_water_gets_no_gain():
    assert (compute_gains(0.001, OPEN_WATER_RANGE_M) == 1).all()


def test_locked_exposure_does_not_retain_the_first_frames_shadows():
    first = np.random.default_rng(0).integers(0, 20, (120, 160, 3), np.uint8) + np.array([0, 8, 8], np.uint8)
    first[:, 80:] += np.array([120, 200, 200], np.uint8)
    depth = np.full((120, 160), 2.0, np.float32)
    pipeline = Pipeline(lock_exposure=True)
    pipeline.process(first, depth=depth, stamp=0.0)
    restored = pipeline.process(np.full_like(first, 70), depth=depth, stamp=0.1).restored.astype(int)
    assert np.abs(restored - restored[:, ::-1]).max() <= 1
