"""Single-image output."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

from ...common.errors import InputError
from ...common.files import find_existing_results, write_atomic
from ...pipeline import Result
from ..photos.exif import Tag
from ..photos.writing import SUFFIXES, encode_photo, get_photo_format
from ..recording import Frame, Recording
from .base import SIGNATURE, Writer, WriterSettings, compose_image


class ImageWriter(Writer):
    suffixes = sum(SUFFIXES.values(), ())

    def __init__(self, path: Path, settings: WriterSettings, recording: Recording) -> None:
        super().__init__(path, settings, recording)
        if recording.frame_count != 1:
            raise InputError(
                f"{path.name} can hold one image, but the input has several frames: write to a directory or a video"
            )

    @classmethod
    def validate_path(cls, path: Path, settings: WriterSettings) -> Path:
        if settings.clouds:
            raise InputError("--clouds is not supported for image output: write to a directory or a bag")
        return path if get_photo_format(path.suffix) else path.with_name(f"{path.name}.{settings.image_format}")

    @classmethod
    def list_existing_files(cls, path: Path) -> list[Path]:
        return find_existing_results([path], _has_signature)

    def write_frame(self, frame: Frame, result: Result) -> None:
        rgb = compose_image(frame, result, self.settings)
        metadata = frame.metadata
        if self.settings.side_by_side or self.settings.overlay:
            metadata = metadata._replace(alpha=None)
        write_atomic(self.path, encode_photo(rgb, metadata, get_photo_format(self.path.suffix), SIGNATURE))


def _has_signature(path: Path) -> bool:
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
        return bool(image.getexif().get(Tag.Software) == SIGNATURE)
    return False
