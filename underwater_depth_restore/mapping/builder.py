"""The stages of `uwdr map`, in order."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..batch.directory_run import describe_settings, make_paths_absolute
from ..batch.discovery import InputSet
from ..batch.jobs import Job, ProcessingOptions
from ..batch.processing import RunResult, iterate_frames
from ..batch.workers import WorkerSettings
from ..common.digests import hash_files, hash_values
from ..common.errors import InputError
from ..common.options import ValidatedConfig, get_options, option
from ..io.progress import Progress
from ..io.readers.colmap import list_model_files
from ..io.result_directory import is_map
from ..settings import DepthSettings, Settings
from .dense_depth import estimate_missing_depth
from .levelling import level_reconstruction
from .output_directory import CACHE_DIRECTORY_NAME, FIRST_PART_NAME, MapDirectory
from .products import ProductSettings, write_products
from .report import describe_scale
from .scale_sources import KnownLength
from .scaling import scale_reconstruction
from .selection import scan_frames
from .sensor_log import SensorLog
from .sparse import reconstruct_parts
from .storage import load_reconstruction, save_reconstruction, save_trajectory
from .types import Omission, Reconstruction

SPACING_RANGE = (0.025, 0.1)
MIN_SPACING_DURATION_S = 15.0  # The default spacing grows as the root of a longer recording's duration.
SENSOR_LOG_NAME = "sensors.npz"


@dataclass(frozen=True)
class MapSettings(ValidatedConfig):
    keyframe_spacing: float = option(
        0.0,
        "How far the view moves between a video's keyframes, as a fraction of the image's longer side. "
        "If unset, from {:g} for a short clip to {:g} for a long dive.".format(*SPACING_RANGE),
        0,
        0.3,
    )
    overwrite: bool = option(False, "Replace an existing map, once the new one is complete.")
    resume: bool = option(
        False, "Continue an interrupted map, or rewrite a complete one with another known length, voxel size or colour."
    )


@dataclass(frozen=True)
class MapOptions:
    processing: ProcessingOptions
    settings: MapSettings
    products: ProductSettings
    workers: WorkerSettings
    known_lengths: Sequence[KnownLength] = ()


def build_map(
    input_set: InputSet, options: MapOptions, directory: MapDirectory, progress: Progress
) -> tuple[list[Reconstruction], dict[str, str]]:
    """Write the map of `input_set`, which is one clip or photographs. Return its parts, and notes by subject."""
    processing = make_paths_absolute(options.processing)
    job = Job(processing, None if input_set.photos else input_set.clips[0], input_set.photos)
    dependencies = _describe_dependencies(job, options.settings, progress)
    manifest = directory.open_run(dependencies)
    cache_path = directory.working_path / CACHE_DIRECTORY_NAME
    if manifest is None:
        try:
            manifest = _reconstruct_input(job, input_set.errors, options, directory.working_path, progress)
            directory.write_manifest(manifest | {"dependencies": dependencies})
        except BaseException:
            directory.discard_run()
            raise
    parts = [load_reconstruction(cache_path / name) for name in manifest["part_names"]]
    _check_known_lengths(
        options.known_lengths, [frame.name for part in parts for frame in part.frames], "a posed frame"
    )
    settings = processing.settings
    if options.workers.cluster or options.workers.process_count > 1:
        settings = replace(settings, threads=1)
    estimate_missing_depth(parts, settings, options.workers, progress)
    log = SensorLog.load(cache_path / SENSOR_LOG_NAME)
    parts = [
        scale_reconstruction(part, log, options.known_lengths)
        for part in progress.iterate_stage("scaling", parts, "part")
    ]
    parts = _write_parts(parts, options, directory, progress)
    directory.commit()
    return parts, manifest["notes"]


def _describe_dependencies(job: Job, settings: MapSettings, progress: Progress) -> dict[str, Any]:
    """Return what the keyframes' poses and depth depend on, by name."""
    colmap_files = list_model_files(Path(job.options.source.colmap)) if job.options.source.colmap else []
    input_digest = hash_values(job.compute_digests(progress), hash_files(colmap_files))
    progress.raise_if_stopping()
    colour_names = {one.name for one in get_options(Settings)} - {one.name for one in get_options(DepthSettings)}
    values = describe_settings(job.options, asdict(settings))
    return {"input or release": input_digest} | {name: values[name] for name in values if name not in colour_names}


def _reconstruct_input(
    job: Job, input_errors: list[str], options: MapOptions, directory: Path, progress: Progress
) -> dict[str, Any]:
    """Write the keyframes, and cache the unscaled parts and the sensors' log. Return the manifest's entries."""
    cache_path = directory / CACHE_DIRECTORY_NAME
    run_result = RunResult()
    recording, pipeline = job.open_recording(progress)
    with closing(recording), TemporaryDirectory(dir=cache_path) as scan_directory:
        pipeline.load_model()  # An invalid model is reported now, not after the adjustment.
        relative_duration = recording.frame_count / recording.rate / MIN_SPACING_DURATION_S
        spacing = options.settings.keyframe_spacing or np.clip(
            SPACING_RANGE[0] * relative_duration**0.5, *SPACING_RANGE
        )
        progress.start_stage("tracking", recording.frame_count, "frame")
        frames = iterate_frames(recording, run_result, progress)
        scan = scan_frames(frames, pipeline.settings, spacing, Path(scan_directory))
        progress.raise_if_stopping()
        if run_result.error and not scan.frames:
            raise InputError(run_result.error)
        _check_known_lengths(options.known_lengths, [frame.name for frame in scan.frames], "a frame of the input")
        parts = reconstruct_parts(scan, directory, job.options.settings.threads, progress)
    omissions = [Omission("unreadable", tuple(errors))] if (errors := input_errors + run_result.skipped) else []
    notes = [f"The input ends early: {run_result.error}."] if run_result.error and not run_result.skipped else []
    source = Path(job.clip.source) if job.clip else next(iter(job.photos.values())).image_path.parent
    for part in parts:
        part = replace(
            part, omissions=(*part.omissions, *omissions), notes=(*part.notes, *notes), input_name=source.name
        )
        save_reconstruction(part, cache_path / part.name)
    scan.sensors.save(cache_path / SENSOR_LOG_NAME)
    return {"part_names": [part.name for part in parts], "notes": run_result.notes}


def _check_known_lengths(known_lengths: Sequence[KnownLength], frame_names: list[str], description: str) -> None:
    for known in known_lengths:
        if not any(map(known.matches_frame, frame_names)):
            raise InputError(
                f"--known-length: {known.frame_name} is not {description}; expected a name such as {frame_names[0]}"
            )


def _write_parts(
    parts: list[Reconstruction], options: MapOptions, directory: MapDirectory, progress: Progress
) -> list[Reconstruction]:
    """Return the parts that were written. The first is written last, so that it names any other that failed."""
    written: list[Reconstruction] = []
    failures: list[Omission] = []
    part_names = [part.name for part in parts]
    for part in reversed(parts):
        progress.start_stage(f"writing {part.name}", 0, "step")
        path = directory.get_part_path(part.name)
        other_names = tuple(name for name in part_names if name != part.name)
        try:
            part = level_reconstruction(
                replace(part, other_part_names=other_names, omissions=(*part.omissions, *failures))
            )
            write_products(part, path, options.products, options.processing.settings, progress)
        except InputError as error:
            if part.name == FIRST_PART_NAME or is_map(path):
                raise
            failures.append(Omission(str(error), tuple(frame.name for frame in part.frames)))
            part_names.remove(part.name)
            continue
        save_trajectory(part, describe_scale(part), path)
        save_reconstruction(part, path)
        written.insert(0, part)
    return written
