import numpy as np
import pytest

from underwater_depth_restore.common import srgb
from underwater_depth_restore.io.hdr import BT2020, DISPLAY_P3, HLG, PQ, to_srgb


def encode_pq(nits):
    power = (nits / 1e4) ** (2610 / 16384)
    return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


def encode_hlg(nits):
    scene = (nits / 1000) ** (1 / 1.2)
    return np.sqrt(3 * scene) if scene <= 1 / 12 else 0.17883277 * np.log(12 * scene - 0.28466892) + 0.55991073


@pytest.mark.parametrize(("transfer", "encode"), [(PQ, encode_pq), (HLG, encode_hlg)])
@pytest.mark.parametrize("light", [0.002, 0.01, 0.05, 0.18, 0.7])
def test_hdr_conversion_preserves_linear_light(transfer, encode, light):
    signal = np.full((1, 1, 3), round(65535 * encode(203 * light)), np.uint16)
    np.testing.assert_allclose(srgb.to_linear(to_srgb(signal, transfer, BT2020) / 65535), light, rtol=0.01)


def test_display_p3_primaries_are_converted():
    srgb_red_in_p3 = np.uint16(65535 * np.array([[[0.9175, 0.2003, 0.1386]]]))
    np.testing.assert_allclose(to_srgb(srgb_red_in_p3, 13, DISPLAY_P3) / 257, [[[255, 0, 0]]], atol=1)
