"""Encoding PNG files with metadata chunks.

Pillow writes no 16-bit colour, and OpenCV 4.5 no metadata. ISA-L also compresses four times as fast as their zlib.
"""

import struct
from collections.abc import Iterable

import numpy as np
from isal import isal_zlib

from ..common.arrays import Array

SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # By channel count: grey, RGB and RGBA.
SUB_FILTER = 1  # Each byte minus the same byte of the pixel to its left.
MAX_CHUNK_BYTES = 2**20  # Of image data. Some decoders limit a chunk's size.


def encode_png(pixels: Array, chunks: Iterable[bytes] = ()) -> bytes:
    """Encode uint8 or uint16 `pixels`: H x W grey, H x W x 3 RGB or H x W x 4 RGBA.

    Each of the metadata `chunks` is a 4-byte type followed by its data.
    """
    height, width, channel_count = np.atleast_3d(pixels).shape
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    pixel_bytes = channel_count * pixels.itemsize
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = SUB_FILTER
    filtered[:, 1 : 1 + pixel_bytes] = rows[:, :pixel_bytes]
    np.subtract(rows[:, pixel_bytes:], rows[:, :-pixel_bytes], out=filtered[:, 1 + pixel_bytes :])
    data = isal_zlib.compress(filtered.data)
    header = b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, COLOUR_TYPES[channel_count])
    data_chunks = (b"IDAT" + data[start : start + MAX_CHUNK_BYTES] for start in range(0, len(data), MAX_CHUNK_BYTES))
    return b"".join([SIGNATURE, *map(_frame_chunk, [header, *chunks, *data_chunks, b"IEND"])])


def _frame_chunk(chunk: bytes) -> bytes:
    return b"".join([struct.pack(">I", len(chunk) - 4), chunk, struct.pack(">I", isal_zlib.crc32(chunk))])
