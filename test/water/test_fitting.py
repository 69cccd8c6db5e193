import numpy as np
from scenes import make_colour_patches

from underwater_depth_restore.water.fitting import fit_water
from underwater_depth_restore.water.model import OPEN_WATER_RANGE_M, Water
from underwater_depth_restore.water.samples import PixelSamples


def test_veiling_light_is_fitted_from_open_water_without_black_surfaces():
    water = Water.from_type("II")
    scene = 0.3 + 0.7 * make_colour_patches().reshape(3, -1)
    ranges = np.where(np.arange(scene.shape[1]) % 4, np.linspace(1, 2, scene.shape[1]), OPEN_WATER_RANGE_M)
    fitted = fit_water(
        PixelSamples(water.render_image(scene, ranges), ranges, 0.0, np.arange(len(ranges))), "auto", (), "sun"
    )
    np.testing.assert_allclose(fitted.to_image_rgb(fitted.veiling_light), water.veiling_light, rtol=0.25)
