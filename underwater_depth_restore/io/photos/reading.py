"""Reading a photograph with its metadata. HEIC, RAW and floating-point TIFF need the offline extra."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms

from ...common.arrays import Array, get_image_size
from ...common.errors import InputError, require_extra
from ...common.image_utils import check_image_size, decode_image_bytes, to_uint8
from ..hdr import needs_srgb_conversion, to_srgb
from .colour_profiles import (
    ADOBE_RGB_PROFILE,
    LINEAR_SRGB_PROFILE,
    SRGB_PRIMARIES,
    build_profile,
    convert_colours,
    decode_srgb,
)
from .exif import (
    ImageMetadata,
    Tag,
    apply_orientation,
    declares_adobe_rgb,
    extract_metadata,
    get_orientation,
    suppress_exif_errors,
)
from .xmp import EXTENDED_XMP_PROPERTY, MAX_JPEG_XMP_BYTES, PNG_XMP_KEYWORD, remove_stale_properties

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".nrw", ".arw", ".orf", ".rw2", ".raf", ".pef", ".srw")
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SRGB_GAMMA_RANGE = (0.44, 0.47)  # A PNG gAMA chunk in this range stands for sRGB.
MAX_CLIPPED_FRACTION = 0.02  # The fraction of a floating-point image's samples that may exceed 1.


@dataclass
class DecodedImage:
    pixels: Array  # Upright H x W x 3, uint8 or uint16, in the file's colour space. H x W x 4 for a CMYK `profile`.
    exif: Image.Exif = field(default_factory=Image.Exif)
    profile: bytes | None = None  # ICC.
    xmp: bytes | None = None
    alpha: Array | None = None  # Upright H x W uint8.
    is_srgb: bool = False  # The decoder has converted `pixels` from the file's colour space.
    warnings: dict[str, str] = field(default_factory=dict)


def read_photo(path: Path, linear: bool = False) -> tuple[Array, ImageMetadata]:
    """Return the upright H x W x 3 RGB image at `path`, uint8 or uint16, and its metadata.

    `linear` means that the caller interprets the values as linear light, not sRGB. A file that declares a colour space
    other than sRGB is converted to the caller's encoding. Other files are returned as stored. A RAW file is always
    decoded to linear light.
    """
    suffix = path.suffix.lower()
    is_raw = suffix in RAW_SUFFIXES
    decode: Callable[[bytes], DecodedImage] = (
        _decode_heic if suffix in HEIC_SUFFIXES else _decode_raw if is_raw else _decode_standard_image
    )
    try:
        with require_extra("offline", f"reading this {suffix} file"):
            image = decode(path.read_bytes())
            rgb = _convert_to_working_space(image, linear)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    alpha = _select_alpha(image)
    xmp = _select_xmp(image)
    metadata = extract_metadata(image.exif, get_image_size(rgb), is_raw)
    return rgb, metadata._replace(alpha=alpha, xmp=xmp, warnings=tuple(image.warnings.items()))


def _convert_to_working_space(image: DecodedImage, linear: bool) -> Array:
    if image.is_srgb:
        return decode_srgb(image.pixels) if linear else image.pixels
    if not image.profile:
        return image.pixels
    try:
        return convert_colours(image.pixels, image.profile, linear)
    except ImageCms.PyCMSError as error:
        if image.pixels.shape[2] != 3:
            raise InputError("its CMYK profile is corrupt") from error
        image.warnings["ICC profile"] = "a damaged profile is ignored"
        return image.pixels


def _select_alpha(image: DecodedImage) -> Array | None:
    """Return `image.alpha`, or None if it is opaque or all zeros, which programs write as padding."""
    if image.alpha is None or image.alpha.min() == 255:
        return None
    if not image.alpha.any():
        image.warnings["alpha"] = "an alpha channel that is 0 everywhere is ignored"
        return None
    return np.ascontiguousarray(image.alpha)


def _select_xmp(image: DecodedImage) -> bytes:
    packet = image.xmp.encode() if isinstance(image.xmp, str) else image.xmp
    if not isinstance(packet, bytes):  # A corrupt TIFF tag can have any type.
        return b""
    if EXTENDED_XMP_PROPERTY in packet:
        image.warnings["extended XMP"] = "only a JPEG's main XMP packet is copied, not its extension"
    packet = remove_stale_properties(packet)
    if len(packet) > MAX_JPEG_XMP_BYTES:
        image.warnings["XMP"] = f"a packet of over {MAX_JPEG_XMP_BYTES} bytes is copied to png and tif, not to jpg"
    return packet


def _decode_standard_image(data: bytes) -> DecodedImage:
    if data.startswith(TIFF_SIGNATURES) and _has_float_samples(data):
        return _decode_float_tiff(data)
    decoded = DecodedImage(decode_image_bytes(data, ignore_orientation=True))  # OpenCV 4.5 does not rotate a PNG.
    image = Image.open(io.BytesIO(data))
    with suppress_exif_errors():
        # A PNG's metadata may follow its pixels, where Pillow finds it only by decoding them.
        markers = {"exif": b"eXIf", "xmp": PNG_XMP_KEYWORD} if image.format == "PNG" else {}
        if any(key not in image.info and marker in data for key, marker in markers.items()):
            image.load()
        if image.format == "TIFF":  # From a second handle, because decoding deletes the orientation tag.
            decoded.exif = Image.open(io.BytesIO(data)).getexif()
        else:  # Not getexif, which also reads an orientation from XMP, unlike image viewers.
            decoded.exif.load(image.info.get("exif", b""))
    orientation = 1 if image.format == "TIFF" else get_orientation(decoded.exif)  # Both libraries rotate a TIFF.
    decoded.pixels = apply_orientation(decoded.pixels, orientation)
    decoded.xmp = image.info.get("xmp")
    decoded.profile = _get_profile(image, decoded.exif)
    is_cmyk = image.mode == "CMYK" and bool(decoded.profile)
    if image.has_transparency_data or is_cmyk:
        try:
            channels = np.asarray(image if is_cmyk else image.convert("RGBA"))
        except (OSError, ValueError, SyntaxError) as error:
            raise InputError("the image is corrupt or truncated") from error
        channels = apply_orientation(channels, orientation)
        if is_cmyk:
            decoded.pixels = channels
        else:
            decoded.alpha = channels[..., 3]
            if decoded.pixels.dtype == np.uint8:  # OpenCV multiplies an 8-bit TIFF's colours by its alpha.
                decoded.pixels = np.ascontiguousarray(channels[..., :3])
    return decoded


def _get_profile(image: Image.Image, exif: Image.Exif) -> bytes | None:
    """Return the embedded ICC profile, or one for the colour space that EXIF or a PNG's gAMA chunk declares."""
    profile = image.info.get("icc_profile")
    if isinstance(profile, bytes) and profile:
        # An editor that changes an image's mode may leave the profile of the earlier mode.
        is_mismatched = (profile[16:20] == b"CMYK") != (image.mode == "CMYK") or (
            profile[16:20] == b"GRAY" and Image.getmodebase(image.mode) != "L"
        )
        return None if is_mismatched else profile
    if image.mode == "CMYK" or "srgb" in image.info:
        return None
    if declares_adobe_rgb(exif):
        return ADOBE_RGB_PROFILE
    gamma = image.info.get("gamma", 0)
    if gamma > 0.1 and not SRGB_GAMMA_RANGE[0] < gamma < SRGB_GAMMA_RANGE[1]:
        return build_profile("PNG gAMA", SRGB_PRIMARIES, (1 / gamma,))
    return None


def _read_tiff_tags(data: bytes) -> Image.Exif:
    """Read the first IFD of a TIFF, even if Pillow cannot decode its pixels."""
    exif = Image.Exif()
    with suppress_exif_errors():
        exif.load_from_fp(io.BytesIO(data))
    return exif


def _has_float_samples(data: bytes) -> bool:
    """Pillow opens one channel of floats as mode F, and does not identify several."""
    try:
        return Image.open(io.BytesIO(data)).mode == "F"
    except Image.DecompressionBombError:
        return False
    except (OSError, ValueError):
        import tifffile

        with suppress_exif_errors(), tifffile.TiffFile(io.BytesIO(data)) as tiff:
            return bool(tiff.pages.first.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP)
        return False


def _decode_float_tiff(data: bytes) -> DecodedImage:
    """Decode floats in [0, 1] to uint16: linear light if there is no ICC profile. Non-finite pixels get alpha 0."""
    import imagecodecs  # noqa: F401  # Without it, tifffile cannot decompress.
    import tifffile

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as tiff:
            page = tiff.pages.first
            check_image_size(page.imagewidth, page.imagelength)
            channel_count = page.samplesperpixel
            if channel_count not in (3, 4) or page.imagedepth != 1:
                raise InputError(f"the floating-point TIFF has {channel_count} channels; expected 3, or 4 with alpha")
            samples = np.moveaxis(page.asarray(), page.axes.index("S"), -1).astype(np.float32)
            is_premultiplied = tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples
            profile = page.tags.valueof(Tag.InterColorProfile)
            xmp = page.tags.valueof(Tag.XMLPacket)
            orientation = int(page.tags.valueof(Tag.Orientation, 1))
    except InputError:
        raise
    except (ValueError, RuntimeError, KeyError, IndexError) as error:
        raise InputError(f"not a readable floating-point TIFF: {error}") from error
    samples = apply_orientation(samples, orientation)
    is_finite = np.isfinite(samples).all(axis=2)
    samples[~is_finite] = 0
    colours = samples[..., :3]
    alpha = samples[..., 3].clip(0, 1) if channel_count == 4 else is_finite.astype(np.float32)
    if is_premultiplied:
        colours /= np.where(alpha > 0, alpha, 1)[..., None]
    if np.mean(colours > 1) > MAX_CLIPPED_FRACTION:
        raise InputError(
            f"the maximum sample is {colours.max():g}, and {np.mean(colours > 1):.0%} of the samples exceed 1; "
            "scale them to the range 0 to 1, or save 16-bit integers"
        )
    pixels = np.rint(65535 * colours.clip(0, 1)).astype(np.uint16)
    decoded = DecodedImage(pixels, _read_tiff_tags(data), profile, xmp, np.rint(255 * alpha).astype(np.uint8))
    if not isinstance(profile, bytes):
        decoded.profile = LINEAR_SRGB_PROFILE
        decoded.warnings["floating-point TIFF"] = "floats with no ICC profile are taken as linear light"
    return decoded


def _decode_heic(data: bytes) -> DecodedImage:
    import pillow_heif

    try:
        image = pillow_heif.open_heif(io.BytesIO(data), convert_hdr_to_8bit=False)
        check_image_size(*image.size)
        channels = np.atleast_3d(np.asarray(image))
    except (ValueError, RuntimeError, SyntaxError, EOFError) as error:
        raise InputError(f"not a readable HEIC image: {error}") from error
    rgb = np.ascontiguousarray(channels[..., :3] if channels.shape[2] > 2 else channels[..., [0, 0, 0]])
    decoded = DecodedImage(rgb, profile=image.info.get("icc_profile"), xmp=image.info.get("xmp"))
    if channels.shape[2] in (2, 4):
        decoded.alpha = to_uint8(np.ascontiguousarray(channels[..., -1]))
    nclx_profile = image.info.get("nclx_profile") or {}
    colour_codes = nclx_profile.get("transfer_characteristics", 0), nclx_profile.get("color_primaries", 0)
    if needs_srgb_conversion(*colour_codes):
        decoded.pixels = to_srgb(rgb if rgb.dtype == np.uint16 else rgb * np.uint16(257), *colour_codes)
        decoded.is_srgb = True
    with suppress_exif_errors():
        decoded.exif.load(image.info.get("exif") or b"")
    return decoded


def _decode_raw(data: bytes) -> DecodedImage:
    """Decode with a constant white balance and scale, not the camera's, so that files are comparable."""
    import rawpy

    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            check_image_size(raw.sizes.width, raw.sizes.height)
            rgb = raw.postprocess(gamma=(1, 1), no_auto_bright=True, adjust_maximum_thr=0, output_bps=16)
            decoded = DecodedImage(rgb if rgb.shape[2] == 3 else np.repeat(rgb, 3, axis=2))
            with suppress_exif_errors():
                if data.startswith(TIFF_SIGNATURES):
                    decoded.exif = _read_tiff_tags(data)
                    decoded.xmp = decoded.exif.get(Tag.XMLPacket)
                else:  # Files that are not TIFFs repeat their metadata in their preview.
                    preview = Image.open(io.BytesIO(bytes(raw.extract_thumb().data)))
                    decoded.exif = preview.getexif()
                    decoded.xmp = preview.info.get("xmp")
    except rawpy.LibRawError as error:
        raise InputError("not a RAW file that LibRaw can read") from error
    return decoded
