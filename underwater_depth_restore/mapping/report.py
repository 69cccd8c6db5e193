"""The map's self-contained HTML report."""

import base64
import io
from collections.abc import Iterator, Mapping
from html import escape

import cv2
import numpy as np
from PIL import Image

from ..common.arrays import Array, get_image_size
from ..common.drawing import choose_bar_length
from ..common.files import escape_undecodable_bytes
from ..common.resources import get_version
from ..common.tables import format_names
from .rasters import RasterGrid
from .types import Reconstruction

REPORT_START = '<!doctype html><html lang="en" data-uwdr="map">'
FIGURE_SIDE = 1000  # In SVG units.
FIGURE_MARGIN = 24
LEGEND_HEIGHT = 44
MAX_LISTED_FRAMES = 20
ELEVATION_PERCENTILES = (1, 99)  # The limits of the colour scale.
STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b2733; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1, td, li { overflow-wrap: anywhere } figure { margin: 0 0 1.5em } figcaption, footer { color: #566 }
table { border-collapse: collapse } th, td { padding: .25em 1.5em .25em 0; border-bottom: 1px solid #d9e0e6 }
th { text-align: left; vertical-align: top; font-weight: 600 }
.scale { padding: .6em 1em; border-left: 4px solid #0072b2; background: #eaf3f9 }
.scale.absent { border-color: #c00; background: #fdecea; font-weight: 600 }
figure svg { display: block; width: 100%; background: #16202a; fill: #fff; font-size: 15px }
.path polyline { fill: none; stroke-linejoin: round } .path circle { fill: #ffd400; stroke: #000 }
.path text { stroke: #000; stroke-width: 3; paint-order: stroke }
figure:has(input:not(:checked)) .path { display: none }
.ramp { width: 12em; height: .9em; vertical-align: middle }
"""


def describe_scale(reconstruction: Reconstruction) -> str:
    """Return the statement on units that every output carries."""
    if not reconstruction.scale_source:
        return "NO SCALE: lengths are in an arbitrary unit."
    return (
        f"Lengths are in metres. Scale is from {reconstruction.scale_source}, "
        f"with a standard deviation of {100 * (reconstruction.relative_scale_sigma or 0):.1f} %."
    )


def render_report(
    reconstruction: Reconstruction,
    grid: RasterGrid,
    mosaic: Array,
    elevation: Array,
    facts: Mapping[str, str],
    exclusions: list[str],
) -> bytes:
    """Return the page. `mosaic` and `elevation` are from `rasters.read_preview`.

    `facts` is the summary table by row heading, and `exclusions` says what the fusion left out. Both are plain text.
    """
    is_metric = bool(reconstruction.scale_source)
    unit = "m" if is_metric else "arbitrary units"
    title = escape(f"Map of {reconstruction.input_name or 'a recording'}")
    title += f", {escape(reconstruction.name)}" if reconstruction.other_part_names else ""
    advice = "" if is_metric else " For metres, map again with a sensor or with <code>--known-length</code>."
    heights = np.ma.filled(elevation[0], np.nan)
    low, high = np.nanpercentile(heights, ELEVATION_PERCENTILES)
    ramp = _encode_data_url(_apply_colour_map(np.linspace(0, 1, 256)[None]))
    positions = np.array([frame.world_from_camera[:2, 3] for frame in reconstruction.frames])
    shaded_relief = _shade_relief(heights, low, high, grid.cell_size * grid.size[0] / heights.shape[1])
    page = f"""{REPORT_START}<head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{STYLESHEET}</style></head><body><h1>{title}</h1>
<p class="scale{"" if is_metric else " absent"}">{escape(describe_scale(reconstruction))}{advice}</p>
{"".join(f"<p>{escape(note)}</p>" for note in reconstruction.notes)}
<figure>{_render_figure(np.moveaxis(np.asarray(mosaic), 0, 2), "Orthomosaic", grid, positions, unit)}
<figcaption>The orthomosaic, with x to the right and y up.
<label><input type="checkbox" checked> Show the camera's path</label></figcaption></figure>
<h2>Summary</h2>
<table>{"".join(f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in facts.items())}</table>
<h2>Left out</h2>
<ul>{"".join(f"<li>{escape(text)}</li>" for text in [*_describe_omissions(reconstruction), *exclusions])}</ul>
<h2>Elevation</h2>
<figure>{_render_figure(shaded_relief, "Elevation model", grid, positions, unit)}
<figcaption>z from {low:.2f} <img class="ramp" alt="" src="{ramp}"> to {high:.2f} {unit}, lit from the top left.
<label><input type="checkbox"> Show the camera's path</label></figcaption></figure>
<footer>Written by uwdr map {get_version()}.</footer></body></html>"""
    return escape_undecodable_bytes(page).encode()


def _describe_omissions(reconstruction: Reconstruction) -> Iterator[str]:
    for omission in reconstruction.omissions:
        names = format_names(omission.frame_names, MAX_LISTED_FRAMES)
        yield f"Frames ({len(omission.frame_names)}): {omission.reason}: {names}."
    if reconstruction.other_part_names:
        names = ", ".join(reconstruction.other_part_names)
        yield f"Parts that could not be joined to this one are separate maps: {names}."


def _render_figure(rgba: Array, label: str, grid: RasterGrid, positions: Array, unit: str) -> str:
    """Return an SVG of the opaque part of `rgba`, which covers `grid`, with N x 2 `positions` and a scale bar."""
    column, row, width, height = cv2.boundingRect(rgba[..., 3].copy()) if rgba[..., 3].any() else (0, 0, 1, 1)
    corner_cells = np.array([(column, row), (column + width, row + height)]) / get_image_size(rgba) * grid.size
    corners = grid.to_world(corner_cells - 0.5) * (1, -1)  # SVG's y points down.
    rgba = rgba[row : row + height, column : column + width]
    positions = positions * (1, -1)
    points = np.vstack([corners, positions])
    extent = np.ptp(points, axis=0)
    inner_side = FIGURE_SIDE - 2 * FIGURE_MARGIN
    zoom = inner_side / extent.max()
    offset = np.array([FIGURE_SIDE - zoom * extent[0], 2 * FIGURE_MARGIN]) / 2 - zoom * points.min(axis=0)
    (left, top), (right, bottom) = zoom * corners + offset
    path = zoom * positions + offset
    path_text = " ".join(dict.fromkeys(f"{x:.1f},{y:.1f}" for x, y in path))
    figure_height = zoom * extent[1] + FIGURE_MARGIN + LEGEND_HEIGHT
    bar_length = choose_bar_length(extent.max() / 4)
    return (
        f'<svg viewBox="0 0 {FIGURE_SIDE} {figure_height:.0f}" role="img" aria-label="{label}">'
        f'<image x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}" '
        f'preserveAspectRatio="none" href="{_encode_data_url(rgba)}"/><g class="path">'
        f'<polyline points="{path_text}" stroke="#000" stroke-width="4"/>'
        f'<polyline points="{path_text}" stroke="#ffd400" stroke-width="2"/>'
        f'<circle cx="{path[0, 0]:.1f}" cy="{path[0, 1]:.1f}" r="5"/>'
        f'<text x="{path[0, 0]:.1f}" y="{path[0, 1] - 10:.1f}" text-anchor="middle">start</text></g>'
        f'<rect x="{FIGURE_MARGIN}" y="{figure_height - 24:.0f}" width="{zoom * bar_length:.1f}" height="6"/>'
        f'<text x="{FIGURE_MARGIN + zoom * bar_length + 8:.0f}" y="{figure_height - 16:.0f}">'
        f"{bar_length:g} {unit}</text></svg>"
    )


def _apply_colour_map(levels: Array) -> Array:
    """Map H x W `levels` from 0 to 1 to H x W x 3 uint8 RGB."""
    return cv2.applyColorMap((255 * levels.clip(0, 1)).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1]


def _shade_relief(heights: Array, low: float, high: float, cell_size: float) -> Array:
    """Return RGBA for H x W `heights`, which are NaN without data, coloured from `low` to `high` and hill-shaded."""
    row_slopes, column_slopes = np.nan_to_num(np.gradient(np.pad(heights, 1, "edge"), cell_size))[:, 1:-1, 1:-1]
    lighting = (0.5 * (row_slopes + column_slopes) + 0.7) / np.sqrt(1 + row_slopes**2 + column_slopes**2)
    colours = _apply_colour_map(np.nan_to_num(heights - low) / max(high - low, cell_size))
    shaded = colours * (0.45 + 0.7 * lighting.clip(0))[..., None]
    return np.dstack([shaded.clip(0, 255), 255 * np.isfinite(heights)]).astype(np.uint8)


def _encode_data_url(image: Array) -> str:
    """Encode uint8 RGB or RGBA `image` as WebP, which is lossy and has an alpha channel."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "webp", quality=85, method=0)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getbuffer()).decode()}"
