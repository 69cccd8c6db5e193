"""Net detection. A net is periodic, so it shows in an image's spectrum long before single twines can be tracked."""

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size

MIN_PERIOD_PX = 5.0  # The finest mesh that is detected reliably through lens blur and compression.
TILE_SIDE = 48
RING_RADIUS = 3  # In frequency bins: just outside the main lobe of the Hann window.
MIN_PEAK_RATIO = 2.5  # A peak's amplitude over the largest on the ring around it. Natural texture gives 1 to 2.
MIN_CROSSING_SINE = 0.7  # A net has twines in two directions. Sand ripples and a distant seabed have only one.
AMPLITUDE_FLOOR = 0.1  # In grey levels. It keeps a codec's blocks in featureless water from counting.
HIGH_PASS_SIDE = 15

# The Hann window, scaled to give amplitudes in grey levels. Its alternating signs centre the spectrum on DC.
_TAPER = np.hanning(TILE_SIDE) / np.hanning(TILE_SIDE).sum() * (-1) ** np.arange(TILE_SIDE)
_WINDOW = 2 * np.outer(_TAPER, _TAPER).astype(np.float32)
_RING = (np.abs(np.hypot(*np.indices((2 * RING_RADIUS + 1,) * 2) - RING_RADIUS) - RING_RADIUS) < 0.6).view(np.uint8)
_FREQUENCIES = np.indices((TILE_SIDE, TILE_SIDE)).reshape(2, -1) - TILE_SIDE // 2
_IS_ABOVE_DC = np.hypot(*_FREQUENCIES) >= RING_RADIUS
_DIRECTIONS = np.arctan2(*_FREQUENCIES).astype(np.float32)


def detect_mesh(grey: Array, pixels: Array) -> Array:
    """N booleans: whether the H x W 8-bit image `grey` shows a mesh around each of N x 2 `pixels` (u, v).

    Each pyramid level is cut into tiles, and detects periods of up to a quarter of a tile.
    """
    is_mesh = np.zeros(len(pixels), bool)
    while len(pixels) and min(grey.shape) >= TILE_SIDE:
        # Pixels in one grid cell use the same tile, centred on their mean position.
        cells = (pixels // TILE_SIDE).astype(int) @ (1, grey.shape[1])
        indices = np.unique(cells, return_inverse=True)[1]
        centres = np.column_stack([np.bincount(indices, axis) for axis in pixels.T]) / np.bincount(indices)[:, None]
        corners = (centres - TILE_SIDE / 2).astype(int).clip(0, np.subtract(get_image_size(grey), TILE_SIDE))
        for left, top in set(map(tuple, corners.tolist())):
            if _has_crossing_peaks(grey[top : top + TILE_SIDE, left : left + TILE_SIDE]):
                is_mesh |= np.abs(pixels - (left, top) - TILE_SIDE / 2).max(axis=1) <= TILE_SIDE * 1.5
        grey = cv2.pyrDown(grey)
        pixels = pixels / 2
    return is_mesh


def _has_crossing_peaks(tile: Array) -> bool:
    """Whether the tile's spectrum has isolated peaks in two directions."""
    levels = tile.astype(np.float32)
    detail = levels - cv2.blur(levels, (HIGH_PASS_SIDE, HIGH_PASS_SIDE))
    amplitude = np.abs(cv2.dft(detail * _WINDOW, flags=cv2.DFT_COMPLEX_OUTPUT).view(np.complex64)[..., 0])
    is_peak = amplitude > MIN_PEAK_RATIO * (cv2.dilate(amplitude, _RING) + AMPLITUDE_FLOOR)
    directions = _DIRECTIONS[is_peak.ravel() & _IS_ABOVE_DC]
    return bool(len(directions) and np.abs(np.sin(directions[:, None] - directions)).max() > MIN_CROSSING_SINE)
