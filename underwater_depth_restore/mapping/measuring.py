"""Lengths, areas, distances to a plane and rugosity, from pixels of a `Surface`.

Each sigma is the RMS change of the value over seeded random draws of the points' errors. A linearisation would give 0
for a length that faces the camera. The scale's error is common to all points, so it multiplies the value instead.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..common.arrays import Array
from ..common.errors import InputError
from ..geometry.camera import make_pixel_grid
from .surface import Surface

MAX_PIXEL_COUNT = 1000
DRAW_COUNT = 200
PIXEL_SIGMA_PX = 0.5  # Of a given pixel, on each axis.
EDGE_SIGMA_RAD = 0.004  # Of the position of a discontinuity in the depth.
# The shape error is a Gaussian random field. Its correlation lengths are log-uniform, in units of the points' depth.
CORRELATION_LENGTH_RANGE = (0.01, 3.0)
WAVE_COUNT = 128
RUGOSITY_STEP_RAD = 0.02  # Between samples: 2 cm at a range of 1 m.
MIN_RUGOSITY_SAMPLES = 5
MIN_RUGOSITY_COVERAGE = 0.9
MIN_PLANE_WIDTH_PX = 2.0
UNITS = ("", "m", "m2")  # By the power of length.


class Measurement(NamedTuple):
    value: float
    sigma: float  # One standard deviation, including `scale_sigma`.
    unit: str  # "m", "m2", or empty for a ratio.
    scale_sigma: float  # The component that the measurements of one map or frame share, and that no mean reduces.


def measure_length(surface: Surface, pixels: ArrayLike) -> Measurement:
    """Return the summed length of the straight lines between N x 2 `pixels` (u, v), with N at least 2."""
    return _measure_pixels(surface, _validate_pixels(surface, pixels, 2, "a length"), _compute_path_length, 1)


def measure_area(surface: Surface, pixels: ArrayLike) -> Measurement:
    """Return the planar area of the polygon with corners at N x 2 `pixels` (u, v), in the plane that maximises it."""
    corners = _validate_polygon(_validate_pixels(surface, pixels, 3, "an area"))
    return _measure_pixels(surface, corners, _compute_polygon_area, 2)


def measure_plane_distance(surface: Surface, pixels: ArrayLike) -> Measurement:
    """Return the distance of the last of N x 2 `pixels` (u, v) from the least-squares plane through the others.

    It is positive on the camera's side of the plane.
    """
    pixels = _validate_pixels(surface, pixels, 4, "a distance to a plane")
    if min(cv2.minAreaRect(pixels[:-1].astype(np.float32))[1]) < MIN_PLANE_WIDTH_PX:
        raise InputError("the plane's pixels, which are all but the last, are collinear")
    return _measure_pixels(surface, pixels, _compute_plane_distance, 1)


def measure_rugosity(surface: Surface, pixels: ArrayLike) -> Measurement:
    """Return the profile's length over its chord between two `pixels`, or surface over planar area in their polygon.

    The surface is sampled every RUGOSITY_STEP_RAD. The ratio needs no scale.
    """
    pixels = _validate_pixels(surface, pixels, 2, "rugosity")
    step_px = RUGOSITY_STEP_RAD * surface.camera.fx
    sample_elements = _sample_profile if len(pixels) == 2 else _sample_polygon
    sample_pixels, elements = sample_elements(pixels, step_px)
    if len(elements) < MIN_RUGOSITY_SAMPLES:
        raise InputError(f"the region is too small for rugosity, which is sampled every {step_px:.0f} pixels")
    z, relative_sigmas = surface.look_up_depth(sample_pixels)
    is_known = np.isfinite(z)
    is_complete = is_known[elements].all(axis=1)
    if is_complete.mean() < MIN_RUGOSITY_COVERAGE:
        raise InputError(
            f"{is_complete.mean():.0%} of the region has a surface; rugosity needs {MIN_RUGOSITY_COVERAGE:.0%}"
        )
    elements = (np.cumsum(is_known) - 1)[elements[is_complete]]
    points = surface.camera.rays(sample_pixels[is_known]) * z[is_known, None]

    def compute_rugosity(points: Array) -> Array:
        edges = points[..., elements[:, 1:], :] - points[..., elements[:, :1], :]
        vectors = edges[..., 0, :] if len(pixels) == 2 else np.cross(edges[..., 0, :], edges[..., 1, :])
        return np.asarray(np.linalg.norm(vectors, axis=-1).sum(axis=-1) / np.linalg.norm(vectors.sum(axis=-2), axis=-1))

    return _propagate_errors(surface, points, points, relative_sigmas[is_known], compute_rugosity, 0)


QUANTITIES = {
    "length": measure_length,
    "area": measure_area,
    "plane-distance": measure_plane_distance,
    "rugosity": measure_rugosity,
}


def _validate_pixels(surface: Surface, pixels: ArrayLike, min_count: int, description: str) -> Array:
    try:
        array = np.array(pixels, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"pixels must be N x 2 numbers (u, v): {error}") from error
    if array.ndim != 2 or array.shape[1] != 2:
        raise InputError(f"pixels must be N x 2 numbers (u, v), not of shape {array.shape}")
    if not min_count <= len(array) <= MAX_PIXEL_COUNT:
        raise InputError(f"{description} needs {min_count} to {MAX_PIXEL_COUNT} pixels, not {len(array)}")
    if len(outside := array[~surface.camera.contains(array)]):
        raise InputError("pixel ({:g}, {:g}) is not in the {}x{} frame".format(*outside[0], *surface.camera.size))
    return array


def _validate_polygon(corners: Array) -> Array:
    """Return N x 2 `corners`. Raise InputError if two of the polygon's sides cross."""
    ends = np.roll(corners, -1, axis=0)
    normals = (ends - corners)[:, ::-1] * (1, -1)
    start_offsets, end_offsets = (
        np.einsum("ik,ijk->ij", normals, points - corners[:, None]).round(6) for points in (corners, ends)
    )
    is_straddling = start_offsets * end_offsets < 0
    if (is_straddling & is_straddling.T).any():
        raise InputError("the polygon's sides cross: give its corners in order around it")
    return corners


def _sample_profile(ends: Array, step_px: float) -> tuple[Array, Array]:
    """Return N x 2 pixels between the two `ends`, and M x 2 indices of consecutive ones."""
    segment_count = round(math.dist(*ends) / step_px)
    return np.linspace(ends[0], ends[1], segment_count + 1), np.arange(segment_count)[:, None] + (0, 1)


def _sample_polygon(corners: Array, step_px: float) -> tuple[Array, Array]:
    """Return N x 2 pixels on a grid, and the M x 3 indices of its triangles whose centres are in the polygon."""
    contour = _validate_polygon(corners).astype(np.float32)
    extent = np.ptp(corners, axis=0)
    columns, rows = np.maximum(np.rint(extent / step_px), 1).astype(int)
    pixels = corners.min(axis=0) + make_pixel_grid((columns + 1, rows + 1)) * extent / (columns, rows)
    top_left_indices = make_pixel_grid((columns, rows)) @ (1, columns + 1)
    triangles = np.add.outer(top_left_indices, [[0, 1, columns + 1], [1, columns + 2, columns + 1]]).reshape(-1, 3)
    is_inside = [cv2.pointPolygonTest(contour, centre, False) > 0 for centre in pixels[triangles].mean(axis=1).tolist()]
    return pixels, triangles[is_inside]


def _measure_pixels(surface: Surface, pixels: Array, compute: Callable[[Array], Array], power: int) -> Measurement:
    if surface.relative_scale_sigma is None:
        raise InputError(
            "the scale is a guess or absent, so only rugosity can be measured: "
            "add a sensor or priors, or map with --known-length"
        )
    camera = surface.camera
    z, relative_sigmas = surface.look_up_depth(pixels)
    if len(unknown := pixels[np.isnan(z)]):
        raise InputError("pixel ({:g}, {:g}) has no surface: it is open water, masked or unmapped".format(*unknown[0]))
    offsets = np.random.default_rng(1).standard_normal((DRAW_COUNT, *pixels.shape))
    rays = camera.rays((pixels + PIXEL_SIGMA_PX * offsets).reshape(-1, 2)).reshape(DRAW_COUNT, -1, 3)
    nearby_z, _ = surface.look_up_depth((pixels + EDGE_SIGMA_RAD * camera.fx * offsets).reshape(-1, 2))
    nearby_z = nearby_z.reshape(DRAW_COUNT, -1)
    drawn_points = rays * np.where(np.isnan(nearby_z), z, nearby_z)[..., None]
    return _propagate_errors(surface, camera.rays(pixels) * z[:, None], drawn_points, relative_sigmas, compute, power)


def _propagate_errors(
    surface: Surface,
    points: Array,
    drawn_points: Array,
    relative_sigmas: Array,
    compute: Callable[[Array], Array],
    power: int,
) -> Measurement:
    """Apply `compute`, whose unit is length to `power`, to N x 3 `points` in the camera's frame.

    `drawn_points` broadcasts to DRAW_COUNT x N x 3. The errors of shape and of focal length are added to it here.
    """
    rng = np.random.default_rng(0)
    lengths = np.geomspace(*CORRELATION_LENGTH_RANGE, WAVE_COUNT) * np.median(points[:, 2])
    phases = points @ (rng.standard_normal((3, WAVE_COUNT)) / lengths)
    waves = np.hstack([np.cos(phases), np.sin(phases)]) / math.sqrt(WAVE_COUNT)
    log_depth_errors = relative_sigmas * (rng.standard_normal((DRAW_COUNT, 2 * WAVE_COUNT)) @ waves.T)
    log_focal_errors = surface.relative_focal_sigma * rng.standard_normal((DRAW_COUNT, 1, 1)) * (1, 1, 0)
    value = float(compute(points))
    drawn_values = compute(drawn_points * np.exp(log_depth_errors[..., None] - log_focal_errors))
    scale_sigma = power * abs(value) * (surface.relative_scale_sigma or 0.0)
    sigma = math.sqrt(np.mean((drawn_values - value) ** 2) + scale_sigma**2)
    return Measurement(value, sigma, UNITS[power], scale_sigma)


def _compute_path_length(points: Array) -> Array:
    return np.asarray(np.linalg.norm(np.diff(points, axis=-2), axis=-1).sum(axis=-1))


def _compute_polygon_area(points: Array) -> Array:
    return np.asarray(np.linalg.norm(np.cross(points, np.roll(points, 1, axis=-2)).sum(axis=-2), axis=-1) / 2)


def _compute_plane_distance(points: Array) -> Array:
    centroids = points[..., :-1, :].mean(axis=-2)
    normals = np.linalg.svd(points[..., :-1, :] - centroids[..., None, :], full_matrices=False)[2][..., -1, :]
    signs = -np.sign((normals * centroids).sum(axis=-1))
    return np.asarray(signs * (normals * (points[..., -1, :] - centroids)).sum(axis=-1))
