import numpy as np
import pytest

from underwater_depth_restore.depth.upsample import OPEN_WATER_DEPTH, upsample_depth


@pytest.mark.parametrize("far", [4.0, OPEN_WATER_DEPTH])
def test_upsampled_depth_edges_align_with_image_edges(far):
    image = np.zeros((64, 64, 3), np.uint8)
    image[:, 34:] = 200
    depth = np.where(np.arange(8) < 4, 1, far).astype(np.float32) * np.ones((8, 1), np.float32)
    upsampled = upsample_depth(depth, np.ascontiguousarray(image[4::8, 4::8]), image)
    np.testing.assert_allclose(upsampled[:, :34], 1, rtol=0.05)
    np.testing.assert_allclose(upsampled[:, 34:], far if far < OPEN_WATER_DEPTH else np.inf, rtol=0.05)
