"""Distinguishing output file names from directory names by their suffix."""

from pathlib import Path

from .errors import InputError

# A list and not a pattern, because directories have names such as dive.2024, out.v2 and site.north.
FILE_SUFFIXES = (
    ".ply", ".pcd", ".las", ".laz", ".e57", ".xyz", ".pts", ".obj", ".stl", ".off", ".glb", ".gltf", ".fbx", ".dae",
    ".usd", ".usdz", ".vtk", ".rrd", ".dxf", ".kml", ".kmz", ".shp", ".gpkg", ".geojson", ".geotiff", ".asc",
    ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".avif", ".heic", ".heif",
    ".jxl", ".jp2", ".exr", ".pfm", ".hdr", ".dng", ".ppm", ".pgm", ".pnm", ".tga", ".psd", ".svg", ".dpx", ".apng",
    ".mp4", ".mov", ".mkv", ".avi", ".webm", ".m4v", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".mxf", ".wmv", ".flv",
    ".ogv", ".3gp", ".h264", ".h265", ".hevc", ".mjpeg", ".y4m", ".m3u8", ".insv", ".mcap", ".db3", ".bag",
    ".npy", ".npz", ".mat", ".h5", ".hdf5", ".nc", ".pkl", ".pt", ".bin", ".parquet", ".sqlite", ".db",
    ".onnx", ".safetensors", ".pth", ".ckpt",
    ".csv", ".tsv", ".txt", ".json", ".jsonl", ".yaml", ".yml", ".xml", ".xls", ".xlsx", ".html", ".htm", ".md", ".pdf",
    ".zip", ".tar", ".gz", ".tgz", ".xz", ".zst", ".7z",
)  # fmt: skip


def check_directory_name(path: Path, expected: str) -> None:
    """Raise InputError if `path` is a new directory with a file suffix. `expected` lists the supported outputs."""
    suffix = path.suffix.lower()
    if suffix in FILE_SUFFIXES and not path.is_dir():
        raise InputError(f"cannot write {path}: the {suffix} format is not supported; expected {expected}")
