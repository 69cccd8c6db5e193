"""Directory output: a restored image, a depth map and a sigma map per frame."""

import csv
import math
from functools import partial
from pathlib import Path

from ...common.errors import InputError
from ...common.files import find_existing_results, make_foreign_file_error, write_all_atomic
from ...common.threads import run_concurrently
from ...geometry.transforms import to_quaternion
from ...obstacles.cloud import make_point_cloud
from ...pipeline import Result
from ..journal import Entry, Journal, format_frame_cell
from ..photos.exif import ImageMetadata
from ..photos.writing import encode_photo, get_photo_format
from ..ply import COLOUR_PROPERTIES, POSITION_PROPERTIES, encode_ply
from ..recording import Frame, Recording
from ..result_directory import (
    BASE_COLUMNS,
    COLUMNS,
    FRAME_TABLE_NAME,
    JOURNAL_NAME,
    POSE_COLUMNS,
    RANGE_COLUMNS,
    RESULT_SUBDIRECTORIES,
    STANDOFF_COLUMNS,
    DepthGeometry,
    get_frame_name,
    is_frame_table,
    is_journal,
    list_result_files,
)
from .base import Writer, WriterSettings, compose_image
from .depth_maps import encode_depth_maps


class DirectoryWriter(Writer):
    """Several instances may write to one directory. The caller adds their per-frame `entries` to its journal."""

    def __init__(self, path: Path, settings: WriterSettings, recording: Recording, subdirectory: str = "") -> None:
        super().__init__(path, settings, recording)
        self._prefix = subdirectory and f"{subdirectory}/"
        self.entries: list[Entry] = []

    @classmethod
    def is_name_reserved(cls, name: str) -> bool:
        return name in (FRAME_TABLE_NAME, JOURNAL_NAME, *RESULT_SUBDIRECTORIES)

    @classmethod
    def list_existing_files(cls, path: Path) -> list[Path]:
        """Return the frame table, the journal and the files that they list. A user's other files are not listed."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; expected an output directory")
        tables = find_existing_results([path / FRAME_TABLE_NAME], is_frame_table)
        journals = find_existing_results([path / JOURNAL_NAME], is_journal)
        existing_files = tables + journals
        listed_files = Journal(path).files
        listed_frames = set()
        if tables and not listed_files:  # Release 0.1.0 wrote no journal.
            with tables[0].open(encoding="utf-8", errors="replace", newline="") as file:
                listed_frames = {row[0] for row in csv.reader(file) if row}
        for subdirectory in (path / name for name in RESULT_SUBDIRECTORIES):
            if (
                subdirectory.exists()
                and not (existing_files and subdirectory.is_dir())
                and (subdirectory.is_file() or any(subdirectory.iterdir()))
            ):
                raise make_foreign_file_error(subdirectory)
        for relative_path in list_result_files(path):
            if relative_path in listed_files or format_frame_cell(get_frame_name(relative_path)) in listed_frames:
                existing_files.append(path / relative_path)
            elif tables:  # A killed run has no table, and its last files are not listed.
                raise make_foreign_file_error(path / relative_path)
        return existing_files

    def write_frame(self, frame: Frame, result: Result) -> None:
        """Write all of the frame's files, or none."""
        name = self._prefix + frame.name
        image_format = self.settings.image_format
        # Photogrammetry projects identify a photograph by its full file name, so preserve a suffix such as .JPG.
        suffix = (
            frame.suffix
            if image_format != "png" and get_photo_format(frame.suffix) == image_format
            else f".{image_format}"
        )

        def encode_auxiliary_files() -> dict[str, bytes | memoryview]:
            geometry = DepthGeometry(result.camera, result.is_calibrated, float(result.scale_error))
            depth_png, sigma_png = encode_depth_maps(result.depth, result.sigma, result.scale_source, geometry)
            files: dict[str, bytes | memoryview] = {f"depth/{name}.png": depth_png, f"sigma/{name}.png": sigma_png}
            if self.settings.side_by_side:
                tiled_image = compose_image(frame, result, self.settings)
                files[f"side_by_side/{name}.{image_format}"] = encode_photo(tiled_image, ImageMetadata(), image_format)
            if self.settings.overlay:
                files[f"overlay/{name}.{image_format}"] = encode_photo(result.overlay, ImageMetadata(), image_format)
            if self.settings.clouds:
                points, colours = make_point_cloud(
                    result.restored, result.depth, result.sigma, result.camera, self.settings
                )
                files[f"clouds/{name}.ply"] = encode_ply({POSITION_PROPERTIES: points, COLOUR_PROPERTIES: colours})
            return files

        files, restored_data = run_concurrently(
            [encode_auxiliary_files, partial(encode_photo, result.restored, frame.metadata, image_format)]
        )
        files[f"restored/{name}{suffix}"] = restored_data
        write_all_atomic({self.path / file: data for file, data in files.items()})
        stamp = "" if frame.stamp is None else "{sec}.{nanosec:09d}".format(**frame.header["stamp"])
        row = name, stamp, result.scale_source, result.sensor_prior_count, *_format_measurement_cells(result)
        self.entries.append(Entry(name, [row], {file: len(data) for file, data in files.items()}))


def _format_measurement_cells(result: Result) -> list[str]:
    """Return the frame table's cells after BASE_COLUMNS. Those of a measurement that `result` lacks are empty."""
    values: dict[str, float] = {}
    if pose := result.camera_pose:
        transform = pose.world_from_camera
        pose_values = *transform[:3, 3], *to_quaternion(transform[:3, :3]), pose.position_sigma
        values.update(zip(POSE_COLUMNS, pose_values, strict=True))
    if centre_range := result.centre_range:
        values.update(zip(RANGE_COLUMNS, centre_range, strict=True))
    if standoff := result.standoff:
        angles_deg = map(math.degrees, (standoff.yaw, standoff.pitch, standoff.angle_sigma))
        values.update(zip(STANDOFF_COLUMNS, (standoff.distance, standoff.distance_sigma, *angles_deg), strict=True))
    return [f"{values[column]:.6f}" if column in values else "" for column in COLUMNS[len(BASE_COLUMNS) :]]
