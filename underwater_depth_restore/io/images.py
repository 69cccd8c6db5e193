"""Listing, reading and writing image and depth map files."""

import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError, require_extra
from ..common.files import write_atomic
from ..common.image_utils import check_image_size, decode_image_bytes
from .photos.reading import HEIC_SUFFIXES, RAW_SUFFIXES, read_photo

STANDARD_IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".mpo",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".ppm",
    ".pgm",
)
IMAGE_SUFFIXES = (*STANDARD_IMAGE_SUFFIXES, *HEIC_SUFFIXES, *RAW_SUFFIXES)
# Image formats that are reported as unsupported, not ignored.
UNSUPPORTED_SUFFIXES = (".avif", ".jxl", ".jp2", ".gif", ".gpr", ".raw")
VIDEO_SUFFIXES = (
    ".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mts", ".m2ts", ".ts", ".mxf", ".mpg", ".mpeg", ".vob", ".lrv",
    ".wmv", ".asf", ".flv", ".3gp", ".dv", ".ogv", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".y4m",
    ".insv", ".360", ".osv", ".lrf", ".mod", ".tod", ".m2t", ".m2v", ".mjpg", ".qt", ".3g2",
)  # fmt: skip
FOOTAGE_SUFFIXES = (*IMAGE_SUFFIXES, *UNSUPPORTED_SUFFIXES, *VIDEO_SUFFIXES)
DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".exr", ".npy", ".mat", ".hdf5")


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the non-hidden files in `directory` with one of `suffixes`, in any letter case, in natural order."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory")
    return sort_naturally(
        path for path in directory.iterdir() if path.suffix.lower() in suffixes and path.name[0] != "."
    )


def sort_naturally(paths: Iterable[Path]) -> list[Path]:
    """Sort `paths` by name, comparing integers by value: frame 2 precedes frame 10."""
    return sorted(
        paths, key=lambda path: (re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(24), path.name.lower()), path)
    )


def walk_directories(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield (directory, subdirectory names) from `root` down. Remove a name from the list to prune it.

    Hidden directories are skipped. Symbolic links are followed, except to an ancestor.
    """

    def raise_error(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}") from error

    for parent, children, _ in os.walk(root, onerror=raise_error, followlinks=True):
        directory = Path(parent)
        ancestors = {path.resolve() for path in (directory, *directory.parents)}
        children[:] = sorted(
            name for name in children if name[0] != "." and (directory / name).resolve() not in ancestors
        )
        yield directory, children


def read_image(path: Path, linear: bool = False) -> Array:
    """Return H x W x 3 RGB, uint8 or uint16. `read_photo` describes `linear` and the colour conversion."""
    return read_photo(path, linear)[0]


def write_image(path: Path, rgb: Array, encoder_options: Sequence[int] = ()) -> None:
    """Write `rgb`, H x W x 3 uint8 or uint16, in the format of the suffix of `path`."""
    write_atomic(path, cv2.imencode(path.suffix, cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), encoder_options)[1].data)


def read_depth(path: Path) -> Array:
    """Return H x W float32 depth in metres, NaN where unknown. Stored floats are metres, and integers millimetres."""
    stored = _read_channel(path)
    if stored.ndim != 2 or stored.dtype.kind not in "fiu" or stored.itemsize == 1:
        raise InputError(
            f"{path} has dtype {stored.dtype} and shape {stored.shape}; "
            "expected one channel of float metres or 16-bit millimetres"
        )
    depth_map = stored.astype(np.float32) / (1 if stored.dtype.kind == "f" else 1000)
    return np.where(depth_map > 0, depth_map, np.float32(np.nan))


def read_disparity(path: Path) -> Array:
    """Return H x W float64 inverse depth of any scale and shift, NaN where unknown. Values <= 0 are valid."""
    stored = _read_channel(path)
    if stored.ndim != 2 or stored.dtype.kind not in "fiu":
        raise InputError(f"{path} has dtype {stored.dtype} and shape {stored.shape}; expected one numeric channel")
    return stored.astype(float)


def _read_channel(path: Path) -> Array:
    """Return the stored array, reduced to H x W if its channels are duplicates."""
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    try:
        with require_extra("offline", "reading it"):
            stored = np.squeeze(_read_array(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (ValueError, OSError, RuntimeError, KeyError, EOFError) as error:
        raise InputError(f"{path} is not a readable depth map: {error}") from error
    if stored.ndim == 3 and np.array_equal(stored[..., 0], stored[..., 1], equal_nan=True):
        return np.asarray(stored[..., 0])
    return stored


def write_depth(path: Path, depth_map: Array) -> None:
    """Write `depth_map`, H x W in metres. A .npy stores floats, including +inf. A .png stores 16-bit millimetres."""
    if path.suffix == ".npy":
        buffer = io.BytesIO()
        np.save(buffer, depth_map)
        write_atomic(path, buffer.getbuffer())
    else:
        write_atomic(path, encode_depth(depth_map))


def to_millimetres(depth_map: Array) -> Array:
    """Convert `depth_map` from metres to uint16 millimetres, with 0 for unknown depth, open water and over 65 m."""
    return np.rint(np.where((depth_map > 0) & (depth_map <= 65), depth_map, 0) * 1000).astype(np.uint16)


def encode_depth(depth_map: Array) -> bytes:
    """Encode `depth_map`, H x W in metres, as a 16-bit PNG in millimetres."""
    return cv2.imencode(".png", to_millimetres(depth_map))[1].tobytes()


def _read_array(path: Path) -> Array:
    """Read `path` by its suffix. Each format's library is an optional dependency, so it is imported on use."""
    match path.suffix.lower():
        case ".npy":
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
            check_image_size(mapped.size, 1)
            return np.array(mapped)
        case ".tif" | ".tiff":
            import imagecodecs  # noqa: F401  # Without it, tifffile reports a compressed file as unreadable.
            import tifffile

            with tifffile.TiffFile(path) as tiff:
                check_image_size(*tiff.pages[0].shape[1::-1])
                return np.asarray(tiff.pages[0].asarray())
        case ".exr":
            import OpenEXR

            name: Any = os.fsencode(path)  # OpenEXR rejects a str path that is not valid UTF-8.
            low, high = OpenEXR.File(name, header_only=True).header()["dataWindow"]
            check_image_size(*(high - low + 1).tolist())
            channels = OpenEXR.File(name).channels()
            return np.asarray(channels["Z" if "Z" in channels else next(iter(channels))].pixels)
        case ".mat":
            from scipy.io import loadmat

            contents = loadmat(path)
            arrays = [value for value in contents.values() if np.ndim(value) == 2]
            return np.asarray(contents["dist_map_l"] if "dist_map_l" in contents else max(arrays, key=np.size))
        case ".hdf5":
            import h5py

            with h5py.File(path) as file:
                return np.asarray(file["dataset"])
    return decode_image_bytes(path.read_bytes(), as_stored=True)
