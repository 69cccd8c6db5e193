"""From a recording to parts with posed frames and keyframes, in an arbitrary unit and before dense depth."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pycolmap

from ..common.arrays import Array
from ..common.errors import InputError
from ..geometry.camera import Camera
from ..io.progress import Progress
from .adjustment import MIN_KEYFRAME_COUNT, SparsePart, adjust_keyframes
from .keyframes import write_keyframes
from .localisation import localise_frames
from .matching import write_database
from .selection import Scan
from .sensor_log import GRAVITY, SensorLog
from .types import Omission, PosedFrame, Reconstruction

MAX_GRAVITY_SCATTER = 0.2  # The median distance of the measured unit vectors from their median, in the world frame.


def reconstruct_parts(scan: Scan, directory: Path, thread_count: int, progress: Progress) -> list[Reconstruction]:
    """Return the parts by decreasing frame count, and write their keyframes below `directory`.

    Raise InputError if there is none.
    """
    pycolmap.logging.minloglevel = pycolmap.logging.FATAL.value
    sparse_parts = []
    if len(scan.keyframe_tracks) >= MIN_KEYFRAME_COUNT:
        database_path = scan.directory / "database.db"
        write_database(scan, database_path, progress)
        sparse_parts = adjust_keyframes(scan, database_path, thread_count, progress)
    if not sparse_parts:
        raise InputError(
            f"no map can be made (frames: {len(scan.frames)}, keyframes: {len(scan.keyframe_tracks)}): "
            f"it needs {MIN_KEYFRAME_COUNT} or more overlapping views of a textured surface, taken from different "
            "positions. For one image or a camera that does not travel, use uwdr run"
        )
    poses = localise_frames(scan, sparse_parts, progress)
    omissions = _list_omissions(scan, {index for part_poses in poses for index in part_poses})
    ranked = sorted(zip(sparse_parts, poses, strict=True), key=lambda pair: -len(pair[1]))
    return [
        replace(_build_part(f"part_{number}", scan, *pair, directory, progress), omissions=omissions)
        for number, pair in enumerate(ranked, 1)
    ]


def _build_part(
    name: str, scan: Scan, part: SparsePart, poses: dict[int, Array], directory: Path, progress: Progress
) -> Reconstruction:
    frames = tuple(
        PosedFrame(scan.frames[index].name, index, scan.frames[index].stamp, poses[index]) for index in poses
    )
    refined_cameras = {scan.frames[index].camera: view.camera for index, view in part.views.items()}
    cameras = {
        scan.frames[index].name: refined_cameras.get(scan.frames[index].camera, scan.frames[index].camera)
        for index in poses
    }
    ((camera, _),) = Counter(cameras.values()).most_common(1)
    is_calibrated = any(frame.is_calibrated and frame.camera == camera for frame in scan.frames)
    up, notes = _estimate_up(scan.sensors, poses)
    return Reconstruction(
        name,
        write_keyframes(scan, part, directory, progress),
        frames,
        camera,
        up,
        notes=(*([] if is_calibrated else [_describe_intrinsics(camera)]), *notes),
        is_calibrated=is_calibrated,
        other_cameras={frame_name: other for frame_name, other in cameras.items() if other != camera},
    )


def _estimate_up(log: SensorLog, poses: dict[int, Array]) -> tuple[Array | None, list[str]]:
    """Return the world frame's unit vector against gravity by the first source that is consistent, and notes."""
    notes: list[str] = []
    for source, rows in sorted(log.get_tables(GRAVITY).items()):
        ups = np.array([-poses[index][:3, :3] @ down for index, *down in rows.tolist() if index in poses])
        if len(ups):
            up = np.median(ups, axis=0)
            if np.median(np.linalg.norm(ups - up, axis=1)) < MAX_GRAVITY_SCATTER:
                return up / np.linalg.norm(up), notes
            notes.append(
                f"{source} does not level the map, because its vertical turns with the camera: check its mount."
            )
    return None, notes


def _describe_intrinsics(camera: Camera) -> str:
    return (
        f"There is no calibration. The focal length is estimated as {camera.fx:.0f} px, "
        "and its error distorts the map: give a calibration with --camera."
    )


def _list_omissions(scan: Scan, posed_indices: set[int]) -> tuple[Omission, ...]:
    names_by_reason = defaultdict(list)
    for index, frame in enumerate(scan.frames):
        if index not in posed_indices:
            names_by_reason[frame.invalid_exposure or "too few features match the map"].append(frame.name)
    return tuple(Omission(reason, tuple(names)) for reason, names in names_by_reason.items())
