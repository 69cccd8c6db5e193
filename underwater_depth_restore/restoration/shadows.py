"""Local exposure: a smooth gain on large dark surfaces, such as the seabed outside a fixed camera's lamps."""

import cv2
import numpy as np

from ..common.arrays import Array
from ..water.illumination import GAIN_MAP_SIZE
from ..water.range_bins import NOISE_FLOOR
from ..water.samples import SAMPLE_SIZE, PixelSamples, compute_quantiles

WHITE_QUANTILE = 0.99
SHADOW_LEVEL = 0.08  # Relative to white, in linear light. A region with a lower geometric mean gets a gain.
SHADOW_EXPONENT = 0.85  # The corrected fraction of its log deficit.
MAX_GAIN = 5.0
BLUR_SIGMA_CELLS = 4  # At GAIN_MAP_SIZE.


def compute_shadow_gains(samples: PixelSamples) -> Array:
    """Return gains from 1 to MAX_GAIN at GAIN_MAP_SIZE, for `samples` that are mapped to the reference range.

    Open water and occluded pixels count as well exposed.
    """
    brightness = samples.colours.max(axis=0).clip(0) + NOISE_FLOOR
    shadow_level = SHADOW_LEVEL * float(compute_quantiles(brightness[None], WHITE_QUANTILE)[0, 0])
    deficits = np.zeros(SAMPLE_SIZE[::-1], np.float32)
    deficits.flat[samples.cell_indices] = np.log(shadow_level / brightness) * samples.foreground_mask
    deficits = cv2.GaussianBlur(cv2.resize(deficits, GAIN_MAP_SIZE), (0, 0), BLUR_SIGMA_CELLS)
    return np.asarray(np.minimum(np.exp(SHADOW_EXPONENT * cv2.blur(deficits.clip(0), (5, 5))), MAX_GAIN))
