"""Content digests of everything that a result depends on. Paths and modification times are not hashed."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..common.digests import hash_files, hash_values
from ..common.resources import get_version
from ..io.readers.datasets import Sample, get_frame_key
from ..io.readers.right_images import get_pair_key
from ..io.recording import SourceSettings
from .discovery import Clip


class Digests(NamedTuple):
    source: (
        str  # Hash of the media files and the package version. Empty (never matches) for a stream or unreadable file.
    )
    dependencies: str  # Hash of the settings and of the calibration, prior and depth files.


def hash_clip(clip: Clip, source: SourceSettings, run_digest: str, is_cancelled: Callable[[], bool]) -> Digests:
    """Return `clip`'s digests. `run_digest` covers the dependencies common to all results of the run."""
    option_files = [
        (key, hash_files(files, is_cancelled))
        for option_value in filter(None, (source.priors, source.depth, source.right))
        for key, files in _index_option_files(option_value).items()
    ]
    return Digests(_hash_source(clip.files, is_cancelled), hash_values(run_digest, option_files))


def hash_photos(
    photos: dict[str, Sample],
    source: SourceSettings,
    run_digest: str,
    is_atomic: bool,
    is_cancelled: Callable[[], bool],
) -> dict[str, Digests]:
    """Return digests by result name. If `is_atomic`, each result also depends on all other `photos`."""
    indices = [_index_option_files(option_value) for option_value in (source.priors, source.depth)]
    right_index = {get_pair_key(key): files for key, files in _index_option_files(source.right).items()}
    digests = {}
    for name, sample in photos.items():
        option_files = [index.get(get_frame_key(sample.image_path), index.get("*", [])) for index in indices]
        if right_index:
            option_files.append(
                right_index.get(get_pair_key(get_frame_key(sample.image_path)), right_index.get("*", []))
            )
        companions = [path for path in (sample.priors, sample.calibration) if path]
        file_digests = [hash_files(files, is_cancelled) for files in (*option_files, companions)]
        dependencies = hash_values(
            run_digest, file_digests, sample.image_path.suffix, sample.linear, sample.field_of_view
        )
        digests[name] = Digests(_hash_source([sample.image_path], is_cancelled), dependencies)
    if is_atomic:
        group_digest = hash_values(digests)
        return {name: Digests(photo_digests.source, group_digest) for name, photo_digests in digests.items()}
    return digests


def _hash_source(files: list[Path], is_cancelled: Callable[[], bool]) -> str:
    content_digest = hash_files(files, is_cancelled) if files else ""
    return content_digest and hash_values(_get_version(), content_digest)


_get_version = lru_cache(maxsize=1)(get_version)


def _index_option_files(option_value: str) -> dict[str, list[Path]]:
    """Index the files of a `priors`, `depth` or `right` option by frame key. A single file has the key "*"."""
    path = Path(option_value)
    if option_value and path.is_dir():
        return _index_directory(path, path.stat().st_mtime_ns)
    return {"*": [path]} if option_value else {}


@lru_cache(maxsize=4)
def _index_directory(directory: Path, _mtime_ns: int) -> dict[str, list[Path]]:
    """Index `directory` by frame key. Cached, because a survey's jobs read the same directory."""
    index = defaultdict(list)
    for path in sorted(filter(Path.is_file, directory.iterdir())):
        index[get_frame_key(path)].append(path)
    return dict(index)
