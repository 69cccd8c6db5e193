import io

import cv2
import numpy as np
import pytest
from PIL import Image

from underwater_depth_restore.io.png import encode_png


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (4, 1, 3), (6, 5, 4), (600, 700, 3)])
def test_png_round_trips_through_libpng_with_its_text(dtype, shape):
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)[::-1]
    data = encode_png(pixels, [b"tEXtTitle\0reef"])
    decoded = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(decoded if len(shape) == 2 else decoded[..., [2, 1, 0, 3][: shape[2]]], pixels)
    assert Image.open(io.BytesIO(data)).info["Title"] == "reef"
