"""ICC profiles: converting a tagged image to sRGB's primaries, and the profiles that results are tagged with."""

import io
import struct
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageCms

from ...common import srgb
from ...common.arrays import Array

# Each row is the XYZ of the red, green or blue primary, adapted to D50.
SRGB_PRIMARIES = ((0.43607, 0.22249, 0.01392), (0.38515, 0.71687, 0.09708), (0.14307, 0.06061, 0.71410))
ADOBE_RGB_PRIMARIES = ((0.60974, 0.31111, 0.01947), (0.20528, 0.62567, 0.06087), (0.14919, 0.06322, 0.74457))
D50_WHITE = (0.96420, 1.0, 0.82491)
BRADFORD_D65_TO_D50 = ((1.04788, 0.02292, -0.05022), (0.02959, 0.99048, -0.01707), (-0.00925, 0.01508, 0.75168))
SRGB_CURVE = (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
ICC_HEADER_BYTES = 128
PILLOW_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # By the colour space signature in the header.
MAX_EQUIVALENT_ERROR = 2  # In 8-bit levels. Vendors' sRGB profiles differ by rounding.
INTENT = ImageCms.Intent.RELATIVE_COLORIMETRIC


def build_profile(description: str, primaries: ArrayLike, curve: tuple[float, ...]) -> bytes:
    """Build an ICC v4 matrix profile for a D65 colour space, with a constant date so that output is reproducible.

    `primaries` is 3 x 3, like SRGB_PRIMARIES. `curve` is (gamma,), or the five parameters of ICC's parametric curve of
    type 3. Little CMS's own profiles contain the current date.
    """

    def encode_numbers(values: ArrayLike) -> bytes:
        return np.rint(65536 * np.ravel(values)).astype(">i4").tobytes()

    def encode_text(text: str) -> bytes:
        encoded = text.encode("utf-16-be")
        return struct.pack(">4s4xII4sII", b"mluc", 1, 12, b"enUS", len(encoded), 28) + encoded

    tags = {
        b"desc": encode_text(description),
        b"cprt": encode_text("No copyright"),
        b"wtpt": b"XYZ \0\0\0\0" + encode_numbers(D50_WHITE),
        b"chad": b"sf32\0\0\0\0" + encode_numbers(BRADFORD_D65_TO_D50),
    }
    for channel, xyz in zip((b"r", b"g", b"b"), np.asarray(primaries), strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + encode_numbers(xyz)
        tags[channel + b"TRC"] = struct.pack(">4s4xH2x", b"para", 0 if len(curve) == 1 else 3) + encode_numbers(curve)
    table = struct.pack(">I", len(tags))
    body = b""
    body_offset = ICC_HEADER_BYTES + 4 + 12 * len(tags)
    for signature, data in tags.items():
        table += struct.pack(">4sII", signature, body_offset + len(body), len(data))
        body += data + bytes(-len(data) % 4)
    header = struct.pack(">I4xI12s", body_offset + len(body), 0x04300000, b"mntrRGB XYZ ")
    header += struct.pack(">6H4s28x", 2000, 1, 1, 0, 0, 0, b"acsp") + encode_numbers(D50_WHITE)
    return header.ljust(ICC_HEADER_BYTES, b"\0") + table + body


SRGB_PROFILE = build_profile("sRGB", SRGB_PRIMARIES, SRGB_CURVE)
LINEAR_SRGB_PROFILE = build_profile("Linear sRGB", SRGB_PRIMARIES, (1.0,))
ADOBE_RGB_PROFILE = build_profile("Compatible with Adobe RGB (1998)", ADOBE_RGB_PRIMARIES, (563 / 256,))


def convert_colours(pixels: Array, profile: bytes, linear: bool) -> Array:
    """Convert `pixels` from the colour space of `profile` to sRGB, or to uint16 linear light if `linear`.

    `pixels` is H x W x 3, or H x W x 4 for a CMYK profile, and uint8 or uint16. Colours outside sRGB's gamut are
    clipped. An image tagged sRGB is returned unchanged, like an untagged one, because programs write that tag by
    default. Raises ImageCms.PyCMSError if `profile` is unusable.
    """
    if _is_equivalent(profile, SRGB_PROFILE):
        return pixels
    if _is_equivalent(profile, LINEAR_SRGB_PROFILE):
        return pixels if linear else encode_srgb(pixels)
    is_grey = _get_mode(profile) == "L"
    pixels = np.ascontiguousarray(pixels[..., 0]) if is_grey else pixels
    if pixels.dtype == np.uint8 and not linear:
        return _transform_bytes(pixels, profile, SRGB_PROFILE)

    import imagecodecs  # Pillow has no 16-bit colour.

    light = imagecodecs.cms_transform(
        pixels,
        profile,
        LINEAR_SRGB_PROFILE,
        colorspace="gray" if is_grey else _get_mode(profile).lower(),
        outcolorspace="rgb",
        planar=False,
        outdtype=np.uint16,
        intent=int(INTENT),
        flags=imagecodecs.CMS.FLAGS.NOOPTIMIZE,  # The optimised transform interpolates a coarse table.
    )
    return np.asarray(light) if linear else encode_srgb(light)


def encode_srgb(light: Array) -> Array:
    """Convert `light`, uint8 or uint16 linear light of any shape, to uint16 sRGB."""
    table = srgb.from_linear(srgb.get_linear_table(np.iinfo(light.dtype).max, True))
    return np.rint(65535 * table).astype(np.uint16).take(light)


def decode_srgb(rgb: Array) -> Array:
    """Convert `rgb`, uint8 or uint16 sRGB of any shape, to uint16 linear light."""
    return np.rint(65535 * srgb.get_linear_table(np.iinfo(rgb.dtype).max, False)).astype(np.uint16).take(rgb)


def _get_mode(profile: bytes) -> str:
    return PILLOW_MODES.get(profile[16:20], "RGB")


@lru_cache(maxsize=8)
def _build_transform(profile: bytes, target_profile: bytes) -> ImageCms.ImageCmsTransform:
    return ImageCms.buildTransform(io.BytesIO(profile), io.BytesIO(target_profile), _get_mode(profile), "RGB", INTENT)


def _transform_bytes(pixels: Array, profile: bytes, target_profile: bytes) -> Array:
    image = Image.frombytes(_get_mode(profile), pixels.shape[1::-1], pixels.tobytes())
    return np.array(_build_transform(profile, target_profile).apply(image))


@lru_cache(maxsize=16)
def _is_equivalent(profile: bytes, target_profile: bytes) -> bool:
    """Return whether converting a grid of colours from `profile` to `target_profile` leaves them unchanged."""
    _build_transform(profile, target_profile)
    if _get_mode(profile) != "RGB":
        return False
    levels = np.array([16, 48, 96, 160, 224], np.uint8)
    colours = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(1, -1, 3)
    errors = np.abs(_transform_bytes(colours, profile, target_profile).astype(int) - colours)
    return bool(errors.max() <= MAX_EQUIVALENT_ERROR)
