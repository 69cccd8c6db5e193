"""Saving and loading a `Reconstruction` as JSON, which refers to the keyframes' files by relative path."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..common.errors import InputError
from ..common.files import write_atomic
from ..geometry.camera import Camera
from ..geometry.transforms import to_quaternion
from ..io.result_directory import RECONSTRUCTION_FILE_NAME
from .types import Keyframe, Omission, PosedFrame, Reconstruction

MESH_NAME = "mesh.ply"  # Beside it. Measurements are made on this mesh.
TRAJECTORY_FILE_NAME = "trajectory.txt"
FORMAT_VERSION = 1


def save_reconstruction(reconstruction: Reconstruction, directory: Path) -> None:
    """Write RECONSTRUCTION_FILE_NAME in `directory`. The keyframes' files are not copied."""

    def encode_value(value: Any) -> Any:
        return Path(os.path.relpath(value, directory)).as_posix() if isinstance(value, Path) else value.tolist()

    document = {"uwdr_map_format": FORMAT_VERSION, **asdict(reconstruction)}
    write_atomic(directory / RECONSTRUCTION_FILE_NAME, json.dumps(document, default=encode_value).encode())


def save_trajectory(reconstruction: Reconstruction, scale_description: str, directory: Path) -> None:
    """Write TRAJECTORY_FILE_NAME in `directory`: TUM's format, with every posed frame's world-from-camera pose."""
    lines = [f"# {scale_description}", "# timestamp tx ty tz qx qy qz qw"]
    for frame in reconstruction.frames:
        pose = frame.world_from_camera
        lines.append(" ".join(f"{value:.6f}" for value in (frame.stamp, *pose[:3, 3], *to_quaternion(pose[:3, :3]))))
    write_atomic(directory / TRAJECTORY_FILE_NAME, "\n".join([*lines, ""]).encode())


def load_reconstruction(directory: str | Path) -> Reconstruction:
    """Open the part that `uwdr map` wrote in `directory`. Raise InputError if it is missing or damaged."""
    path = Path(directory, RECONSTRUCTION_FILE_NAME)
    if not path.is_file():
        raise InputError(f"{directory} is not a result of uwdr map: it has no {RECONSTRUCTION_FILE_NAME}")
    try:
        document = dict(json.loads(path.read_bytes()))
        version = document.pop("uwdr_map_format")
        if version == FORMAT_VERSION:
            return _decode_reconstruction(document, path.parent)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {type(error).__name__}: {error}") from error
    raise InputError(f"{path} has format {version}, but this release reads format {FORMAT_VERSION}")


def _decode_reconstruction(document: dict[str, Any], directory: Path) -> Reconstruction:
    decoded: dict[str, Any] = {
        "keyframes": tuple(Keyframe(**_decode_keyframe(fields, directory)) for fields in document["keyframes"]),
        "frames": tuple(PosedFrame(**_decode_pose(fields)) for fields in document["frames"]),
        "camera": Camera(**document["camera"]),
        "up": None if document["up"] is None else np.array(document["up"], float).reshape(3),
        "omissions": tuple(Omission(row["reason"], tuple(row["frame_names"])) for row in document["omissions"]),
        "other_cameras": {name: Camera(**fields) for name, fields in document["other_cameras"].items()},
        "notes": tuple(document["notes"]),
        "other_part_names": tuple(document["other_part_names"]),
    }
    return Reconstruction(**document | decoded)


def _decode_keyframe(fields: dict[str, Any], directory: Path) -> dict[str, Any]:
    paths = {name: Path(os.path.normpath(directory / fields[name])) for name in ("image_path", "depth_path")}
    return _decode_pose(fields) | paths | {"camera": Camera(**fields["camera"])}


def _decode_pose(fields: dict[str, Any]) -> dict[str, Any]:
    return fields | {"world_from_camera": np.array(fields["world_from_camera"], float).reshape(4, 4)}
