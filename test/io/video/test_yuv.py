import numpy as np
import pytest

from underwater_depth_restore.io.video.yuv import BT601_FULL, BT709_LIMITED, to_yuv420


@pytest.mark.parametrize(
    ("standard", "rgb", "expected"),
    [
        (BT709_LIMITED, (0, 0, 0), (16, 128, 128)),
        (BT709_LIMITED, (255, 255, 255), (235, 128, 128)),
        (BT709_LIMITED, (255, 0, 0), (63, 102, 240)),
        (BT709_LIMITED, (0, 255, 0), (173, 42, 26)),
        (BT601_FULL, (0, 0, 255), (29, 255, 107)),
        (BT601_FULL, (255, 0, 0), (76, 85, 255)),
    ],
)
def test_colour_bars_have_their_standard_levels(standard, rgb, expected):
    yuv = to_yuv420(np.full((6, 10, 3), rgb, np.uint8), standard)
    np.testing.assert_array_equal(yuv.ravel(), np.repeat(expected, [60, 15, 15]))
