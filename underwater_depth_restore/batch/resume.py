"""Resume planning: compare a journal with the current inputs to find remaining jobs and stale results."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..io.journal import Entry, Journal
from ..io.progress import Progress
from .digests import Digests
from .jobs import Job


@dataclass
class ResumePlan:
    jobs: list[Job] = field(default_factory=list)
    up_to_date_count: int = 0  # Number of photographs, videos and bags that need no processing.
    stale_entries: list[Entry] = field(default_factory=list)
    # Stale entries whose input, package version and result files are unchanged, so they need not stay archived.
    reproducible_names: set[str] = field(default_factory=set)


def plan_resume(jobs: list[Job], journal: Journal, writes_clip_frames: bool, progress: Progress) -> ResumePlan:
    """Compare `jobs` with `journal`. Raise KeyboardInterrupt if `progress` is stopping.

    `writes_clip_frames` is true if named clips are written as one image per frame.
    """
    plan = ResumePlan()
    for job in jobs:
        entries = [journal.entries[name] for name in job.names if name in journal.entries]
        digests = job.compute_digests(progress) if entries else {}
        if progress.is_stopping:
            raise KeyboardInterrupt
        up_to_date = {entry.name for entry in entries if _is_up_to_date(entry, digests[entry.name], journal.directory)}
        if job.is_atomic and len(up_to_date) < len(job.names):
            up_to_date = set()
        stale_entries = [entry for entry in entries if entry.name not in up_to_date]
        plan.up_to_date_count += len(up_to_date)
        plan.stale_entries += stale_entries
        plan.reproducible_names |= {
            entry.name for entry in stale_entries if _is_reproducible(entry, digests[entry.name], journal.directory)
        }
        if len(up_to_date) < len(job.names):
            photos = {name: sample for name, sample in job.photos.items() if name not in up_to_date}
            plan.jobs.append(replace(job, photos=photos))
    plan.stale_entries += _find_colliding_entries(jobs, journal, writes_clip_frames)
    return plan


def _get_file_size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _has_same_source(entry: Entry, digests: Digests) -> bool:
    return bool(digests.source) and entry.source_digest == digests.source


def _is_up_to_date(entry: Entry, digests: Digests, directory: Path) -> bool:
    return (
        _has_same_source(entry, digests)
        and entry.dependency_digest == digests.dependencies
        and all(_get_file_size(directory / file) == size for file, size in entry.file_sizes.items())
    )


def _is_reproducible(entry: Entry, digests: Digests, directory: Path) -> bool:
    """Return whether `entry` can be regenerated. A file whose size changed may contain a user's edits."""
    return _has_same_source(entry, digests) and all(
        _get_file_size(directory / file) in (0, size) for file, size in entry.file_sizes.items()
    )


def _find_colliding_entries(jobs: list[Job], journal: Journal, writes_clip_frames: bool) -> list[Entry]:
    """Return the entries that belong to none of `jobs` but whose files the jobs may overwrite."""
    names = {name for job in jobs for name in job.names}
    folded_names = set(map(str.casefold, names))  # FAT, exFAT and macOS file systems are case-insensitive.
    frame_directories = {
        job.clip.name.casefold() for job in jobs if job.clip and (writes_clip_frames or not job.clip.name)
    }

    def has_collision(frame_name: str) -> bool:
        directory, _, stem = frame_name.rpartition("/")
        return frame_name in folded_names or (directory in frame_directories and bool(re.fullmatch(r"\d{6,}", stem)))

    return [
        entry
        for name, entry in journal.entries.items()
        if name not in names and any(has_collision(row[0].casefold()) for row in entry.rows)
    ]
