"""A photograph's EXIF metadata, and the intrinsics and orientation that it implies."""

import math
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from ...common.arrays import Array, Size
from ...geometry.camera import MAX_FLAT_PORT_ANGLE, Camera

warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # About corrupt metadata.

Tag = ExifTags.Base
Ifd = ExifTags.IFD
# Tags of IFD0 that are copied to the result. The others describe the original's pixel storage.
COPIED_TAGS = (Tag.Make, Tag.Model, Tag.DateTime, Tag.Artist, Tag.Copyright, Tag.ImageDescription)
MAX_EXIF_BYTES = 65_000  # The limit of a JPEG's APP1 segment.
SRGB_COLOUR_SPACE = 1  # Values of the ColorSpace tag.
UNCALIBRATED_COLOUR_SPACE = 0xFFFF
FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}  # By FocalPlaneResolutionUnit.
SEA_WATER_REFRACTIVE_INDEX = 1.34
# FocalLengthIn35mmFilm includes digital zoom for these makes, and where its ratio to FocalLength exceeds any sensor's.
MAKES_INCLUDING_ZOOM = ("apple",)
MAX_CROP_FACTOR = 10.0
FIELD_OF_VIEW_RANGE = (5, 150)  # In degrees. A value outside it comes from incorrect EXIF.
# By EXIF orientation, the transform from stored to upright: (mirror first, 90-degree anticlockwise rotations).
ORIENTATION_TRANSFORMS = {
    2: (True, 0),
    3: (False, 2),
    4: (True, 2),
    5: (True, 1),
    6: (False, 3),
    7: (True, 3),
    8: (False, 1),
}


class ImageMetadata(NamedTuple):
    """A photograph's metadata, ready to be written with its upright pixels."""

    exif: bytes = b""
    xmp: bytes = b""
    alpha: Array | None = None  # H x W uint8. None if the image is opaque.
    orientation: int = 1  # The original's EXIF orientation.
    relative_focal_length: float = 0.0  # The focal length in air divided by the image diagonal. 0 if unknown.
    zoom_warning: str = ""  # How a digital zoom was applied to `relative_focal_length`.
    warnings: tuple[tuple[str, str], ...] = ()  # The subject and text of each assumption that decoding made.

    @property
    def scene_mask(self) -> Array | None:
        """H x W booleans, false where the image is transparent, by the same threshold as in a mask file."""
        return None if self.alpha is None else self.alpha > self.alpha.max() // 16


def suppress_exif_errors() -> suppress:
    """Return a context that ignores errors from corrupt metadata. Pillow's conversions can raise any exception."""
    return suppress(Exception)


def extract_metadata(exif: Image.Exif, size: Size, is_raw: bool = False) -> ImageMetadata:
    """Extract the metadata of an image whose upright (width, height) is `size`.

    With `is_raw`, digital zoom is ignored, because a RAW file covers the full sensor.
    """
    metadata = ImageMetadata(orientation=get_orientation(exif))
    with suppress_exif_errors():
        metadata = metadata._replace(exif=_encode_output_exif(exif, size))
        metadata = metadata._replace(relative_focal_length=_compute_relative_focal_length(exif.get_ifd(Ifd.Exif), size))
        return metadata if is_raw else _apply_digital_zoom(metadata, exif)
    return metadata


def get_orientation(exif: Image.Exif) -> int:
    with suppress_exif_errors():
        return int(exif.get(Tag.Orientation, 1))
    return 1


def declares_adobe_rgb(exif: Image.Exif) -> bool:
    """Return whether the DCF interoperability index declares Adobe RGB. Cameras then embed no ICC profile."""
    with suppress_exif_errors():
        is_uncalibrated = exif.get_ifd(Ifd.Exif).get(Tag.ColorSpace) == UNCALIBRATED_COLOUR_SPACE
        return is_uncalibrated and exif.get_ifd(Ifd.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
    return False


def _apply_digital_zoom(metadata: ImageMetadata, exif: Image.Exif) -> ImageMetadata:
    """Multiply `relative_focal_length` by DigitalZoomRatio, unless its source tags include the zoom."""
    exif_ifd = exif.get_ifd(Ifd.Exif)
    zoom = float(exif_ifd.get(Tag.DigitalZoomRatio, 1))
    if not zoom > 1:  # 0 means no zoom, and 0/0 is NaN.
        return metadata
    equivalent_mm = float(exif_ifd.get(Tag.FocalLengthIn35mmFilm, 0))
    is_included = (
        not equivalent_mm  # FocalPlaneXResolution counts the pixels of the zoomed image.
        or str(exif.get(Tag.Make, "")).lower().startswith(MAKES_INCLUDING_ZOOM)
        or equivalent_mm > MAX_CROP_FACTOR * (float(exif_ifd.get(Tag.FocalLength, 0)) or math.inf)
    )
    action = "is assumed to include it" if is_included else "is multiplied by it"
    return metadata._replace(
        relative_focal_length=metadata.relative_focal_length * (1 if is_included else zoom),
        zoom_warning=f"EXIF states a digital zoom of {zoom:.3g}, and its focal length {action}",
    )


def _encode_output_exif(exif: Image.Exif, size: Size) -> bytes:
    output_exif = Image.Exif()
    output_exif.update({tag: exif[tag] for tag in COPIED_TAGS if tag in exif})
    exif_ifd = dict(exif.get_ifd(Ifd.Exif))
    gps_ifd = dict(exif.get_ifd(Ifd.GPSInfo))
    if exif_ifd:
        size_tags = {Tag.ExifImageWidth: size[0], Tag.ExifImageHeight: size[1]}
        # A downscaled image retains its original size tags, to which FocalPlaneXResolution refers.
        is_downscaled = max(exif_ifd.get(Tag.ExifImageWidth, 0), exif_ifd.get(Tag.ExifImageHeight, 0)) > max(size)
        output_exif[Ifd.Exif] = exif_ifd | ({} if is_downscaled else size_tags)
        for tag in (Tag.CFAPattern, Tag.Gamma, Ifd.Interop):
            output_exif[Ifd.Exif].pop(tag, None)
    if gps_ifd:
        output_exif[Ifd.GPSInfo] = gps_ifd
    if not len(output_exif):
        return b""
    if len(output_exif.tobytes()) > MAX_EXIF_BYTES and exif_ifd:
        output_exif[Ifd.Exif].pop(Tag.MakerNote, None)
    return output_exif.tobytes() if len(output_exif.tobytes()) <= MAX_EXIF_BYTES else b""


def _compute_relative_focal_length(exif_ifd: dict[int, Any], size: Size) -> float:
    if equivalent_mm := exif_ifd.get(Tag.FocalLengthIn35mmFilm):
        return float(equivalent_mm) / FULL_FRAME_DIAGONAL_MM
    pixels_per_mm = float(exif_ifd.get(Tag.FocalPlaneXResolution, 0)) / MM_PER_RESOLUTION_UNIT.get(
        exif_ifd.get(Tag.FocalPlaneResolutionUnit, 2), math.inf
    )
    full_size = exif_ifd.get(Tag.ExifImageWidth) or size[0], exif_ifd.get(Tag.ExifImageHeight) or size[1]
    return float(exif_ifd.get(Tag.FocalLength, 0)) * pixels_per_mm / math.hypot(*full_size)


def make_camera_from_exif(metadata: ImageMetadata, size: Size, port: str) -> Camera | None:
    """Return the underwater intrinsics for an image of (width, height) `size`, behind a "flat" or "dome" `port`.

    Return None if `metadata` has no plausible focal length, or one too short for the flat port model.
    """
    if not metadata.relative_focal_length > 0:
        return None
    field_of_view_deg = math.degrees(
        2 * math.atan(max(size) / 2 / (metadata.relative_focal_length * math.hypot(*size)))
    )
    if not FIELD_OF_VIEW_RANGE[0] < field_of_view_deg < FIELD_OF_VIEW_RANGE[1]:
        return None
    air_camera = Camera.from_field_of_view(field_of_view_deg, size)
    if port == "dome":
        return air_camera
    return (
        air_camera.apply_flat_port(SEA_WATER_REFRACTIVE_INDEX)
        if air_camera.corner_angle <= MAX_FLAT_PORT_ANGLE
        else None
    )


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Return `pixels`, H x W or H x W x C as stored, rotated and mirrored upright for the EXIF `orientation`."""
    is_mirrored, rotation_count = ORIENTATION_TRANSFORMS.get(orientation, (False, 0))
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if is_mirrored else pixels, rotation_count))


def orient_camera(camera: Camera, orientation: int) -> Camera:
    """Convert `camera` from the stored image to the upright image of the EXIF `orientation`."""
    is_mirrored, rotation_count = ORIENTATION_TRANSFORMS.get(orientation, (False, 0))
    camera = camera.flip_horizontally() if is_mirrored else camera
    for _ in range(rotation_count):
        camera = camera.rotate_90()
    return camera


def orient_points(points: Array, orientation: int) -> Array:
    """Convert N x 3 `points`, in any unit, from the stored image's optical frame to the upright image's."""
    is_mirrored, rotation_count = ORIENTATION_TRANSFORMS.get(orientation, (False, 0))
    rotation = np.linalg.matrix_power(np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), rotation_count)
    return np.asarray(points * (-1 if is_mirrored else 1, 1, 1) @ rotation)
