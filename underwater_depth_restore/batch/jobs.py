"""Partitioning of the inputs into independent, deterministic jobs, and execution of one job."""

import glob
import shutil
import threading
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ..common.errors import InputError, require_extra
from ..io.journal import Entry
from ..io.progress import Progress
from ..io.readers.datasets import Sample, get_frame_key
from ..io.readers.images import ImageRecording
from ..io.readers.sources import open_recording
from ..io.readers.telemetry.loading import TelemetryLoader
from ..io.recording import Recording, SourceSettings
from ..io.result_directory import JOURNAL_NAME, PARTIAL_MARKER
from ..io.streams import format_source
from ..io.writers.destination import Destination
from ..io.writers.directory import DirectoryWriter
from ..io.writers.formats import OutputSettings
from ..pipeline import Pipeline
from ..sensors.table import SensorSettings
from ..settings import Settings
from .digests import Digests, hash_clip, hash_photos
from .discovery import Clip, InputSet
from .processing import RunResult, process_recording, process_to_file

PHOTOS_PER_JOB = 16
_thread_cache = threading.local()


@dataclass(frozen=True)
class ProcessingOptions:
    """The settings for reading and processing the inputs."""

    source: SourceSettings
    sensors: SensorSettings
    settings: Settings


@dataclass(frozen=True)
class Job:
    """One clip, or a batch of photographs from one directory."""

    options: ProcessingOptions
    clip: Clip | None = None
    photos: dict[str, Sample] = field(default_factory=dict)
    run_digest: str = ""  # Hash of the dependencies common to all results of the run.

    @property
    def names(self) -> list[str]:
        return [self.clip.name] if self.clip else list(self.photos)

    @property
    def is_atomic(self) -> bool:
        """Whether its frames depend on each other, so that it cannot be partly resumed."""
        return bool(self.clip) or _has_dependent_photos(self.options)

    def compute_digests(self, progress: Progress) -> dict[str, Digests]:
        """Return digests by result name. They are invalid if `progress` is stopping."""
        source = self.options.source
        if self.clip:
            return {self.clip.name: hash_clip(self.clip, source, self.run_digest, lambda: progress.is_stopping)}
        return hash_photos(self.photos, source, self.run_digest, self.is_atomic, lambda: progress.is_stopping)

    def open_recording(self, progress: Progress | None = None) -> tuple[Recording, Pipeline]:
        """Return the job's recording and a pipeline that has been reset. May raise KeyboardInterrupt for `progress`."""
        source = self.options.source
        sensors = self.options.sensors
        settings = self.options.settings
        if self.clip:
            recording = open_recording(
                self.clip.source,
                source,
                sensors,
                settings.field_of_view,
                False,
                self.clip.extra_segments,
                settings.mask,
                progress,
            )
        else:
            recording = TelemetryLoader(
                source, sensors, settings.field_of_view, settings.mask, progress
            ).open_recording(
                lambda: ImageRecording(self.photos, source, sensors.rectified, settings.field_of_view, False)
            )
        recording.linear |= settings.linear_input
        return recording, get_cached_pipeline(replace(settings, linear_input=recording.linear))


@dataclass
class JobReport:
    run_result: RunResult
    entries: list[Entry] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    clip_name: str = ""


def _has_dependent_photos(options: ProcessingOptions) -> bool:
    """Return whether a directory's photographs form a sequence, or use the first one's locked exposure."""
    return bool(options.source.rate) or (options.settings.lock_exposure and not options.settings.water_file)


def plan_jobs(input_set: InputSet, options: ProcessingOptions, run_digest: str = "") -> list[Job]:
    """Partition `input_set` into jobs. Clips come first, because they take longest."""
    source = options.source
    frame_scenes = {(get_frame_key(sample.image_path), sample.scene) for sample in input_set.photos.values()}
    has_unique_names = len(input_set.clips) + bool(frame_scenes) == 1 and len(dict(frame_scenes)) == len(frame_scenes)
    for option_value in filter(None, (source.priors, source.depth, source.right)):
        if Path(option_value).is_file() and len(input_set.photos) + len(input_set.clips) > 1:
            raise InputError(
                f"{option_value} is one file, but there are several frames; expected a directory with a file per frame"
            )
    jobs = [
        Job(_resolve_frame_directories(options, clip.name, has_unique_names), clip, run_digest=run_digest)
        for clip in input_set.clips
    ]
    for (scene, _), group in groupby(input_set.photos.items(), lambda item: (item[1].scene, item[1].linear)):
        photos = list(group)
        scene_options = _resolve_frame_directories(options, scene, has_unique_names)
        job_size = len(photos) if _has_dependent_photos(options) else PHOTOS_PER_JOB
        for start in range(0, len(photos), job_size):
            jobs.append(Job(scene_options, photos=dict(photos[start : start + job_size]), run_digest=run_digest))
    if source.telemetry_offset and sum(job.is_atomic for job in jobs) > 1:
        raise InputError("--telemetry-offset is for one recording, but the input has several; run each separately")
    return jobs


def _resolve_frame_directories(
    options: ProcessingOptions, relative_path: str, has_unique_names: bool
) -> ProcessingOptions:
    """Return `options` with the priors, depth and right directories for `relative_path` in the input tree.

    Those directories must mirror the input tree, unless `has_unique_names`.
    """
    directories = {
        name: Path(option_value)
        for name in ("priors", "depth", "right")
        if (option_value := getattr(options.source, name))
    }
    for name, directory in directories.items():
        if not (directory / relative_path).is_dir() and not has_unique_names:
            raise InputError(
                f"frame names are not unique, so --{name} must mirror the input: {directory / relative_path} is missing"
            )
    overrides: dict[str, Any] = {
        name: str(directory / relative_path)
        for name, directory in directories.items()
        if (directory / relative_path).is_dir()
    }
    return replace(options, source=replace(options.source, **overrides)) if overrides else options


def get_cached_pipeline(settings: Settings) -> Pipeline:
    """Return a reset pipeline. Each thread caches its last one, so that the model is loaded once."""
    if getattr(_thread_cache, "settings", None) != settings:
        _thread_cache.pipeline = Pipeline(**asdict(settings))
        _thread_cache.settings = settings
    pipeline: Pipeline = _thread_cache.pipeline
    pipeline.reset()
    return pipeline


def clear_pipeline_cache() -> None:
    """Drop this thread's pipeline, because the files that its settings name may change between runs."""
    vars(_thread_cache).clear()


def run_job(output_directory: Path, output_settings: OutputSettings, job: Job, progress: Progress) -> JobReport:
    """Process `job` into `output_directory`.

    Invalid media is returned as a failure. A write error or an invalid setting is raised, as every job would fail.
    """
    if not (output_directory / JOURNAL_NAME).exists():
        raise InputError(
            f"a worker cannot access {output_directory}: all workers need the inputs and the output at the same paths"
        )
    # Hash before reading, so that a file modified during the job is detected as stale on resume.
    digests = job.compute_digests(progress)
    if progress.is_stopping:
        return JobReport(RunResult())
    try:
        with require_extra("offline", "reading it"):
            recording, pipeline = job.open_recording(progress)
    except KeyboardInterrupt:
        return JobReport(RunResult())
    except InputError as error:
        if not job.clip:
            raise
        return JobReport(RunResult(), failures=[_prefix_clip_name(job.clip, str(error))])
    with closing(recording):
        if not recording.has_depth:
            pipeline.load_model()
        progress.add_to_total(recording.frame_count if job.clip else 0)
        if job.clip and job.clip.name and not output_settings.every:
            run_result, entries = _process_clip_to_file(
                job.clip, recording, pipeline, output_directory, output_settings, progress
            )
        else:
            writer = DirectoryWriter(output_directory, output_settings, recording, job.clip.name if job.clip else "")
            run_result = process_recording(recording, pipeline, lambda: writer, output_settings.every, progress)
            entries = writer.entries
    if job.clip:
        return _build_clip_report(job.clip, run_result, entries, digests[job.clip.name])
    fatal_errors = [] if run_result.interrupted or not run_result.error or run_result.skipped else [run_result.error]
    is_complete = not (job.options.source.rate and run_result.error)  # One error invalidates a sequence.
    entries = [_attach_digests(entry, digests[entry.name], is_complete) for entry in entries]
    return JobReport(run_result, entries, run_result.skipped + fatal_errors)


def _attach_digests(entry: Entry, digests: Digests, is_complete: bool) -> Entry:
    return replace(entry, source_digest=digests.source, dependency_digest=digests.dependencies if is_complete else "")


def _process_clip_to_file(
    clip: Clip,
    recording: Recording,
    pipeline: Pipeline,
    output_directory: Path,
    output_settings: OutputSettings,
    progress: Progress,
) -> tuple[RunResult, list[Entry]]:
    file = f"restored/{clip.name}{'.mcap' if clip.is_bag else '.mp4'}"
    path = output_directory / file
    for partial_directory in path.parent.glob(f"{glob.escape(path.name[:100])}{PARTIAL_MARKER}*"):
        shutil.rmtree(partial_directory)
    settings = replace(
        output_settings, format="auto", overwrite=True, resume=False, clouds=output_settings.clouds and clip.is_bag
    )
    # A run may have been killed after writing the file and before adding it to the journal.
    for existing_file in Destination(path, settings, []).existing_files:
        existing_file.unlink()
    run_result = process_to_file(recording, pipeline, Destination(path, settings, []), progress)
    if run_result.interrupted:  # A truncated file would be mistaken for a complete one.
        path.unlink(missing_ok=True)
    if not path.exists():
        return run_result, []
    ((scale_source, _),) = run_result.scale_source_counts.most_common(1)
    return run_result, [Entry(clip.name, [(clip.name, "", scale_source, 0)], {file: path.stat().st_size})]


def _build_clip_report(clip: Clip, run_result: RunResult, frame_entries: list[Entry], digests: Digests) -> JobReport:
    error = run_result.error or ("" if run_result.frame_count else "the recording has no frames")
    failures = [_prefix_clip_name(clip, error)] if error and not run_result.interrupted else []
    rows = [row for entry in frame_entries for row in entry.rows]
    file_sizes = {file: size for entry in frame_entries for file, size in entry.file_sizes.items()}
    entries = [_attach_digests(Entry(clip.name, rows, file_sizes), digests, not error)] if rows else []
    return JobReport(run_result, entries, failures, clip.name)


def _prefix_clip_name(clip: Clip, error: str) -> str:
    name = format_source(clip.source)
    return error if name in error or not clip.name else f"{name}: {error}"
