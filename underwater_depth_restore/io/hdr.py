"""Converting HLG, PQ, BT.2020 and Display P3 images to sRGB, with the reference white of ITU-R BT.2408 as white.

`transfer` and `primaries` are ITU-T H.273 code points, which both video and HEIC use.
"""

from functools import cache

import cv2
import numpy as np

from ..common import srgb
from ..common.arrays import Array

PQ = 16
HLG = 18
BT2020 = 9
DISPLAY_P3 = 12
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
DISPLAY_P3_TO_BT709 = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]])
MATRICES_TO_BT709 = {BT2020: BT2020_TO_BT709, DISPLAY_P3: DISPLAY_P3_TO_BT709}  # In linear light, by primaries.
WHITE_NITS = 203
HLG_PEAK_NITS = 1000
HLG_GAMMA = 1.2
# In linear light. Highlights between these two values are rolled off towards white.
HIGHLIGHT_KNEE = 0.75
MAX_LIGHT = 6.0


def needs_srgb_conversion(transfer: int, primaries: int) -> bool:
    return transfer in (PQ, HLG) or primaries in MATRICES_TO_BT709


def to_srgb(rgb: Array, transfer: int, primaries: int) -> Array:
    """Convert `rgb`, H x W x 3 uint16, to uint16 sRGB. Return it unchanged unless `needs_srgb_conversion`."""
    if not needs_srgb_conversion(transfer, primaries):
        return rgb
    light = _get_linear_table(transfer).take(rgb)
    matrix = MATRICES_TO_BT709.get(primaries, np.eye(3))
    sqrt_light = cv2.sqrt(cv2.transform(light, matrix / MAX_LIGHT).clip(0, 1))
    return _get_srgb_table(transfer in (PQ, HLG)).take((65535 * sqrt_light).astype(np.uint16))


@cache
def _get_linear_table(transfer: int) -> Array:
    """Return a lookup table from 16-bit signal values to linear display light, with reference white at 1."""
    signal = np.linspace(0, 1, 65536)
    if transfer == HLG:
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        light = scene**HLG_GAMMA * HLG_PEAK_NITS / WHITE_NITS
    elif transfer == PQ:
        root = signal ** (1 / 78.84375)
        light = ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125) * 1e4 / WHITE_NITS
    else:
        light = srgb.to_linear(signal)
    return np.asarray(light, np.float32)


@cache
def _get_srgb_table(is_hdr: bool) -> Array:
    """Return a lookup table from 65535 * sqrt(light / MAX_LIGHT) to 16-bit sRGB."""
    light = MAX_LIGHT * np.linspace(0, 1, 65536) ** 2
    if is_hdr:
        excess = (light - HIGHLIGHT_KNEE).clip(0) / (1 - HIGHLIGHT_KNEE)
        light = np.minimum(light, HIGHLIGHT_KNEE) + (1 - HIGHLIGHT_KNEE) * excess / (1 + excess)
    return np.rint(65535 * srgb.from_linear(light)).astype(np.uint16)
