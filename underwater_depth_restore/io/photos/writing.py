"""Encoding a restored image as PNG, JPEG or TIFF, with its photograph's metadata."""

import io
import zlib

import numpy as np
from PIL import Image

from ...common.arrays import Array
from ..png import encode_png
from .colour_profiles import LINEAR_SRGB_PROFILE, SRGB_PROFILE
from .exif import SRGB_COLOUR_SPACE, UNCALIBRATED_COLOUR_SPACE, Ifd, ImageMetadata, Tag
from .xmp import MAX_JPEG_XMP_BYTES, PNG_XMP_KEYWORD

SUFFIXES = {"png": (".png",), "jpg": (".jpg", ".jpeg"), "tif": (".tif", ".tiff")}
JPEG_QUALITY = 95
EXIF_PREFIX = b"Exif\0\0"  # Precedes the TIFF structure of EXIF data.
UNASSOCIATED_ALPHA = 2  # A value of TIFF's ExtraSamples.


def get_photo_format(suffix: str) -> str:
    """Return the key of SUFFIXES for `suffix`, or "" if there is none."""
    return next((name for name, suffixes in SUFFIXES.items() if suffix.lower() in suffixes), "")


def encode_photo(rgb: Array, metadata: ImageMetadata, image_format: str, software: str = "") -> bytes:
    """Encode `rgb` and `metadata` in `image_format`, a key of SUFFIXES, with the matching ICC profile.

    `rgb` is H x W x 3: uint8 sRGB or, for PNG and TIFF, uint16 linear light. `software` is written to the EXIF. JPEG
    has no alpha channel.
    """
    is_linear = rgb.dtype == np.uint16
    exif = Image.Exif()
    exif.load(metadata.exif)
    if software:
        exif[Tag.Software] = software
    if exif_ifd := exif.get_ifd(Ifd.Exif):
        exif_ifd[Tag.ColorSpace] = UNCALIBRATED_COLOUR_SPACE if is_linear else SRGB_COLOUR_SPACE
    pixels = rgb
    if metadata.alpha is not None and image_format != "jpg":
        pixels = np.dstack([rgb, metadata.alpha * np.uint16(257) if is_linear else metadata.alpha])
    encode = {"png": _encode_png, "jpg": _encode_jpeg, "tif": _encode_tiff}[image_format]
    return encode(pixels, exif, LINEAR_SRGB_PROFILE if is_linear else SRGB_PROFILE, metadata.xmp)


def _encode_jpeg(rgb: Array, exif: Image.Exif, profile: bytes, xmp: bytes) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(rgb).save(
        buffer,
        "JPEG",
        quality=JPEG_QUALITY,
        subsampling=0,
        exif=exif,
        icc_profile=profile,
        xmp=xmp if len(xmp) <= MAX_JPEG_XMP_BYTES else b"",
    )
    return buffer.getvalue()


def _encode_png(pixels: Array, exif: Image.Exif, profile: bytes, xmp: bytes) -> bytes:
    chunks = [b"iCCPprofile\0\0" + zlib.compress(profile)]
    chunks += [b"eXIf" + exif.tobytes().removeprefix(EXIF_PREFIX)] if len(exif) else []
    chunks += [b"iTXt" + PNG_XMP_KEYWORD + bytes(5) + xmp] if xmp else []
    return encode_png(pixels, chunks)


def _encode_tiff(pixels: Array, exif: Image.Exif, profile: bytes, xmp: bytes) -> bytes:
    """EXIF data is a TIFF without pixels, so append `pixels` to it as one uncompressed strip."""
    height, width, channel_count = pixels.shape
    exif.endian = "<"
    exif.update(
        {
            Tag.ImageWidth: width,
            Tag.ImageLength: height,
            Tag.BitsPerSample: (8 * pixels.itemsize,) * channel_count,
            Tag.Compression: 1,
            Tag.PhotometricInterpretation: 2,
            Tag.SamplesPerPixel: channel_count,
            Tag.RowsPerStrip: height,
            Tag.StripByteCounts: pixels.nbytes,
            Tag.StripOffsets: 0,  # Pillow counts it from the end of the IFD.
            Tag.InterColorProfile: profile,
        }
        | ({Tag.ExtraSamples: UNASSOCIATED_ALPHA} if channel_count == 4 else {})
        | ({Tag.XMLPacket: xmp} if xmp else {})
    )
    strip = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<")).tobytes()
    return exif.tobytes().removeprefix(EXIF_PREFIX) + strip
