import cv2
import numpy as np

from underwater_depth_restore.common.image_utils import ImagePyramid


def test_pyramid_levels_are_area_averages_and_are_computed_once():
    image = np.random.default_rng(0).random((48, 64), np.float32)
    pyramid = ImagePyramid(image)
    quarter = pyramid.downsample((16, 12))
    np.testing.assert_allclose(quarter, cv2.resize(image, (16, 12), interpolation=cv2.INTER_AREA), 1e-6)
    assert pyramid.get_level((9, 5)) is quarter
    assert pyramid.get_level((9, 13)).shape == (24, 32)
    assert pyramid.get_level((100, 5)) is image
    assert pyramid.downsample((10, 7)).shape == (7, 10)
