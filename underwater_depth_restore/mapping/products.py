"""The files that users open: a point cloud, a mesh, an orthomosaic, an elevation model and a report."""

import math
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..common.errors import InputError
from ..common.files import move_files, wrap_write_errors
from ..common.options import ValidatedConfig, option
from ..io.progress import Progress
from ..io.result_directory import PARTIAL_MARKER
from ..settings import RestorationSettings
from .colour import KeyframeRestorer
from .fusion import VOXELS_PER_DEPTH, VoxelLimitError, allocate_blocks, fuse_keyframes
from .mesh import Mesh, select_components
from .observations import observe_vertices
from .rasters import RasterGrid, plan_grid, read_preview, write_rasters
from .reliable_depth import MAX_DEPTH_RATIO, MAX_RELATIVE_SIGMA, sample_surface
from .report import describe_scale, render_report
from .storage import MESH_NAME
from .texturing import VertexTextures, texture_vertices
from .types import Reconstruction

CLOUD_NAME = "cloud.ply"
MOSAIC_NAME = "orthomosaic.tif"
ELEVATION_NAME = "elevation.tif"
REPORT_NAME = "report.html"
PRODUCT_FILE_NAMES = (CLOUD_NAME, MESH_NAME, MOSAIC_NAME, ELEVATION_NAME, REPORT_NAME)
GAIN_SAMPLES_PER_KEYFRAME = 100
MIN_VIEW_COUNT = 2
MIN_COMPONENT_VERTICES = 100


@dataclass(frozen=True)
class ProductSettings(ValidatedConfig):
    voxel_size: float = option(
        0.0,
        "The side of a voxel in the map's unit, which is metres if it has a scale. "
        f"If unset, 1/{VOXELS_PER_DEPTH} of the median depth, or the size that fits in memory.",
        0,
        10**6,
    )


def write_products(
    reconstruction: Reconstruction,
    output_directory: Path,
    settings: ProductSettings | None = None,
    restoration_settings: RestorationSettings | None = None,
    progress: Progress | None = None,
) -> dict[str, str]:
    """Write PRODUCT_FILE_NAMES in `output_directory`, replacing any only once all are complete.

    They are in the world frame of `reconstruction`, whose +z must be up: see `levelling.level_reconstruction`.
    Return the report's summary, by subject.
    """
    progress = progress or Progress()
    keyframes = reconstruction.keyframes
    requested_size = (settings or ProductSettings()).voxel_size
    sampled_points, median_depth = sample_surface(reconstruction)
    default_size = float(f"{median_depth / VOXELS_PER_DEPTH:.2g}")
    voxel_size = requested_size or default_size
    while True:
        try:
            blocks = allocate_blocks(keyframes, sampled_points, voxel_size)
            break
        except VoxelLimitError as error:
            if requested_size:
                raise
            voxel_size = error.fitting_size
    progress.add_to_total(3 * len(keyframes))
    restorer = KeyframeRestorer(reconstruction, median_depth, restoration_settings or RestorationSettings())
    vertices, normals, triangles = fuse_keyframes(keyframes, voxel_size, blocks, progress)
    sampled_indices = np.random.default_rng(0).choice(len(vertices), GAIN_SAMPLES_PER_KEYFRAME * len(keyframes))
    restorer.fit_gains(
        progress.iterate(observe_vertices(keyframes, vertices[sampled_indices], normals[sampled_indices], voxel_size))
    )
    views = progress.iterate(observe_vertices(keyframes, vertices, normals, voxel_size))
    textures = texture_vertices(views, restorer, vertices)
    kept_indices, triangles = select_components(
        triangles, textures.view_counts >= MIN_VIEW_COUNT, MIN_COMPONENT_VERTICES
    )
    if not len(kept_indices):
        raise InputError(
            f"no surface of {reconstruction.name} is seen by {MIN_VIEW_COUNT} keyframes at a voxel size of "
            f"{voxel_size:g}; the default is {default_size:g}"
        )
    textures = textures.select(kept_indices)
    mesh = Mesh(vertices[kept_indices], normals[kept_indices], textures.colours, textures.sigmas, triangles)
    grid = plan_grid(mesh, textures, voxel_size)
    summary = _summarise_map(reconstruction, mesh, grid, median_depth)
    if not requested_size and voxel_size != default_size:
        summary["memory"] = f"the voxel size was raised from {default_size:g}, so that the map fits"
    exclusions = [
        f"Open water, depth with a sigma over {100 * MAX_RELATIVE_SIGMA:g} %, "
        f"and depth beyond {MAX_DEPTH_RATIO:g} times its keyframe's median.",
        f"{100 - 100 * len(kept_indices) / len(vertices):.0f} % of the fused surface, which is in small fragments or "
        f"agrees with fewer than {MIN_VIEW_COUNT} keyframes, as moving animals do.",
        "From the orthomosaic only: what was seen from less than "
        f"{math.degrees(math.asin(grid.min_elevation_sine)):.0f} degrees above the horizontal, and would be smeared.",
        "Whatever the camera did not see, such as the far side of a rock. The rasters close only gaps of a few voxels.",
    ]
    _write_files(reconstruction, output_directory, mesh, textures, grid, restorer, summary, exclusions, progress)
    return summary


def _write_files(
    reconstruction: Reconstruction,
    output_directory: Path,
    mesh: Mesh,
    textures: VertexTextures,
    grid: RasterGrid,
    restorer: KeyframeRestorer,
    summary: dict[str, str],
    exclusions: list[str],
    progress: Progress,
) -> None:
    tags = {
        "TIFFTAG_SOFTWARE": "uwdr map",
        "TIFFTAG_IMAGEDESCRIPTION": describe_scale(reconstruction),
        "LEVELLING": summary["levelling"],
    }
    comments = list(tags.values())
    with wrap_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=PARTIAL_MARKER, dir=output_directory) as directory_name:
            directory = Path(directory_name)
            (directory / CLOUD_NAME).write_bytes(mesh.encode_ply(comments, with_triangles=False))
            (directory / MESH_NAME).write_bytes(mesh.encode_ply(comments, with_triangles=True))
            raster_paths = directory / MOSAIC_NAME, directory / ELEVATION_NAME
            is_metric = bool(reconstruction.scale_source)
            write_rasters(*raster_paths, grid, mesh, textures, restorer, is_metric, tags, progress)
            mosaic, elevation = map(read_preview, raster_paths)
            page = render_report(reconstruction, grid, mosaic, elevation, summary, exclusions)
            (directory / REPORT_NAME).write_bytes(page)
            move_files(PRODUCT_FILE_NAMES, directory, output_directory)


def _summarise_map(reconstruction: Reconstruction, mesh: Mesh, grid: RasterGrid, median_depth: float) -> dict[str, str]:
    unit = "m" if reconstruction.scale_source else "arbitrary units"
    positions = np.array([frame.world_from_camera[:3, 3] for frame in reconstruction.frames])
    path_length = np.linalg.norm(np.diff(positions, axis=0), axis=1).sum()
    width, height = grid.size
    reference = "the dominant plane, which may not be horizontal" if reconstruction.up is None else "gravity"
    return {
        "frames": f"{len(reconstruction.frames)} with a pose, of which {len(reconstruction.keyframes)} are keyframes",
        "path": f"{path_length:.2f} {unit} long, with a median depth in view of {median_depth:.2f}",
        "extent": f"{width * grid.cell_size:.2f} x {height * grid.cell_size:.2f} {unit}",
        "levelling": f"z is up, by {reference}; x and y are not georeferenced",
        "mesh": f"{len(mesh.vertices):,} vertices and {len(mesh.triangles):,} triangles, "
        f"from voxels of {grid.cell_size:g} {unit}",
        "orthomosaic": f"{width * grid.oversampling} x {height * grid.oversampling} pixels "
        f"of {grid.pixel_size:.2g} {unit}",
    }
