"""Reading each photograph's calibration and priors from a COLMAP model's cameras and points."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...common.arrays import Array, Size, subsample_rows
from ...common.errors import InputError, require_extra
from ...geometry.calibration_file import parse_calibration
from ...geometry.calibration_layouts import parse_colmap_camera
from ...geometry.camera import Camera
from ..images import sort_naturally
from ..photos.exif import orient_camera, orient_points
from ..recording import SourceSettings

MAX_PRIORS = 2000  # Per photograph.
# Points with two observations are the least accurate. They are used only if an image has fewer than
# MIN_LONG_TRACK_COUNT points with at least MIN_TRACK_LENGTH observations.
MIN_TRACK_LENGTH = 3
MIN_LONG_TRACK_COUNT = 50
# COLMAP centres a new model, and scales it so that the middle 80 % of its cameras span this many units.
NORMALISED_EXTENT = 10.0
EXTENT_TOLERANCE = 0.05
CENTRE_TOLERANCE = 0.5
TYPICAL_DEPTH_M = 2.5
MODEL_FILES = {
    f"{stem}.{suffix}" for stem in ("cameras", "images", "points3D", "frames", "rigs") for suffix in ("bin", "txt")
}


def _parse_image_name(image: Any) -> PurePosixPath:
    """Return the name of `image` as a POSIX path. A model from Windows may have backslashes."""
    return PurePosixPath(image.name.replace("\\", "/"))


class ColmapModel:
    def __init__(
        self, reconstruction: Any, directory: Path, metres_per_unit: float, image_counts: dict[Path, int]
    ) -> None:
        """If `metres_per_unit` is 0, the model must be in metres. `image_counts` is by submodel directory."""
        self._model = reconstruction
        self._image_counts = image_counts
        self._directory = directory
        self._metres_per_unit = metres_per_unit or 1.0
        self._images: dict[str, list[Any]] = defaultdict(list)  # By stem, so that a RAW file matches its JPEG.
        for image in self._model.images.values():
            if image.has_pose:
                self._images[_parse_image_name(image).stem.lower()].append(image)
        if not self._images:
            raise InputError(f"{directory} has no registered images")
        if not metres_per_unit:
            self._check_metric_scale()

    def _check_metric_scale(self) -> None:
        images = [image for stem_images in self._images.values() for image in stem_images]
        centres = np.sort([image.projection_center() for image in images], axis=0)
        central_positions = centres[int(0.1 * (len(centres) - 1)) : int(np.ceil(0.9 * (len(centres) - 1))) + 1]
        has_normalised_extent = (
            abs(np.linalg.norm(central_positions[-1] - central_positions[0]) / NORMALISED_EXTENT - 1) < EXTENT_TOLERANCE
        )
        if has_normalised_extent and np.linalg.norm(central_positions.mean(axis=0)) < CENTRE_TOLERANCE:
            depth = np.median(
                np.concatenate([self._get_camera_points(image)[:, 2] for image in subsample_rows(images, 20)])
            )
            raise InputError(
                f"{self._directory} is in COLMAP's arbitrary unit, not metres; "
                "set --colmap-scale to the metres per unit. "
                f"If the scene was about {TYPICAL_DEPTH_M:g} m from the camera, that is {TYPICAL_DEPTH_M / depth:.2g}"
            )

    def describe_submodels(self) -> dict[str, str]:
        """Return a warning, by subject, if this model was selected from several."""
        other_submodels = [
            f"{path} ({count} images)" for path, count in self._image_counts.items() if path != self._directory
        ]
        if not other_submodels:
            return {}
        return {
            "COLMAP submodels": f"using the largest, {self._directory} ({self._image_counts[self._directory]} images), "
            f"and not {', '.join(other_submodels)}. Submodels do not share a scale: --colmap-scale must be this one's"
        }

    def check_names(self, photos: Iterable[Path]) -> None:
        """Raises InputError if one image of the model matches photographs in two directories.

        COLMAP stores names relative to an image directory that it does not record, so either could be the one.
        """
        first_matches: dict[int, Path] = {}
        for photo in photos:
            if (image := self._find_image(photo)) is None:
                continue
            first_match = first_matches.setdefault(image.image_id, photo)
            if first_match.parent != photo.parent:
                raise InputError(
                    f"{image.name} in {self._directory} may be {first_match} or {photo}: "
                    "give as input only the directory that the COLMAP model was made from"
                )

    def get_view(self, photo: Path, size: Size, orientation: int) -> tuple[Camera, Array] | None:
        """Return the camera and priors of `photo`, or None if it is not in the model.

        `size` is the upright (width, height), and `orientation` the EXIF tag. The priors are N x 3: u and v in pixels
        of the upright image, and z in metres.
        """
        image = self._find_image(photo)
        if image is None:
            return None
        colmap_camera = self._model.cameras[image.camera_id]
        try:
            stored_camera = parse_calibration(
                parse_colmap_camera(
                    colmap_camera.model.name, colmap_camera.width, colmap_camera.height, colmap_camera.params.tolist()
                )
                | {"off_centre": True},
                str(self._directory),
            ).raw
        except ValueError as error:
            raise InputError(f"{self._directory}: {error}") from error
        # COLMAP uses the stored pixels and ignores the EXIF orientation.
        camera = orient_camera(stored_camera, orientation).fit_to_image(size, f"COLMAP's camera for {photo.name}")
        points = orient_points(self._get_camera_points(image), orientation)
        pixels, visible_mask = camera.project(points)
        return camera, np.column_stack([pixels, self._metres_per_unit * points[:, 2]])[visible_mask]

    def _find_image(self, photo: Path) -> Any:
        """Return the model's image with the stem of `photo` whose directories and suffix match best, or None."""

        def score_match(image: Any) -> tuple[int, bool]:
            name = _parse_image_name(image)
            directory_names = name.parts[:-1]
            is_within = photo.absolute().parts[-1 - len(directory_names) : -1] == directory_names
            return len(directory_names) if is_within else -1, name.suffix.lower() == photo.suffix.lower()

        best = max(self._images.get(photo.stem.lower(), []), key=score_match, default=None)
        return best if best is not None and score_match(best)[0] >= 0 else None

    def _get_camera_points(self, image: Any) -> Array:
        """Return the N x 3 points that `image` observes, in its optical frame and the model's unit."""
        points = [self._model.point3D(observation.point3D_id) for observation in image.get_observation_points2D()]
        long_track_points = [point for point in points if point.track.length() >= MIN_TRACK_LENGTH]
        points = long_track_points if len(long_track_points) >= MIN_LONG_TRACK_COUNT else points
        world_points = np.reshape([point.xyz for point in subsample_rows(points, MAX_PRIORS)], (-1, 3))
        camera_from_world = image.cam_from_world().matrix()
        return np.asarray(world_points @ camera_from_world[:, :3].T + camera_from_world[:, 3])


def _find_model_directories(directory: Path) -> list[Path]:
    """Return `directory` or its `sparse` if that is a model, or else the numbered submodels in one of them."""
    for parent in (directory, directory / "sparse"):
        for candidates in ([parent], sort_naturally(path for path in parent.glob("*") if path.name.isdigit())):
            if models := [path for path in candidates if any(path.glob("points3D.*"))]:
                return models
    raise InputError(f"{directory} has no COLMAP model; expected cameras, images and points3D, as .bin or .txt")


def list_model_files(directory: Path) -> list[Path]:
    """Return the files of all the models that `open_colmap` selects from."""
    models = _find_model_directories(directory)
    return [file for model in models for file in sorted(model.iterdir()) if file.name in MODEL_FILES]


def open_colmap(directory: Path, metres_per_unit: float) -> ColmapModel:
    """Return the submodel with the most registered images. It is cached across jobs until its files change."""
    directory = directory.expanduser().absolute()
    file_versions = tuple((file, file.stat().st_mtime_ns) for file in list_model_files(directory))
    return _load_largest_model(directory, metres_per_unit, file_versions)


@lru_cache(maxsize=1)
def _load_largest_model(directory: Path, metres_per_unit: float, _file_versions: Hashable) -> ColmapModel:
    with require_extra("offline", "--colmap"):
        import pycolmap
    reconstructions = {}
    for path in _find_model_directories(directory):
        try:
            reconstructions[path] = pycolmap.Reconstruction(path)
        except (ValueError, RuntimeError, IndexError, MemoryError) as error:
            raise InputError(f"{path} is not a readable COLMAP model: {error}") from error
    image_counts = {path: reconstruction.num_reg_images() for path, reconstruction in reconstructions.items()}
    largest = max(image_counts, key=image_counts.__getitem__)
    return ColmapModel(reconstructions[largest], largest, metres_per_unit, image_counts)


def check_colmap(source: SourceSettings, photos: Iterable[Path]) -> dict[str, str]:
    """Validate `source.colmap`, if set, against all of a command's `photos`. Return warnings by subject."""
    if not source.colmap:
        return {}
    model = open_colmap(Path(source.colmap), source.colmap_scale)
    model.check_names(photos)
    return model.describe_submodels()
