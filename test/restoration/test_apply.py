import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore.common import srgb
from underwater_depth_restore.restoration.apply import CorrectionTables
from underwater_depth_restore.restoration.correction import Correction
from underwater_depth_restore.restoration.tone_mapping import ToneMapping
from underwater_depth_restore.settings import RestorationSettings
from underwater_depth_restore.water.model import Water

WATER = Water.from_type("II")


def apply_correction(correction, rgb, ranges, linear_output=False):
    tables = CorrectionTables.from_correction(correction, linear_output)
    return tables.apply(rgb, ranges, np.ones_like(ranges), RestorationSettings(linear_output=linear_output)).astype(int)


def test_default_tone_mapping_is_identity_at_the_reference_range():
    greys = np.repeat(np.arange(256, dtype=np.uint8)[None, :, None], 3, axis=2)
    ranges = np.full((1, 256), WATER.reference, np.float32)
    assert np.abs(apply_correction(Correction(WATER), greys, ranges) - greys).max() <= 2
    assert apply_correction(Correction(WATER), greys, ranges, True)[0, 128] == pytest.approx(14146, abs=3)


@pytest.mark.parametrize("width", [640, 641, 1])
def test_pixels_that_share_a_depth_match_those_that_do_not(width):
    rng = np.random.default_rng(0)
    rgb = rng.integers(256, size=(480, width, 3), dtype=np.uint8)
    ranges = np.repeat(np.repeat(rng.uniform(1, 6, (240, 321)).astype(np.float32), 2, 0), 2, 1)[:, :width].copy()
    unshared = apply_correction(Correction(WATER), rgb[:200], ranges[:200])
    np.testing.assert_array_equal(apply_correction(Correction(WATER), rgb, ranges)[:200], unshared)


def test_tables_match_direct_evaluation():
    rng = np.random.default_rng(0)
    parameters = [values + rng.normal(0, 0.05, values.shape) for values in vars(ToneMapping()).values()]
    correction = Correction(WATER, tone_mapping=ToneMapping(*parameters))
    rgb = make_underwater_image()
    expected = correction.restore_colours(srgb.UINT8_TO_LINEAR[rgb].reshape(-1, 3).T, make_depth_ramp().ravel())
    assert np.abs(apply_correction(correction, rgb, make_depth_ramp()).reshape(-1, 3).T - 255 * expected).mean() < 0.4
