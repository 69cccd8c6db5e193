import cv2
import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline

SIZE = (384, 288)
BLOCK_REGION = np.s_[70:150, 150:230]
WATER_REGION = np.s_[10:50, 20:360]


@pytest.fixture(scope="module")
def scene():
    """A near block on a seabed, against noisy open water.

    The block's depth bleeds 8 pixels past its edges, and a one-pixel particle has an 11 x 11 square of near depth.
    """
    z = make_depth_ramp(1, 4, SIZE)
    z[:150] = np.inf
    z[BLOCK_REGION] = 1.5
    rgb = np.random.default_rng(0).normal(make_underwater_image(z=z) + 0.5, 1).clip(0, 255).astype(np.uint8)
    rgb[100, 50] = 200
    z[62:150, 142:238] = z[95:106, 45:56] = 1.5
    return rgb, z


@pytest.fixture(params=[0.0, 0.4], ids=["metric", "unscaled"])
def restored(request, scene):
    return (
        Pipeline()
        .process(scene[0], depth=scene[1], sigma=request.param * scene[1].clip(0, 9))
        .restored.astype(np.float32)
    )


def test_depth_bleeding_past_edges_leaves_no_halo(restored):
    water = restored[WATER_REGION].mean(axis=(0, 1))
    for region in (np.s_[63:68, 150:230], np.s_[80:120, 143:148], np.s_[95:99, 45:56]):
        assert np.abs(restored[region].mean(axis=(0, 1)) - water).max() < 3
    assert restored[100, 50].min() > 200


def test_open_water_stays_blue_without_noise_amplification(restored, scene):
    red, green, blue = restored[WATER_REGION].mean(axis=(0, 1))
    before, after = (
        np.std(part - cv2.blur(part, (5, 5))) for part in (np.float32(scene[0][WATER_REGION]), restored[WATER_REGION])
    )
    assert red < 0.85 * green and green < 1.05 * blue and after < before
