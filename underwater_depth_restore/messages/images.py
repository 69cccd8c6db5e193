"""Conversion between sensor_msgs/Image or CompressedImage and arrays."""

import re
import struct

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..common.image_utils import check_image_size, decode_image_bytes, to_uint8
from .header import Fields, Message

# Channel count and conversion to RGB. OpenCV names a Bayer pattern by its second row and column.
_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
# Encoding -> (NumPy type code, channel count, OpenCV conversion to RGB).
ENCODINGS = {f"{name}{bits}": (f"u{bits // 8}", *layout) for name, layout in _LAYOUTS.items() for bits in (8, 16)}
ENCODINGS |= dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, cv2.COLOR_YUV2RGB_UYVY))
ENCODINGS |= dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, cv2.COLOR_YUV2RGB_YUYV))
ENCODINGS |= {"nv12": ("u1", 1, cv2.COLOR_YUV2RGB_NV12), "nv21": ("u1", 1, cv2.COLOR_YUV2RGB_NV21)}
# Encodings that specify no channel order are assumed to have OpenCV's (BGR).
ENCODINGS |= {
    "8uc1": ENCODINGS["mono8"],
    "8uc3": ENCODINGS["bgr8"],
    "8uc4": ENCODINGS["bgra8"],
    "16uc3": ENCODINGS["bgr16"],
}
# Limited-range BT.601, which OpenCV assumes for the other YUV encodings. The last column is an offset.
YUV_TO_RGB = np.array([[1.164, 0, 1.596, -222.9], [1.164, -0.391, -0.813, 135.5], [1.164, 2.018, 0, -276.9]])
DEPTH_ENCODINGS = {"32fc1": "f4", "64fc1": "f8", "16uc1": "u2", "mono16": "u2"}
INVERSE_DEPTH_SCALE = 4000.0  # compressedDepth then starts at 6 cm, with steps of 2 mm at 3 m and 25 mm at 10 m.
VIDEO_CODEC_PATTERNS = {"H.264": r"[hx]\.?264|avc", "H.265": r"[hx]\.?265|hevc"}  # Matched in a message's format.


def is_compressed(message: Message) -> bool:
    return hasattr(message, "format")


def is_depth(message: Message) -> bool:
    return bool(re.search(r"32fc1|64fc1|16uc1|compresseddepth", _get_format(message)))


def get_video_codec(message: Message) -> str:
    """Return "H.264" or "H.265" if `message` is a video packet, and "" if it is an image."""
    image_format = _get_format(message)
    return next((codec for codec, pattern in VIDEO_CODEC_PATTERNS.items() if re.search(pattern, image_format)), "")


def _get_format(message: Message) -> str:
    return str(message.format if is_compressed(message) else message.encoding).lower()


def _read_pixels(message: Message, type_code: str, channel_count: int, row_count: int) -> Array:
    """Return the data of `message` as `row_count` x width x `channel_count`, in native byte order and unpadded."""
    check_image_size(message.width, message.height)
    dtype = np.dtype((">" if message.is_bigendian else "<") + type_code)
    row_bytes = message.width * channel_count * dtype.itemsize
    step = message.step or row_bytes
    if step < row_bytes or len(message.data) < step * (row_count - 1) + row_bytes:
        raise InputError(
            f"a {message.width}x{message.height} {message.encoding} image does not fit step {message.step} and "
            f"{len(message.data)} bytes of data; expected {row_count} rows of at least {row_bytes} bytes"
        )
    pixels: Array = np.ndarray(
        (row_count, message.width, channel_count),
        dtype,
        message.data,
        strides=(step, channel_count * dtype.itemsize, dtype.itemsize),
    )
    return np.require(pixels, type_code, ["C", "A"])


def decode_image(message: Message) -> Array:
    """Return an Image or CompressedImage `message` as H x W x 3 RGB, uint8 or uint16."""
    if codec := get_video_codec(message):
        raise InputError(f"the topic has {codec} video, which is decoded only from bags; publish raw or JPEG images")
    if is_compressed(message):
        source_encoding = message.format.split(";")[0].strip().lower()
        if (
            source_encoding.startswith("bayer") and source_encoding in ENCODINGS
        ):  # The Bayer mosaic itself was compressed.
            pixels = decode_image_bytes(bytes(message.data), as_stored=True)
            return _convert_to_rgb(
                pixels, ENCODINGS[source_encoding if pixels.ndim == 2 else "bgr8"][2], source_encoding
            )
        return decode_image_bytes(bytes(message.data))
    encoding = message.encoding.lower()
    if encoding == "nv24":
        return _decode_nv24(message)
    if encoding not in ENCODINGS:
        raise InputError(f"unsupported image encoding {message.encoding!r}; expected RGB, BGR, mono, Bayer or YUV")
    type_code, channel_count, conversion = ENCODINGS[encoding]
    row_count = message.height * 3 // 2 if encoding.startswith("nv") else message.height
    if (channel_count == 2 or encoding.startswith("nv")) and (
        message.width % 2 or (channel_count == 1 and message.height % 2)
    ):
        raise InputError(f"{encoding} image size is {message.width}x{message.height}; expected even dimensions")
    return _convert_to_rgb(_read_pixels(message, type_code, channel_count, row_count), conversion, encoding)


def _decode_nv24(message: Message) -> Array:
    """Decode a luma plane followed by an interleaved UV plane, whose rows are twice as long."""
    luma = _read_pixels(message, "u1", 1, message.height)
    step = message.step or message.width
    if len(message.data) < 3 * step * message.height:
        raise InputError(
            f"a {message.width}x{message.height} nv24 image with step {step} "
            f"does not fit {len(message.data)} bytes of data"
        )
    chroma = np.frombuffer(message.data, np.uint8, 2 * step * message.height, step * message.height)
    return cv2.transform(np.dstack([luma, chroma.reshape(message.height, step, 2)[:, : message.width]]), YUV_TO_RGB)


def _convert_to_rgb(pixels: Array, conversion: int | None, encoding: str) -> Array:
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error as error:
        raise InputError(f"cannot convert an image of shape {pixels.shape} from {encoding} to RGB") from error


def decode_depth(message: Message) -> Array:
    """Return a depth `message` (float metres or uint16 millimetres) as H x W float32 metres; NaN or 0 is unknown."""
    if is_compressed(message):
        stored = _decompress_depth(message.format.lower(), bytes(message.data))
    elif type_code := DEPTH_ENCODINGS.get(message.encoding.lower()):
        stored = _read_pixels(message, type_code, 1, message.height)[..., 0]
    else:
        raise InputError(f"depth image encoding is {message.encoding!r}; expected 32FC1 metres or 16UC1 millimetres")
    return stored.astype(np.float32, copy=False) if stored.dtype.kind == "f" else stored * np.float32(0.001)


def _decompress_depth(image_format: str, data: bytes) -> Array:
    """Decode PNG or RVL `data`. compressedDepth adds a 12-byte header, and stores floats as quantised inverse depth."""
    has_header = "compresseddepth" in image_format
    body = data[12:] if has_header else data
    if "rvl" in image_format:
        from .rvl import decode_rvl  # Imported lazily because Numba is slow to load.

        stored = decode_rvl(body)
    else:
        stored = decode_image_bytes(body, as_stored=True)
    if stored.ndim != 2 or stored.dtype != np.uint16:
        raise InputError(f"compressed depth has shape {stored.shape} and dtype {stored.dtype}; expected H x W uint16")
    if not (has_header and image_format.startswith("32fc1")):
        return stored
    _, scale, offset = struct.unpack_from("<iff", data)
    with np.errstate(all="ignore"):
        return np.where(stored > 0, scale / (stored.astype(np.float32) - offset), np.nan)


def encode_image(header: Fields, pixels: Array) -> Fields:
    """Return Image fields for `pixels`: H x W x 3 RGB as rgb8 or rgb16, or H x W float32 as 32FC1."""
    return {
        "header": header,
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": "32FC1" if pixels.ndim == 2 else f"rgb{8 * pixels.itemsize}",
        "is_bigendian": 0,
        "step": pixels[0].nbytes,
        "data": np.ascontiguousarray(pixels).reshape(-1).view(np.uint8),
    }


def encode_jpeg(header: Fields, rgb: Array, quality: int = 90) -> Fields:
    """Return CompressedImage fields for `rgb` (H x W x 3, uint8 or uint16) at a JPEG `quality` of 1 to 100."""
    bgr = cv2.cvtColor(to_uint8(rgb), cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return {"header": header, "format": "rgb8; jpeg compressed bgr8", "data": jpeg.reshape(-1)}


def encode_compressed_depth(header: Fields, depth_map: Array) -> Fields:
    """Return CompressedImage fields for `depth_map` (H x W, metres) in image_transport's compressedDepth format.

    The payload is a 16-bit PNG of INVERSE_DEPTH_SCALE / depth + offset, with 0 for unknown. The offset is 1, so that
    open water is stored as 1 and decodes to +inf.
    """
    with np.errstate(all="ignore"):
        inverse = np.rint(np.minimum(INVERSE_DEPTH_SCALE / depth_map, 65534)) + 1
    _, png = cv2.imencode(".png", np.where(depth_map > 0, inverse, 0).astype(np.uint16))
    data = struct.pack("<iff", 0, INVERSE_DEPTH_SCALE, 1) + png.tobytes()
    return {"header": header, "format": "32FC1; compressedDepth png", "data": np.frombuffer(data, np.uint8)}
