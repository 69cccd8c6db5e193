"""The orthomosaic and the elevation model: the mesh from above, as GeoTIFF. Both are computed one tile at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.windows import Window

from ..common.arrays import Array, Size
from ..common.image_utils import compute_fitted_size, fill_from_nearest
from ..geometry.camera import make_pixel_grid
from ..io.progress import Progress
from .colour import KeyframeRestorer
from .mesh import Mesh, RayCaster
from .sampling import project_points, sample_bilinear, sample_view
from .texturing import VertexTextures, compute_base_band
from .types import Keyframe

ELEVATION_NODATA = -9999.0
METRIC_CRS = 'LOCAL_CS["Local map frame",UNIT["metre",1],AXIS["Easting",EAST],AXIS["Northing",NORTH]]'
TIFF_BLOCK_PX = 256
MAX_OVERSAMPLING = 16  # Mosaic pixels along one side of an elevation cell.
MIN_ELEVATION_SINE = 1 / 3  # A more oblique view is stretched by over 3 times.
MAX_GAP_CELLS = 4
MAX_HEIGHT_STEP = 1.5  # In cell sizes, within one cell. It prevents interpolation across an overhang.
RESOLUTION_PERCENTILE = 20  # Of the best views' pixel sizes on the surface. The mosaic is at least this fine.
MAX_MOSAIC_PIXELS = 400_000_000  # Of those with data.
CACHED_IMAGE_PIXELS = 60_000_000
PREVIEW_SIDE_PX = 2400


class RasterGrid(NamedTuple):
    left: float  # World x of the raster's left edge.
    top: float  # World y of its top edge.
    cell_size: float  # Of the elevation model.
    size: Size  # Of the elevation model.
    oversampling: int  # Mosaic pixels along one side of a cell.
    min_elevation_sine: float  # The mosaic omits cells with a lower value in `VertexTextures.elevation_sines`.

    @property
    def pixel_size(self) -> float:
        return self.cell_size / self.oversampling

    def to_world(self, cells: Array) -> Array:
        """Return the world (x, y) of ... x 2 `cells` (column, row), whose centres are integers."""
        return np.asarray((self.left, self.top) + (cells + 0.5) * (self.cell_size, -self.cell_size))


class _Tile(NamedTuple):
    values: Array  # (h + 2) x (w + 2) x 6: each cell's world position and base colour, with a margin of one cell.
    labels: Array  # h x w: the index of each cell's best keyframe, or -1 if the mosaic omits the cell.
    has_surface: Array  # h x w booleans.


def plan_grid(mesh: Mesh, textures: VertexTextures, voxel_size: float) -> RasterGrid:
    """Return a grid around `mesh` with cells of `voxel_size`, and mosaic pixels of about the images' own size."""
    left, bottom, _ = mesh.vertices.min(axis=0).tolist()
    right, top, _ = mesh.vertices.max(axis=0).tolist()
    size = math.floor((right - left) / voxel_size) + 1, math.floor((top - bottom) / voxel_size) + 1
    max_oversampling = min(MAX_OVERSAMPLING, math.isqrt(MAX_MOSAIC_PIXELS // len(mesh.vertices)))
    pixel_size = float(np.percentile(textures.pixel_sizes, RESOLUTION_PERCENTILE))
    oversampling = min(math.ceil(voxel_size / pixel_size), max_oversampling)
    # A camera that always looks forward still gets a mosaic, of its steepest views.
    min_sine = min(MIN_ELEVATION_SINE, float(np.percentile(textures.elevation_sines, 100 - RESOLUTION_PERCENTILE)))
    return RasterGrid(left, top, voxel_size, size, oversampling, min_sine)


def write_rasters(
    mosaic_path: Path,
    elevation_path: Path,
    grid: RasterGrid,
    mesh: Mesh,
    textures: VertexTextures,
    restorer: KeyframeRestorer,
    is_metric: bool,
    tags: Mapping[str, str],
    progress: Progress,
) -> None:
    """Write the RGBA mosaic and the float32 elevation model, each with `tags` and overviews."""
    keyframes = restorer.keyframes

    @lru_cache(maxsize=max(CACHED_IMAGE_PIXELS // math.prod(keyframes[0].camera.size), 1))
    def load_bands(keyframe_index: int) -> tuple[Array, Array]:
        rgb = restorer.restore_keyframe(keyframe_index, max(keyframes[keyframe_index].camera.size))
        return rgb, compute_base_band(rgb)

    caster = RayCaster(mesh)
    ray_height = float(mesh.vertices[:, 2].max()) + grid.cell_size
    crs = METRIC_CRS if is_metric else None  # QGIS reports metres for any local CRS, whatever its unit is named.
    factor = grid.oversampling
    with (
        _create_geotiff(elevation_path, grid, 1, crs, count=1, dtype="float32", nodata=ELEVATION_NODATA) as elevation,
        _create_geotiff(
            mosaic_path, grid, factor, crs, count=4, dtype="uint8", photometric="RGB", alpha="YES"
        ) as mosaic,
    ):
        windows = _list_occupied_windows(grid, mesh.vertices)
        progress.add_to_total(len(windows))
        for window in progress.iterate(windows):
            tile = _cast_tile(caster, textures, grid, window, ray_height)
            heights = np.where(tile.has_surface, tile.values[1:-1, 1:-1, 2], ELEVATION_NODATA)
            elevation.write(heights, 1, window=window)
            rgba = _render_tile(tile, grid, keyframes, load_bands)
            mosaic.write(rgba, window=Window(*(factor * value for value in window.flatten())))
        elevation.units = ("metre" if is_metric else "arbitrary",)
        for dataset in (elevation, mosaic):
            dataset.update_tags(**tags)
            level_count = (max(dataset.shape) // TIFF_BLOCK_PX).bit_length()
            dataset.build_overviews([2**level for level in range(1, level_count)], Resampling.average)


def _create_geotiff(path: Path, grid: RasterGrid, oversampling: int, crs: str | None, **profile: Any) -> Any:
    pixel_size = grid.cell_size / oversampling
    return rasterio.open(
        path,
        "w",
        driver="GTiff",
        width=grid.size[0] * oversampling,
        height=grid.size[1] * oversampling,
        crs=crs,
        transform=rasterio.Affine(pixel_size, 0, grid.left, 0, -pixel_size, grid.top),
        tiled=True,
        blockxsize=TIFF_BLOCK_PX,
        blockysize=TIFF_BLOCK_PX,
        compress="deflate",
        zlevel=1,
        predictor=2,
        sparse_ok=True,
        bigtiff="if_safer",
        **profile,
    )


def _list_occupied_windows(grid: RasterGrid, vertices: Array) -> list[Window]:
    """Return the elevation model's tiles within one cell of any of N x 3 `vertices`."""
    cells = (vertices[:, :2] - (grid.left, grid.top)) / (grid.cell_size, -grid.cell_size)
    tile_counts = -(-np.array(grid.size) // TIFF_BLOCK_PX)
    is_occupied = np.zeros(tile_counts, bool)
    for offset in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        is_occupied[tuple(((cells + offset) / TIFF_BLOCK_PX).astype(int).clip(0, tile_counts - 1).T)] = True
    return [
        Window(column, row, TIFF_BLOCK_PX, TIFF_BLOCK_PX).crop(*grid.size[::-1])
        for column, row in (np.argwhere(is_occupied) * TIFF_BLOCK_PX).tolist()
    ]


def _cast_tile(
    caster: RayCaster, textures: VertexTextures, grid: RasterGrid, window: Window, ray_height: float
) -> _Tile:
    """Cast a ray down from `ray_height` in each cell of `window`, and close the gaps of up to MAX_GAP_CELLS."""
    margin = MAX_GAP_CELLS  # It makes the closing and the interpolation continuous between tiles.
    shape = window.height + 2 * margin, window.width + 2 * margin
    positions = grid.to_world(make_pixel_grid(shape[::-1]) + np.array([window.col_off, window.row_off]) - margin)
    hits = caster.cast_rays(np.insert(positions, 2, ray_height, axis=1), np.array([0, 0, -1.0]))
    is_hit = np.isfinite(hits.distances).reshape(shape)
    columns = [
        positions,
        ray_height - hits.distances,
        hits.interpolate(textures.base_colours),
        textures.keyframe_indices[hits.vertex_indices[:, 0]],
    ]
    values = np.column_stack(columns).astype(np.float32).reshape(*shape, 7)
    if is_hit.any():
        values[..., 2:] = fill_from_nearest(values[..., 2:], ~is_hit)[0]
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MAX_GAP_CELLS + 1,) * 2)
    is_steep = is_hit & (hits.interpolate(textures.elevation_sines) >= grid.min_elevation_sine).reshape(shape)
    interior = np.s_[margin:-margin, margin:-margin]
    has_surface, has_colour = (
        cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, kernel)[interior] > 0 for mask in (is_hit, is_steep)
    )
    labels = np.where(has_colour, values[..., 6][interior], -1).astype(int)
    return _Tile(values[margin - 1 : 1 - margin, margin - 1 : 1 - margin, :6].copy(), labels, has_surface)


def _render_tile(
    tile: _Tile, grid: RasterGrid, keyframes: Sequence[Keyframe], load_bands: Callable[[int], tuple[Array, Array]]
) -> Array:
    """Return the 4 x H x W RGBA mosaic of `tile`. `load_bands` gives a keyframe's restored image and its base band."""
    cell_values, labels, _ = tile
    oversampling = grid.oversampling
    height, width = labels.shape
    rgba = np.zeros((height, oversampling, width, oversampling, 4), np.uint8)
    pixel_offsets = ((make_pixel_grid((oversampling,) * 2) + 0.5) / oversampling + 0.5).astype(np.float32)
    for label in np.unique(labels[labels >= 0]).tolist():
        keyframe = keyframes[label]
        rows, columns = np.nonzero(labels == label)
        cell_coordinates = np.column_stack([columns, rows]).astype(np.float32)[:, None] + pixel_offsets
        values = sample_bilinear(cell_values, cell_coordinates.reshape(-1, 2), 1.0, 1.0)
        heights = np.repeat(cell_values[rows + 1, columns + 1, 2], oversampling**2)
        max_step = MAX_HEIGHT_STEP * grid.cell_size
        values[:, 2] = values[:, 2].clip(heights - max_step, heights + max_step)
        pixels, _ = project_points(keyframe, values[:, :3])
        rgb, base_band = load_bands(label)
        colours = values[:, 3:] + sample_view(rgb, keyframe, pixels) - sample_view(base_band, keyframe, pixels)
        rgba[rows, :, columns, :, :3] = (colours + 0.5).clip(0, 255).reshape(-1, oversampling, oversampling, 3)
        rgba[rows, :, columns, :, 3] = 255
    return np.moveaxis(rgba.reshape(height * oversampling, width * oversampling, 4), 2, 0)


def read_preview(path: Path) -> Array:
    """Return the GeoTIFF at `path` as a masked C x H x W array, reduced to at most PREVIEW_SIDE_PX a side."""
    with rasterio.open(path) as dataset:
        width, height = compute_fitted_size((dataset.width, dataset.height), PREVIEW_SIDE_PX)
        return dataset.read(out_shape=(dataset.count, height, width), resampling=Resampling.bilinear, masked=True)
