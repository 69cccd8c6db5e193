"""Pseudo-labels for photographs without depth: a teacher's depth, open water, and NaN where both are unreliable."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from ..common.arrays import Array
from ..common.errors import InputError
from ..common.image_utils import downsample_to_fit, to_srgb_uint8
from ..io.images import read_depth, read_image, write_depth, write_image
from ..io.readers.datasets import Sample, find_samples, make_output_names
from .label_directory import LabelDirectory
from .teachers import HubTeacher, TeacherPrediction, UnderwaterTeacher, is_native_model

MAX_IMAGE_SIDE = 384
GPU_BATCH_SIZE = 16
DEFAULT_WATER_TEACHER = "depth_anything"  # For a teacher that does not predict open water.
# Thresholds on the log odds of open water. A teacher trained in simulation underestimates them on real water,
# so textureless regions have a lower threshold.
WATER_THRESHOLD = 2.0
TEXTURELESS_WATER_THRESHOLD = -0.5
SURFACE_THRESHOLD = -2.0
MAX_DETAIL_LEVELS = 3.5  # Grey levels of band-pass detail. Open water is below it, and a fish or a rope above.
MAX_TEXTURED_FRACTION = 0.07  # Likely water with a larger textured fraction may be a pool's marked wall.
MIN_WATER_SIDE = 5  # Pixels. It is also the band beside open water in which a transformers teacher's depth is blurred.
# For in-air photographs, as multiples of the median depth.
MIN_SKY_DEPTH = 1.5
MAX_IN_AIR_DEPTH = 8.0
CLIPPED_LEVEL = 250
MIN_CLIPPED_SIDE = 15  # Pixels. A clipped region this wide contains no information.


@dataclass(frozen=True)
class Labeller:
    """`water_teacher` may be empty. The networks are loaded only if a photograph needs them."""

    directory: LabelDirectory
    in_air: bool
    teacher: str
    water_teacher: str
    device: str
    threads: int

    def label_photos(self, photo_directory: Path) -> tuple[int, list[str]]:
        """Label `photo_directory`, resuming any earlier run. Return the labelled count, and each failure's error."""
        samples = find_samples(photo_directory)
        if not self.directory.exists():  # Load the models first, so that an invalid name never reaches the manifest.
            _ = self._teacher, self._water_teacher
        self.directory.write_manifest(self.teacher, self.in_air, is_native_model(self.teacher))
        names = [path.replace("%", "%25").replace("/", "%2F") for path in make_output_names(samples)]
        batch_size = 1 if self.device == "cpu" else GPU_BATCH_SIZE
        errors = []
        with ThreadPoolExecutor(self.threads) as pool, tqdm(total=len(samples), unit="image", disable=None) as progress:
            for start in range(0, len(samples), batch_size):
                batch = slice(start, start + batch_size)
                images = {}
                for name, image in zip(names[batch], pool.map(_read_photo, samples[batch]), strict=True):
                    if isinstance(image, InputError):
                        errors.append(str(image))
                    elif self._needs_label(name, image):
                        images[name] = image
                if images:
                    list(pool.map(self._write_label, images, images.values(), self._predict(images)))
                progress.update(len(names[batch]))
        return len(samples) - len(errors), errors

    @cached_property
    def _teacher(self) -> UnderwaterTeacher | HubTeacher:
        teacher_type = UnderwaterTeacher if is_native_model(self.teacher) else HubTeacher
        return teacher_type(self.teacher, self.device, self.threads)

    @cached_property
    def _water_teacher(self) -> UnderwaterTeacher:
        if not self.water_teacher and isinstance(self._teacher, UnderwaterTeacher):
            return self._teacher
        return UnderwaterTeacher(self.water_teacher or DEFAULT_WATER_TEACHER, self.device, self.threads)

    def _needs_label(self, name: str, rgb: Array) -> bool:
        """Whether `name` must be labelled. Also deletes stale outputs of a different image with that name."""
        directory = self.directory
        if not (
            directory.get_image_path(name).exists() and np.array_equal(read_image(directory.get_image_path(name)), rgb)
        ):
            directory.get_label_path(name).unlink(missing_ok=True)
            directory.get_teacher_depth_path(name).unlink(missing_ok=True)
        return bool(self.water_teacher) or not directory.get_label_path(name).exists()

    def _predict(self, images: dict[str, Array]) -> list[TeacherPrediction]:
        """Return the teacher's depth, reused from an earlier run if possible, with the water teacher's log odds."""
        predictions = self._water_teacher.predict(list(images.values()))
        for index, (name, rgb) in enumerate(images.items()):
            if self.directory.get_teacher_depth_path(name).exists():
                depth = read_depth(self.directory.get_teacher_depth_path(name))
            elif isinstance(self._teacher, HubTeacher):
                depth = self._teacher.predict_shape(rgb, self.in_air)
            elif self._teacher is not self._water_teacher:
                depth = self._teacher.predict([rgb])[0].depth
            else:
                continue
            predictions[index] = predictions[index]._replace(depth=depth)
        return predictions

    def _write_label(self, name: str, rgb: Array, prediction: TeacherPrediction) -> None:
        if not self.directory.get_teacher_depth_path(name).exists():
            write_image(self.directory.get_image_path(name), rgb)
            write_depth(self.directory.get_teacher_depth_path(name), prediction.depth.astype(np.float16))
        label = make_label(rgb, prediction, self.in_air, is_blurred=not is_native_model(self.teacher))
        write_depth(self.directory.get_label_path(name), label.astype(np.float16))


def _read_photo(sample: Sample) -> Array | InputError:
    try:
        return downsample_to_fit(
            to_srgb_uint8(read_image(sample.image_path, sample.linear), sample.linear), MAX_IMAGE_SIDE
        )
    except InputError as error:
        return error


def make_label(rgb: Array, prediction: TeacherPrediction, in_air: bool, is_blurred: bool) -> Array:
    """Return the H x W label for `rgb` (uint8 sRGB): `prediction`'s depth, +inf in open water, NaN where ambiguous.

    `is_blurred` means that the depth comes from a model that blends surfaces into adjacent open water.
    """
    depth, water_log_odds = prediction
    is_clipped = _open_mask(rgb.min(axis=2) >= CLIPPED_LEVEL, MIN_CLIPPED_SIDE)
    if in_air:  # A far region classified as open water is sky, where a teacher's depth is arbitrary.
        relative_depth = depth / np.median(depth)
        is_sky = (relative_depth > MIN_SKY_DEPTH) & (water_log_odds.max(axis=0) > TEXTURELESS_WATER_THRESHOLD)
        return np.where(is_clipped | is_sky | (relative_depth > MAX_IN_AIR_DEPTH), np.nan, depth)
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32)
    detail = np.abs(cv2.blur(grey, (3, 3)) - cv2.blur(grey, (11, 11)))
    is_textureless = _open_mask(detail < MAX_DETAIL_LEVELS, MIN_WATER_SIDE)
    is_likely_water = water_log_odds.min(axis=0) > TEXTURELESS_WATER_THRESHOLD
    is_water = water_log_odds.min(axis=0) > WATER_THRESHOLD
    if np.mean(is_likely_water & ~is_textureless) <= MAX_TEXTURED_FRACTION * is_likely_water.mean():
        is_water |= _open_mask(is_likely_water & is_textureless, MIN_WATER_SIDE)
    is_surface = water_log_odds.max(axis=0) < SURFACE_THRESHOLD
    if is_blurred:
        is_surface = cv2.erode(is_surface.view(np.uint8), np.ones((MIN_WATER_SIDE, MIN_WATER_SIDE), np.uint8)) > 0
    return np.select([is_clipped, is_water, is_surface], [np.nan, np.inf, depth], np.nan)


def _open_mask(mask: Array, side: int) -> Array:
    """Return the morphological opening of the H x W boolean `mask` by a square of `side` pixels."""
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)) > 0)
