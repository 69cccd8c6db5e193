"""Discovery of the photographs, videos and bags in a command's inputs, and unique names for their results."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..common.errors import InputError
from ..common.tables import format_names
from ..io.bags.reader import is_bag, list_storage_files
from ..io.bags.scan import BAG_SUFFIXES
from ..io.bags.split import group_split_files
from ..io.images import FOOTAGE_SUFFIXES, IMAGE_SUFFIXES, UNSUPPORTED_SUFFIXES, sort_naturally
from ..io.readers.datasets import DATASET_DIRECTORIES, Sample, find_scene_samples, make_output_names
from ..io.result_directory import FRAME_TABLE_NAME, JOURNAL_NAME, is_result, is_result_subdirectory
from ..io.streams import Source

MAX_LISTED_FILES = 20  # File names printed per reason for ignoring them. The others are only counted.
HIDDEN = "hidden"
EXISTING_RESULT = "written by uwdr"
IN_BAG = "inside a bag's directory"
NOT_A_FRAME = "not a frame of its data set"
DUPLICATE = "unsupported copy of another photograph"
UNKNOWN_TYPE = "unknown file type"


@dataclass(frozen=True)
class Clip:
    """A video, a stream or a bag."""

    name: str  # Result name: a relative path without a suffix. Empty if the clip is the run's only input.
    source: Source = field(repr=False)  # Dask logs a failed job's repr, and a URL may contain a password.
    extra_segments: tuple[Path, ...] = ()  # The files after the first of a split ROS 1 bag.

    @property
    def is_bag(self) -> bool:
        return isinstance(self.source, Path) and is_bag(self.source)

    @property
    def files(self) -> list[Path]:
        """The files that store its frames. Empty for a stream."""
        if isinstance(self.source, str):
            return []
        return list_storage_files(self.source) if self.source.is_dir() else [self.source, *self.extra_segments]


@dataclass
class InputSet:
    photos: dict[str, Sample] = field(default_factory=dict)  # By result name.
    clips: list[Clip] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # One per unsupported photograph or unreadable directory.
    notes: dict[str, str] = field(default_factory=dict)  # Names of ignored files, by reason.

    @property
    def files(self) -> list[Path]:
        """All paths that will be read."""
        photo_files = [path for sample in self.photos.values() for path in sample.files]
        return photo_files + [
            path for clip in self.clips for path in (clip.source, *clip.extra_segments) if isinstance(path, Path)
        ]


def discover_inputs(inputs: list[Source]) -> InputSet:
    """Find all media in `inputs`.

    Result names are relative to the input if it is one directory, and otherwise to the inputs' common parent.
    """
    paths = [Path(os.path.abspath(path)) for path in inputs if isinstance(path, Path)]
    if len(paths) < len(inputs):
        if len(inputs) > 1:
            raise InputError(f"{len(inputs)} inputs were given, including a stream; a stream must be the only input")
        return InputSet(clips=[Clip("", inputs[0])])
    if missing_path := next((path for path in inputs if not Path(path).exists()), None):
        raise InputError(f"{missing_path} does not exist")
    paths = list(dict.fromkeys(path.parent if path.name == "metadata.yaml" else path for path in paths))
    is_single_directory = len(paths) == 1 and paths[0].is_dir() and not is_bag(paths[0])
    scanner = _InputScanner(
        paths[0] if is_single_directory else Path(os.path.commonpath([path.parent for path in paths]))
    )
    scanner.add_files(sort_naturally(path for path in paths if not path.is_dir()))
    for directory in filter(Path.is_dir, paths):
        scanner.add_tree(directory)
    input_set = scanner.build_input_set()
    if not input_set.photos and not input_set.clips:
        notes = [f"{subject}: {text}" for subject, text in input_set.notes.items()]
        raise InputError("; ".join(input_set.errors or [f"no images, videos or bags in {inputs[0]}", *notes]))
    if not is_single_directory and not input_set.photos and len(input_set.clips) == 1:
        input_set.clips = [replace(input_set.clips[0], name="")]
    return input_set


class _InputScanner:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._photos: dict[Path, Sample] = {}
        self._clips: dict[Path, tuple[Path, ...]] = {}
        self._unsupported_files: list[Path] = []
        self._directory_errors: list[str] = []  # One per directory that cannot be listed.
        self._ignored: dict[str, list[Path]] = defaultdict(list)  # By reason.
        self._claimed_files: set[Path] = set()  # Files that belong to data set frames.
        self._data_set_directories: set[Path] = set()  # Directories of data set images.
        self._companion_directories: set[Path] = set()  # Directories of depth maps, references or priors.

    def _get_scene_name(self, directory: Path) -> str:
        return directory.relative_to(self._root).as_posix()

    def add_files(self, files: list[Path]) -> None:
        """Add `files`. One with an unknown suffix was named explicitly by the user, and is treated as a video."""
        for first_file, *extra_segments in group_split_files(files):
            if first_file.suffix.lower() in IMAGE_SUFFIXES:
                self._photos[first_file] = Sample.from_photo(self._get_scene_name(first_file.parent), first_file)
            elif first_file.suffix.lower() in UNSUPPORTED_SUFFIXES:
                self._unsupported_files.append(first_file)
            else:
                self._clips[first_file] = tuple(extra_segments)

    def add_tree(self, directory: Path, ancestors: frozenset[Path] = frozenset()) -> None:
        """Add or report every entry below `directory`. Symlinks are followed, except in cycles."""
        if directory.resolve() in ancestors:
            return
        try:
            files, subdirectories = self._list_directory(directory)
        except OSError as error:
            self._directory_errors.append(f"{directory}: the directory cannot be read: {error.strerror}")
            return
        if is_bag(directory) and ((directory / "metadata.yaml").exists() or not ancestors):
            self._clips[directory] = ()
            bag_files = {*list_storage_files(directory), directory / "metadata.yaml"}
            self._ignored[IN_BAG] += [path for path in (*files, *subdirectories) if path not in bag_files]
            return
        samples = self._find_data_set(directory, subdirectories)
        self._add_directory_files(directory, files)
        self._photos |= {sample.image_path: sample for sample in samples}
        for subdirectory in subdirectories:
            self.add_tree(subdirectory, ancestors | {directory.resolve()})

    def _list_directory(self, directory: Path) -> tuple[list[Path], list[Path]]:
        """Return the files and subdirectories of `directory`, excluding hidden entries and existing results."""
        files, subdirectories = [], []
        index_file_names = (FRAME_TABLE_NAME, JOURNAL_NAME) if is_result(directory) else ()
        with os.scandir(directory) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        for entry in entries:
            path = directory / entry.name
            if entry.name.startswith(".") or entry.name == "lost+found":  # Only root can list lost+found.
                self._ignored[HIDDEN].append(path)
            elif entry.name in index_file_names or (os.path.isdir(entry) and is_result_subdirectory(path)):
                self._ignored[EXISTING_RESULT].append(path)
            elif os.path.isdir(entry):
                subdirectories.append(path)
            else:
                files.append(path)
        return sort_naturally(files), subdirectories

    def _find_data_set(self, directory: Path, subdirectories: list[Path]) -> list[Sample]:
        """If `directory` is a data set scene, return its samples and mark their files as claimed."""
        if self._is_in_companion_directory(directory):
            return []
        names = [path.name for path in subdirectories if os.access(path, os.R_OK | os.X_OK)]
        samples = find_scene_samples(directory, self._get_scene_name(directory), names)
        # A directory that only has a data set's name, such as `raw` beside `jpg`, is treated as an ordinary one.
        if not samples or not (len(subdirectories) == 1 or any(sample.has_companions for sample in samples)):
            return []
        self._claimed_files |= {path for sample in samples for path in sample.files}
        self._data_set_directories |= {sample.image_path.parent for sample in samples}
        self._companion_directories |= {path for path in subdirectories if path.name.lower() in DATASET_DIRECTORIES}
        return samples

    def _is_in_companion_directory(self, directory: Path) -> bool:
        return not self._companion_directories.isdisjoint((directory, *directory.parents))

    def _add_directory_files(self, directory: Path, files: list[Path]) -> None:
        """Add the media in `files`.

        A data set's unclaimed images are ignored: they are depth maps, references, previews or another camera's frames.
        """
        is_data_set = directory in self._data_set_directories or self._is_in_companion_directory(directory)
        media_files = []
        for path in files:
            if path in self._claimed_files:
                continue
            if path.suffix.lower() not in (*FOOTAGE_SUFFIXES, *BAG_SUFFIXES):
                self._ignored[UNKNOWN_TYPE].append(path)
            elif is_data_set and path.suffix.lower() in IMAGE_SUFFIXES:
                self._ignored[NOT_A_FRAME].append(path)
            else:
                media_files.append(path)
        self.add_files(media_files)

    def _describe_ignored(self) -> dict[str, str]:
        """Group ignored files by reason and suffix, so that many sidecar files cannot mask a file of another type."""
        groups = defaultdict(list)
        for reason, paths in self._ignored.items():
            for path in paths:
                suffix = f" {path.suffix.lower()}" if reason == UNKNOWN_TYPE and path.suffix else ""
                groups[f"ignored, {reason}{suffix}"].append(path.relative_to(self._root).as_posix())
        return {subject: format_names(names, MAX_LISTED_FILES) for subject, names in groups.items()}

    def build_input_set(self) -> InputSet:
        clips = [Sample(self._get_scene_name(path.parent) if path != self._root else ".", path) for path in self._clips]
        names = make_output_names([*self._photos.values(), *clips])
        stems = {path.with_suffix("") for path in self._photos}
        self._ignored[DUPLICATE] = [path for path in self._unsupported_files if path.with_suffix("") in stems]
        return InputSet(
            dict(zip(names, self._photos.values(), strict=False)),
            [Clip(name, *clip) for name, clip in zip(names[len(self._photos) :], self._clips.items(), strict=True)],
            [
                f"{path}: {path.suffix} images are not supported; convert the file to TIFF or DNG"
                for path in self._unsupported_files
                if path.with_suffix("") not in stems
            ]
            + self._directory_errors,
            self._describe_ignored(),
        )
