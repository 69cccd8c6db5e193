"""Image directories, data sets and single images as recordings."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...common.arrays import Array, get_image_size
from ...common.errors import InputError
from ...common.threads import prefetch_items
from ...messages.header import make_header
from ...settings import ASSUMED_FIELD_OF_VIEW
from ..images import IMAGE_SUFFIXES, read_image
from ..photos.colour_profiles import encode_srgb
from ..photos.exif import make_camera_from_exif
from ..photos.reading import read_photo
from ..recording import Frame, SourceSettings
from .colmap import open_colmap
from .datasets import Sample, find_samples, get_frame_key, make_output_names
from .given_files import FRAME_ID, FileRecording
from .right_images import get_pair_key, index_right_files


class ImageRecording(FileRecording):
    def __init__(
        self, samples: dict[str, Sample], source: SourceSettings, rectified: bool, field_of_view: float, scoring: bool
    ) -> None:
        """`samples` is keyed by frame name. `field_of_view` is in degrees."""
        super().__init__(
            [path for sample in samples.values() for path in sample.files], source, rectified, len(samples)
        )
        self._samples = samples
        if Path(source.right).is_file() and Path(source.right).suffix.lower() not in IMAGE_SUFFIXES:
            raise InputError(f"--right {source.right} is not an image or a directory, but the input is photographs")
        self._right_files = index_right_files(self._index_given_files(source.right, tuple(IMAGE_SUFFIXES)))
        self._scoring = scoring
        self._is_sequence = bool(source.rate)
        self.rate = source.rate or 1.0
        # An explicit field_of_view overrides EXIF.
        self._port = source.port if field_of_view == ASSUMED_FIELD_OF_VIEW else "unknown"
        self._colmap = open_colmap(Path(source.colmap), source.colmap_scale) if source.colmap else None
        self.linear = all(sample.linear for sample in samples.values())

    def read_frames(self) -> Iterator[Frame]:
        return prefetch_items(self._generate_frames(), 1)

    def _generate_frames(self) -> Iterator[Frame]:
        for index, (name, sample) in enumerate(self._samples.items()):
            try:
                yield self._read_frame(sample, name, index / self.rate)
            except InputError as error:
                includes_path = str(sample.image_path) in str(error)
                self.skipped.append(str(error) if includes_path else f"{sample.image_path}: {error}")

    def _read_frame(self, sample: Sample, name: str, stamp_s: float) -> Frame:
        sample = replace(sample, calibration=None) if self._calibration or self._colmap else sample
        rgb, metadata = read_photo(sample.image_path, sample.linear or self.linear)
        if sample.linear and not self.linear:  # The recording also has sRGB images.
            rgb = encode_srgb(rgb)
        self.warnings |= {subject: f"{text}, as in {sample.image_path.name}" for subject, text in metadata.warnings}
        frame = Frame(name, rgb, make_header(round(stamp_s * 1e9), FRAME_ID), stamp_s if self._is_sequence else None)
        frame.camera = sample.get_camera(get_image_size(rgb), self._rectified)
        frame.metadata = metadata
        frame.suffix = sample.image_path.suffix
        frame.scene = sample.scene
        if self._right_files:
            frame.right = self._read_right_image(sample)
        if self._scoring:
            self._add_truth(frame, sample)
        self._add_colmap_view(frame, sample)
        frame = self._attach_given_files(frame, get_frame_key(sample.image_path), sample.priors)
        if (
            frame.camera is None
            and self._port != "unknown"
            and (exif_camera := make_camera_from_exif(metadata, get_image_size(rgb), self._port))
        ):
            frame.camera = exif_camera
            frame.is_camera_from_exif = True
            self.warnings["lens"] = f"from EXIF, behind a {self._port} port; see --port and --camera"
            if metadata.zoom_warning:
                self.warnings["digital zoom"] = (
                    f"in {sample.image_path.name}, {metadata.zoom_warning}; --camera overrides that"
                )
        return frame

    def _read_right_image(self, sample: Sample) -> Array | None:
        path = self._right_files.get(get_pair_key(get_frame_key(sample.image_path)), self._right_files.get("*"))
        if path is None:
            self.warnings["right missing"] = f"some images, such as {sample.image_path.name}, have none of their name"
            return None
        rgb = read_photo(path, sample.linear or self.linear)[0]
        return encode_srgb(rgb) if sample.linear and not self.linear else rgb

    def _add_truth(self, frame: Frame, sample: Sample) -> None:
        frame.truth = sample.read_depth_map(get_image_size(frame.rgb), frame.camera)
        if sample.field_of_view and not sample.calibration and not self._calibration:
            self.warnings[f"lens of {sample.scene}"] = f"the data set's own, of {sample.field_of_view:g} degrees"
        if sample.reference:
            frame.reference = read_image(sample.reference)
        if (charts_path := sample.image_path.with_suffix(".json")).is_file():
            frame.charts = _read_charts(charts_path)

    def _add_colmap_view(self, frame: Frame, sample: Sample) -> None:
        if self._colmap is None:
            return
        if view := self._colmap.get_view(sample.image_path, get_image_size(frame.rgb), frame.metadata.orientation):
            frame.camera, frame.priors = view
            frame.prior_sources = ("the COLMAP model",)
        else:
            self.warnings["not in the COLMAP model"] = (
                f"some photographs, such as {frame.name}, so their depth is a guess"
            )


def find_photos(path: Path, scoring: bool) -> dict[str, Sample]:
    """Return the image at `path`, or those in that directory and the data sets below it, by frame name."""
    samples = find_samples(path) if path.is_dir() else [Sample.from_photo(".", path)]
    samples = _exclude_previews(samples) if scoring else samples
    return dict(zip(make_output_names(samples), samples, strict=True))


def _exclude_previews(samples: list[Sample]) -> list[Sample]:
    """If any sample has ground truth, exclude the top-level images, which are not part of the data set."""
    truth_directories = {sample.image_path.parent for sample in samples if sample.depth or sample.reference}
    return [
        sample
        for sample in samples
        if not truth_directories or sample.scene != "." or sample.image_path.parent in truth_directories
    ]


def _read_charts(path: Path) -> list[Array]:
    """Return the 4 x 2 corners of each colour chart, in pixels."""
    try:
        return list(np.array(json.loads(path.read_bytes()).get("corners_xy", []), np.float32).reshape(-1, 4, 2))
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path}: corners_xy must list four corners for each chart") from error
