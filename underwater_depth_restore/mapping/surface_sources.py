"""Opening a frame of `uwdr run`'s or `uwdr map`'s output directory as a `Surface`."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..common.arrays import Array, get_image_size
from ..common.errors import InputError, require_extra
from ..common.tables import format_names
from ..io.images import IMAGE_SUFFIXES, read_depth
from ..io.result_directory import (
    GEOMETRY_KEYWORD,
    RECONSTRUCTION_FILE_NAME,
    DepthGeometry,
    get_frame_name,
    is_result,
    list_result_files,
)
from .storage import MESH_NAME, load_reconstruction
from .surface import Surface
from .types import PosedFrame, Reconstruction

if TYPE_CHECKING:
    from .mesh import RayCaster

ADJUSTED_FOCAL_SIGMA = 0.1  # Of the log focal length that a map estimates without a calibration.


class SurfaceSource:
    """The frames of one output directory. A map's include those of its other parts."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        if (self.directory / RECONSTRUCTION_FILE_NAME).is_file():
            self._openers = _list_map_frames(self.directory)
        elif is_result(self.directory):
            self._openers = _list_run_frames(self.directory)
        else:
            raise InputError(f"{directory} is not an output directory of uwdr map or uwdr run")
        if not self._openers:
            raise InputError(f"{directory} has no depth maps: run uwdr run on one video or bag, or add --every")
        self._names_by_key = defaultdict(list)
        for name in self._openers:
            for key in {normalise_frame_name(name), normalise_frame_name(PurePosixPath(name).name)}:
                self._names_by_key[key].append(name)

    def find_frame_name(self, frame: str | int = "") -> str:
        """Return the name that `frame` matches, ignoring letter case, leading zeros, directory and image suffix.

        `frame` may be empty if there is only one.
        """
        frame = str(frame)
        if frame in self._openers:
            return frame
        names = self._names_by_key.get(normalise_frame_name(frame), []) if frame else list(self._openers)
        if len(names) == 1:
            return names[0]
        if names:
            raise InputError(f"{f'frame {frame!r} is ambiguous' if frame else 'name a frame'}: {format_names(names)}")
        raise InputError(f"{self.directory} has no frame {frame!r}; it has {format_names(list(self._openers))}")

    def open_surface(self, frame: str | int = "") -> Surface:
        return self._openers[self.find_frame_name(frame)]()


def open_surface(directory: str | Path, frame: str | int = "") -> Surface:
    """Open `frame` in the output `directory` of `uwdr run` or `uwdr map`. For many frames, use a `SurfaceSource`."""
    return SurfaceSource(directory).open_surface(frame)


def normalise_frame_name(name: str) -> str:
    path = PurePosixPath(name.strip().replace("\\", "/").casefold())
    stem = path.with_suffix("") if path.suffix in IMAGE_SUFFIXES else path
    return re.sub(r"^0+(?=\d+$)", "", str(stem))


def _list_run_frames(directory: Path) -> dict[str, Callable[[], Surface]]:
    open_frame = lru_cache(maxsize=1)(partial(_open_run_frame, directory))
    names = [get_frame_name(file) for file in list_result_files(directory) if file.startswith("depth/")]
    return {name: partial(open_frame, name) for name in names}


def _open_run_frame(directory: Path, name: str) -> Surface:
    path = directory / "depth" / f"{name}.png"
    depth_map = read_depth(path)
    with Image.open(path) as image:
        chunks = image.info
    try:
        geometry = DepthGeometry.from_json(chunks[GEOMETRY_KEYWORD])
        scale_source = chunks["scale_source"]
    except (KeyError, ValueError, TypeError) as error:
        raise InputError(
            f"{path} holds no camera, because it was edited or an earlier release wrote it: run uwdr run again"
        ) from error
    sigma = np.nan_to_num(read_depth(directory / "sigma" / f"{name}.png"))
    if not get_image_size(depth_map) == get_image_size(sigma) == geometry.camera.size:
        raise InputError(f"{path} or its sigma map was resized: run uwdr run again")
    return Surface.from_depth_map(depth_map, sigma, scale_source, geometry)


def _list_map_frames(directory: Path) -> dict[str, Callable[[], Surface]]:
    largest_part = load_reconstruction(directory)
    parts = {directory: largest_part}
    for name in largest_part.other_part_names:
        if (directory / name / RECONSTRUCTION_FILE_NAME).is_file():
            parts[directory / name] = load_reconstruction(directory / name)
    load_caster = lru_cache(maxsize=2)(_load_caster)
    return {
        frame.name: partial(_open_map_frame, part, frame, partial(load_caster, part_directory / MESH_NAME))
        for part_directory, part in reversed(parts.items())
        for frame in part.frames
    }


def _load_caster(path: Path) -> "RayCaster":
    with require_extra("map", "measuring on a map"):
        from .mesh import RayCaster, read_mesh

    return RayCaster(read_mesh(path))


def _open_map_frame(
    reconstruction: Reconstruction, frame: PosedFrame, load_caster: Callable[[], "RayCaster"]
) -> Surface:
    caster = load_caster()
    camera = reconstruction.get_frame_camera(frame.name)
    pose = frame.world_from_camera

    def look_up_depth(pixels: Array) -> tuple[Array, Array]:
        hits = caster.cast_rays(pose[:3, 3], camera.rays(pixels) @ pose[:3, :3].T)
        z = np.where(np.isfinite(hits.distances), hits.distances, np.nan)
        return z, hits.interpolate(caster.mesh.sigmas) / z

    scale_sigma = reconstruction.relative_scale_sigma if reconstruction.scale_source else None
    return Surface(camera, look_up_depth, scale_sigma, 0.0 if reconstruction.is_calibrated else ADJUSTED_FOCAL_SIGMA)
