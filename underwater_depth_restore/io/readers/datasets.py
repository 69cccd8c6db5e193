"""Finding the frames of a data set in its published layout, at any depth below a directory."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import numpy as np

from ...common.arrays import Array, Size, get_image_size
from ...common.errors import InputError
from ...common.image_utils import resize_nearest
from ...geometry.calibration import Calibration
from ...geometry.calibration_file import read_calibration
from ...geometry.camera import Camera, get_ray_lengths
from ...inputs.validation import validate_camera
from ..images import (
    DEPTH_SUFFIXES,
    IMAGE_SUFFIXES,
    STANDARD_IMAGE_SUFFIXES,
    list_files,
    read_depth,
    read_image,
    walk_directories,
)
from ..photos.reading import RAW_SUFFIXES

# Directory names, in lower case: generic ones, then FLSea's, Sea-thru's and UIEB's.
IMAGE_DIRECTORIES = ("rgb", "images", "imgs", "linearpng", "raw", "raw-890")
DEPTH_DIRECTORIES = ("depth", "depths", "depthmaps")
REFERENCE_DIRECTORIES = ("reference", "seaerra", "reference-890")
PRIOR_DIRECTORIES = ("sparse", "priors")
CALIBRATION_FILES = ("camera.yaml", "camera.json", "intrinsics.json")
DATASET_DIRECTORIES = (*DEPTH_DIRECTORIES, *REFERENCE_DIRECTORIES, *PRIOR_DIRECTORIES)
# Fields of view in degrees, across the image. FLSea's come from its published calibrations.
HYPERSIM_FIELD_OF_VIEW = 60.0
SQUID_FIELD_OF_VIEW = 54.0
FLSEA_CANYON_FIELD_OF_VIEW = 44.8
FLSEA_RED_SEA_FIELD_OF_VIEW = 40.9
SQUID_DISTANCE_FILE = "distanceFromCamera.mat"


@dataclass(frozen=True)
class Sample:
    scene: str
    image_path: Path
    depth: Path | None = None
    reference: Path | None = None
    priors: Path | None = None
    calibration: Path | None = None
    ray_length: bool = False  # Depth is stored along the ray, not along z.
    linear: bool = False
    field_of_view: float | None = None

    @classmethod
    def from_photo(cls, scene: str, image_path: Path) -> "Sample":
        return cls(scene, image_path, linear=image_path.suffix.lower() in RAW_SUFFIXES)

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.image_path, self.depth, self.reference, self.priors, self.calibration) if path]

    @property
    def has_companions(self) -> bool:
        return len(self.files) > 1 or self.field_of_view is not None

    def read_arrays(self) -> tuple[Array, Array | None, Camera | None]:
        """Return the H x W x 3 RGB image, its H x W z in metres or None, and its camera or None."""
        rgb = read_image(self.image_path, self.linear)
        camera = self.get_camera(get_image_size(rgb))
        return rgb, self.read_depth_map(get_image_size(rgb), camera), camera

    def get_camera(self, size: Size, rectified: bool = False) -> Camera | None:
        if self.calibration:
            return _read_calibration_cached(self.calibration, self.calibration.stat().st_mtime_ns).get_camera(
                size, rectified
            )
        return Camera.from_field_of_view(self.field_of_view, size) if self.field_of_view else None

    def read_depth_map(self, size: Size, camera: Camera | None) -> Array | None:
        """Return float32 z in metres, resized to (width, height) `size`. `camera` converts ray lengths to z."""
        if self.depth is None:
            return None
        depth = resize_nearest(read_depth(self.depth), size)
        return (depth / get_ray_lengths(validate_camera(camera, size)) if self.ray_length else depth).astype(np.float32)


@lru_cache(maxsize=4096)
def _read_calibration_cached(path: Path, _mtime_ns: int) -> Calibration:
    return read_calibration(path)


def get_frame_key(path: Path) -> str:
    """Return the key that matches a frame's image, depth and priors: the stem without data set affixes."""
    return re.sub(r"^depth_?|_seaerra.*$|_(depth|features)$", "", path.stem.lower())


def index_files_by_frame(directory: Path | None, suffixes: Collection[str]) -> dict[str, Path]:
    files_by_key: dict[str, Path] = {}
    for path in list_files(directory, suffixes) if directory else ():
        if (first_path := files_by_key.setdefault(get_frame_key(path), path)) != path:
            raise InputError(f"{first_path} and {path.name} match the same frame; remove one")
    return files_by_key


def find_samples(root: Path) -> list[Sample]:
    """Return the images in `root` itself, and the frames of every data set scene below it."""
    top_level_images = list_files(root, IMAGE_SUFFIXES)
    samples: list[Sample] = []
    for directory, children in walk_directories(root):
        scene_samples = find_scene_samples(directory, directory.relative_to(root).as_posix(), children)
        if scene_samples:
            children.clear()
        samples += scene_samples
    if not (root / SQUID_DISTANCE_FILE).exists():  # In SQUID, the other images are from the right camera.
        samples = [Sample.from_photo(".", path) for path in top_level_images] + samples
    if not samples:
        raise InputError(f"no images in {root}, or in subdirectories named {', '.join(IMAGE_DIRECTORIES)}")
    return samples


def make_output_names(samples: list[Sample]) -> list[str]:
    """Return a relative output path without a suffix for each of `samples`, unique even ignoring letter case.

    It is the image's stem or, if stems collide, its full name. In a collision, a standard format such as JPEG retains
    the stem over RAW and HEIC, and any image retains it over a video.
    """
    stems = [(Path(sample.scene) / sample.image_path.stem).as_posix() for sample in samples]
    suffixes = [sample.image_path.suffix.lower() for sample in samples]
    ranks = [(suffix not in STANDARD_IMAGE_SUFFIXES) + (suffix not in IMAGE_SUFFIXES) for suffix in suffixes]
    counts = Counter(zip(map(str.casefold, stems), ranks, strict=True))
    used_names = set(map(str.casefold, stems))
    names = []
    for stem, rank, sample in zip(stems, ranks, samples, strict=True):
        name = stem
        if sum(counts[stem.casefold(), other_rank] for other_rank in range(rank + 1)) > 1:
            full_name = stem + sample.image_path.suffix
            candidates = chain([full_name], (f"{full_name}_{number}" for number in count(2)))
            name = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
            used_names.add(name.casefold())
        names.append(name)
    return names


def find_samples_with_depth(root: Path) -> list[Sample]:
    samples = [sample for sample in find_samples(root) if sample.depth]
    if not samples:
        raise InputError(f"no image under {root} has a depth map")
    return samples


def find_scene_samples(directory: Path, scene: str, children: list[str]) -> list[Sample]:
    """Return the frames of `directory`, whose subdirectories are `children`. Empty if it is not a data set scene."""
    return list(_generate_scene_samples(directory, scene, {name.lower(): directory / name for name in children}))


def _generate_scene_samples(directory: Path, scene: str, children: dict[str, Path]) -> Iterator[Sample]:
    def find_subdirectory(names: tuple[str, ...]) -> Path | None:
        return next((children[name] for name in names if name in children), None)

    calibration = next((directory / name for name in CALIBRATION_FILES if (directory / name).is_file()), None)
    for image_path in sorted(directory.glob("scene_cam_*_final_preview/frame.*.tonemap.jpg")):  # Hypersim.
        geometry_directory = directory / image_path.parent.name.replace("final_preview", "geometry_hdf5")
        depth = geometry_directory / image_path.name.replace("tonemap.jpg", "depth_meters.hdf5")
        yield Sample(
            scene, image_path, depth if depth.exists() else None, ray_length=True, field_of_view=HYPERSIM_FIELD_OF_VIEW
        )
    if (distances := directory / SQUID_DISTANCE_FILE).exists():  # SQUID has a directory for each frame.
        for image_path in directory.glob("LFT_*resizedUndistort.tif"):
            yield Sample(
                Path(scene).parent.as_posix(),
                image_path,
                distances,
                calibration=calibration,
                ray_length=True,
                field_of_view=SQUID_FIELD_OF_VIEW,
            )
    if image_directory := find_subdirectory(IMAGE_DIRECTORIES):
        depths = index_files_by_frame(find_subdirectory(DEPTH_DIRECTORIES), DEPTH_SUFFIXES)
        references = index_files_by_frame(find_subdirectory(REFERENCE_DIRECTORIES), IMAGE_SUFFIXES)
        priors = index_files_by_frame(find_subdirectory(PRIOR_DIRECTORIES), (".csv",))
        linear = image_directory.name.lower() == "linearpng"
        is_flsea = any("seaerra" in path.name.lower() for path in (*depths.values(), *references.values()))
        field_of_view_deg = _get_flsea_field_of_view(directory) if is_flsea else None
        for image_path in list_files(image_directory, IMAGE_SUFFIXES):
            key = get_frame_key(image_path)
            is_linear = linear or image_path.suffix.lower() in RAW_SUFFIXES
            companions = depths.get(key), references.get(key), priors.get(key), calibration
            yield Sample(scene, image_path, *companions, linear=is_linear, field_of_view=field_of_view_deg)


def _get_flsea_field_of_view(scene: Path) -> float:
    is_canyon = re.search("canyon|flatiron", "/".join(scene.absolute().parts[-3:]), re.IGNORECASE)
    return FLSEA_CANYON_FIELD_OF_VIEW if is_canyon else FLSEA_RED_SEA_FIELD_OF_VIEW
