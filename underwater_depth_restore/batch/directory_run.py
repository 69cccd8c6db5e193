"""A run with directory output: plan the jobs, execute them, and write the journal and the frame table."""

from collections import defaultdict
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from ..common.digests import hash_files, hash_values
from ..common.errors import InputError
from ..common.tables import format_names
from ..io.journal import Journal
from ..io.progress import Progress
from ..io.readers.colmap import list_model_files
from ..io.result_directory import JOURNAL_NAME, PARTIAL_MARKER, RESULT_SUBDIRECTORIES
from ..io.writers.destination import Destination
from ..networks.models import MODELS
from .archive import Archive
from .discovery import InputSet
from .jobs import JobReport, ProcessingOptions, plan_jobs, run_job
from .processing import RunResult
from .resume import ResumePlan, plan_resume
from .workers import WorkerSettings, execute_jobs

# The journal stores digests of these files.
FILE_OPTIONS = ("camera", "right_camera", "telemetry", "water_file", "mask", "model")
PER_FRAME_OPTIONS = ("priors", "depth", "right", "colmap")  # Each entry's digest covers their files.
RESULT_INDEPENDENT_OPTIONS = ("threads", "overwrite", "resume", "format")  # Not stored in the journal.


def run_to_directory(
    input_set: InputSet,
    options: ProcessingOptions,
    destination: Destination,
    workers: WorkerSettings,
    progress: Progress,
) -> RunResult:
    """Process `input_set` into `destination`. The returned `RunResult.skipped` lists all failures."""
    options = make_paths_absolute(options)
    settings = describe_settings(options, asdict(destination.settings))
    colmap_files = list_model_files(Path(options.source.colmap)) if options.source.colmap else []
    jobs = plan_jobs(input_set, options, hash_values(settings, hash_files(colmap_files)))
    journal = _open_journal(destination, settings, {name for job in jobs for name in job.names})
    plan = plan_resume(jobs, journal, bool(destination.settings.every), progress)
    run_result = RunResult(skipped=list(input_set.errors), expected_count=len(input_set.errors))
    if journal.settings:
        run_result.notes["resumed"] = f"{plan.up_to_date_count} photographs, videos or bags are up to date"
        _remove_partial_files(journal.directory)
    if plan.stale_entries:
        stale_names = format_names([entry.name or "the input" for entry in plan.stale_entries])
        run_result.notes["stale"] = (
            f"incomplete, modified, or not made from these inputs by this release: {stale_names}"
        )
    archive = Archive(destination.path.absolute())
    try:
        with closing(archive):
            archive.move_entries(journal, plan.stale_entries)
            journal.start(settings)
            _run_jobs(plan, journal, archive, destination, workers, progress, run_result)
            if journal.entries:
                journal.finish()
                run_result.path = destination.commit(not run_result.error)
                archive.move_unlisted_files(run_result.path)
    except InputError as error:
        if archive.is_empty:
            raise
        raise InputError(f"{error}; the stale results were moved to {archive.directory}") from error
    finally:
        if not journal.entries:
            _remove_if_empty(journal.directory)
            destination.abort()
    if not archive.is_empty:
        run_result.notes["superseded"] = f"the results that this run replaced were moved to {archive.directory}"
    return run_result


def _open_journal(destination: Destination, settings: dict[str, Any], names: set[str]) -> Journal:
    """Return the journal of the directory to write to.

    An incomplete --overwrite is resumed only if `settings` match and all of its entries are in `names`.
    """
    output_settings = destination.settings
    if not output_settings.resume:
        return Journal(destination.create_staging_path().absolute())
    for partial_directory in destination.list_resumable_partials():
        journal = Journal(partial_directory.absolute())
        if not journal.describe_mismatch(settings) and journal.entries.keys() <= names:
            destination.adopt_partial(partial_directory)
            return journal
    journal = Journal(destination.path.absolute())
    if mismatch := journal.describe_mismatch(settings):
        raise InputError(
            f"{journal.directory} was started with {mismatch}: "
            "resume it with the same options, or start again with --overwrite instead of --resume"
        )
    if journal.settings:
        return journal
    if destination.existing_files and not output_settings.overwrite:
        raise InputError(f"{destination.path} has no {JOURNAL_NAME} to resume from: start again with --overwrite")
    return Journal(destination.create_staging_path().absolute())


def _run_jobs(
    plan: ResumePlan,
    journal: Journal,
    archive: Archive,
    destination: Destination,
    workers: WorkerSettings,
    progress: Progress,
    run_result: RunResult,
) -> None:
    photo_count = sum(len(job.photos) for job in plan.jobs)
    progress.add_to_total(photo_count)
    pending_names = {name for job in plan.jobs for name in job.names}
    clips_by_note: dict[tuple[str, str], list[str]] = defaultdict(list)
    run = partial(run_job, journal.directory, destination.settings)
    for report in execute_jobs(run, plan.jobs, workers, progress, lambda report: report.run_result.frame_count):
        journal.add_entries(report.entries)
        completed_names = {entry.name for entry in report.entries if entry.dependency_digest}
        pending_names -= completed_names
        for name in completed_names & plan.reproducible_names:
            archive.delete_entry(name)
        _add_report(run_result, report)
        if report.clip_name:
            for note in report.run_result.notes.items():
                clips_by_note[note].append(report.clip_name)
    for (subject, text), clip_names in clips_by_note.items():
        run_result.notes[f"{subject} ({format_names(sorted(clip_names))})"] = text
    run_result.interrupted = progress.is_stopping and bool(pending_names)
    run_result.expected_count = max(run_result.expected_count, photo_count)
    run_result.error = _summarise_errors(run_result)


def make_paths_absolute(options: ProcessingOptions) -> ProcessingOptions:
    """Return `options` with absolute paths, because workers may have other working directories."""

    def make_absolute(config: Any) -> Any:
        paths = {
            name: Path(text).expanduser()
            for name in (*FILE_OPTIONS, *PER_FRAME_OPTIONS)
            if (text := vars(config).get(name)) and not (name == "model" and text in MODELS)
        }
        return replace(config, **{name: str(path.absolute()) for name, path in paths.items() if path.exists()})

    return replace(options, source=make_absolute(options.source), settings=make_absolute(options.settings))


def describe_settings(options: ProcessingOptions, output_settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that affect a result. Paths are excluded: inputs may be mounted elsewhere on resume."""
    values = asdict(options.source) | asdict(options.sensors) | asdict(options.settings) | output_settings
    for name in FILE_OPTIONS:
        path = Path(values[name])
        if path.is_absolute() and path.exists():
            files = sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]
            values[name] = f"sha256 {hash_files(files)[:12]}"
    values |= {name: bool(values[name]) for name in PER_FRAME_OPTIONS}
    return {name: value for name, value in values.items() if name not in RESULT_INDEPENDENT_OPTIONS}


def _remove_partial_files(directory: Path) -> None:
    for file in [
        *directory.glob(f"{PARTIAL_MARKER}*"),
        *(
            path
            for subdirectory in RESULT_SUBDIRECTORIES
            for path in (directory / subdirectory).rglob(f"{PARTIAL_MARKER}*")
        ),
    ]:
        file.unlink()


def _remove_if_empty(directory: Path) -> None:
    """Remove the journal and the empty directories of a run that wrote no results."""
    if not any(
        file.is_file() for subdirectory in RESULT_SUBDIRECTORIES for file in (directory / subdirectory).rglob("*")
    ):
        (directory / JOURNAL_NAME).unlink(missing_ok=True)
        for empty_directory in (*(directory / subdirectory for subdirectory in RESULT_SUBDIRECTORIES), directory):
            with suppress(OSError):
                empty_directory.rmdir()


def _add_report(total: RunResult, report: JobReport) -> None:
    """Accumulate `report` into `total`. The caller merges the notes of a named clip."""
    job_result = report.run_result
    total.frame_count += job_result.frame_count
    total.written_count += job_result.written_count
    total.expected_count += job_result.expected_count
    total.notes |= {} if report.clip_name else job_result.notes
    total.merge_warnings(job_result, report.clip_name)
    total.skipped += report.failures
    total.scale_source_counts += job_result.scale_source_counts
    total.invalid_frame_counts += job_result.invalid_frame_counts
    total.water = job_result.water or total.water


def _summarise_errors(run_result: RunResult) -> str:
    if run_result.interrupted:
        return "interrupted"
    if len(run_result.skipped) > 1:
        return f"{len(run_result.skipped)} failed, starting with {run_result.skipped[0]}"
    return run_result.skipped[0] if run_result.skipped else ""
