"""RVL (Wilson 2017), the run-length and variable-length coding that compressedDepth can use."""

import struct

import numpy as np

from ..common.arrays import Array
from ..common.compiled import compiled
from ..common.errors import InputError
from ..common.image_utils import check_image_size


def decode_rvl(data: bytes) -> Array:
    """Return an H x W uint16 image from `data`: the width, the height and the coded words, each a uint32."""
    if len(data) < 8:
        raise InputError(f"RVL depth data has {len(data)} bytes; expected a header of at least 8")
    width, height = struct.unpack_from("<II", data)
    check_image_size(width, height)
    pixels = np.zeros(width * height, np.uint16)
    if not _decode_runs(np.frombuffer(data, "<u4", len(data) // 4 - 2, 8), pixels):
        raise InputError(f"RVL depth data is corrupt: it does not decode to {width}x{height} pixels")
    return pixels.reshape(height, width)


@compiled()
def _read_varint(words: Array, nibble_index: int) -> tuple[int, int]:
    """Return the integer at `nibble_index` (-1 past the end of `words`) and the next nibble index.

    Each nibble has three data bits, least significant first, and a continuation bit.
    """
    value = 0
    for bit_offset in range(0, 33, 3):
        if nibble_index >= 8 * len(words):
            break
        nibble = int(words[nibble_index // 8] >> (28 - 4 * (nibble_index % 8))) & 15
        value = value | (nibble & 7) << bit_offset
        nibble_index = nibble_index + 1
        if nibble < 8:
            return value, nibble_index
    return -1, nibble_index


@compiled()
def _decode_runs(words: Array, pixels: Array) -> bool:
    """Fill `pixels` from alternating runs of zeros and of zigzag-coded differences. Return False if corrupt."""
    nibble_index = pixel_count = value = 0
    while pixel_count < len(pixels):
        zero_count, nibble_index = _read_varint(words, nibble_index)
        nonzero_count, nibble_index = _read_varint(words, nibble_index)
        if min(zero_count, nonzero_count) < 0 or pixel_count + zero_count + nonzero_count > len(pixels):
            return False
        for index in range(pixel_count + zero_count, pixel_count + zero_count + nonzero_count):
            zigzag, nibble_index = _read_varint(words, nibble_index)
            if zigzag < 0:
                return False
            value += (zigzag >> 1) ^ -(zigzag & 1)
            pixels[index] = value
        pixel_count += zero_count + nonzero_count
    return True
