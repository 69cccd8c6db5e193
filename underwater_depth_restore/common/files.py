"""Bounded reads, atomic writes and overwrite checks. A failed write names the file and preserves its old content."""

import shutil
import sqlite3
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError, WriteError


def read_small_file(path: Path, max_bytes: int, description: str) -> bytes:
    """Return the content of `path`. Raise InputError, which cites `description`, if it exceeds `max_bytes`."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if len(content) > max_bytes:
        raise InputError(f"{path} exceeds the size limit of {max_bytes // 1000:,} kB for {description}")
    return content


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert a write failure, such as a full disk, into a WriteError that names `path`."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise WriteError(path, getattr(error, "strerror", None) or str(error)) from error


def write_atomic(path: Path, data: bytes | memoryview) -> None:
    """Atomically create or replace `path`, creating its parent directories."""
    write_all_atomic({path: data})


def write_all_atomic(contents: Mapping[Path, bytes | memoryview]) -> None:
    """Write each of `contents` to a temporary file, and rename them to their paths only if all writes succeed."""
    temporary_paths = {path: path.with_name(f".partial-{uuid.uuid4().hex}") for path in contents}
    try:
        for path, temporary_path in temporary_paths.items():
            with wrap_write_errors(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(contents[path])
        for path, temporary_path in temporary_paths.items():
            with wrap_write_errors(path):
                temporary_path.replace(path)
    except BaseException:
        for temporary_path in temporary_paths.values():
            with suppress(OSError):
                temporary_path.unlink()
        raise


def move_files(relative_paths: Sequence[str | Path], source_directory: Path, target_directory: Path) -> None:
    """Move files in order, replacing existing ones, and remove the source's subdirectories that this empties."""
    for relative_path in relative_paths:
        target = target_directory / relative_path
        with wrap_write_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source_directory / relative_path, target)
    _remove_empty_parents([source_directory / path for path in relative_paths], source_directory)


def delete_files(paths: Collection[Path], root_directory: Path) -> None:
    """Delete those of `paths` that exist, and the directories below `root_directory` that this empties."""
    for path in paths:
        path.unlink(missing_ok=True)
    _remove_empty_parents(paths, root_directory)


def _remove_empty_parents(paths: Iterable[Path], root_directory: Path) -> None:
    parents = {parent for directory in {path.parent for path in paths} for parent in (directory, *directory.parents)}
    for parent in sorted(parents, reverse=True):
        if root_directory in parent.parents:
            with suppress(OSError):
                parent.rmdir()


def find_existing_results(paths: Iterable[Path], is_result: Callable[[Path], bool]) -> list[Path]:
    """Return those of `paths` that exist. Raise InputError unless each is an empty file or satisfies `is_result`."""
    existing_paths = [path for path in paths if path.exists()]
    for path in existing_paths:
        if not path.is_file() or (path.stat().st_size and not is_result(path)):
            raise make_foreign_file_error(path)
    return existing_paths


def make_foreign_file_error(path: Path) -> InputError:
    return InputError(f"{path} exists and is not an earlier result, so it is never overwritten: choose another output")


def check_inputs_not_overwritten(targets: Collection[Path], inputs: Iterable[Path]) -> None:
    """Raise InputError if any of `targets` is one of `inputs`, including through a symbolic or hard link."""

    def get_inode_key(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    if targets_by_inode := {get_inode_key(target): target for target in targets if target.exists()}:
        for input_path in filter(Path.exists, inputs):
            if target := targets_by_inode.get(get_inode_key(input_path)):
                raise InputError(f"writing {target} would overwrite the input {input_path}")


def check_replaceable(
    paths: Collection[Path], is_result: Callable[[Path], bool], inputs: Iterable[Path], overwrite: bool
) -> None:
    """Raise InputError if any of `paths` exists, unless `overwrite` is set and it is a result outside `inputs`."""
    check_inputs_not_overwritten(paths, inputs)
    check_overwrite(find_existing_results(paths, is_result), overwrite)


def check_overwrite(existing_paths: list[Path], overwrite: bool) -> None:
    if existing_paths and not overwrite:
        raise InputError(f"{existing_paths[0]} exists: choose another output, or add --overwrite")


def has_text_prefix(path: Path, prefix: str) -> bool:
    """Whether `path` is a file that starts with the ASCII `prefix`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(prefix)) == prefix.encode()


def escape_undecodable_bytes(text: str) -> str:
    """Backslash-escape the non-UTF-8 bytes of any file names in `text`, so that it can be printed."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
