"""Priors on square fiducial markers of known size: ArUco and AprilTag.

Dark quadrilaterals are found once, and compared with the codes of all of OpenCV's dictionaries. Its own detector would
repeat the search for each family, and its results differ between versions 4.5 and 5.

One 4 x 4 pattern in 15 is a valid code, so a marker must also correlate with the rendered image of its code, including
the black border and the white margin. That alignment gives its corners too.
"""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.image_utils import downsample_to_fit
from ..geometry.camera import Camera, rescale_pixels

# Each smaller ArUco dictionary is a prefix of the one with 1000 codes. OpenCV has ARUCO_MIP_36h12 from 4.8.
FAMILIES = (
    "4X4_1000", "5X5_1000", "6X6_1000", "7X7_1000", "ARUCO_ORIGINAL", "ARUCO_MIP_36h12",
    "APRILTAG_16h5", "APRILTAG_25h9", "APRILTAG_36h10", "APRILTAG_36h11",
)  # fmt: skip
MAX_BIT_ERRORS = {4: 0, 5: 0, 6: 1, 7: 3}  # By the number of bits on a side.
# Between a code with its border and the aligned cells. A short code is often matched by chance, as by a stained tile.
MIN_CELL_CORRELATIONS = {4: 0.95, 5: 0.9, 6: 0.85, 7: 0.8}
UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]], np.float32)  # Clockwise in the image.


@dataclass(frozen=True)
class MarkerConfig:
    search_side: int = 1280  # The longer side of the image in which quadrilaterals are found.
    threshold_window: int = 15  # Of the adaptive threshold, in pixels.
    polygon_tolerance: float = 0.05  # As a fraction of a contour's length.
    max_candidates: int = 100  # The largest quadrilaterals are decoded. A net or a tiled wall has thousands.
    max_markers: int = 12
    min_cell_px: float = 1.7
    min_contrast: float = 8.0  # Between the white margin and the black border, in grey levels.
    min_bit_contrast: float = 0.5  # That of the brightest bit, as a fraction of it. A plain tile has none.
    template_cell_px: int = 6
    min_correlation: float = 0.85
    edge_sigma_px: float = 0.2  # Of the length of a side.


CONFIG = MarkerConfig()


def measure_markers(rgb: Array, camera: Camera, marker_size: float) -> Array:
    """Return N x 4 priors (u, v, z, sigma) on the markers in 8-bit `rgb`, whose black squares are `marker_size` m."""
    priors = [_compute_priors(corners, camera, marker_size) for corners in find_markers(rgb)]
    return np.concatenate([np.empty((0, 4)), *priors])


def find_markers(rgb: Array) -> list[Array]:
    """Return the 4 x 2 corners, in pixels, of the black square of each marker in 8-bit `rgb`."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    markers: list[Array] = []
    for quad in _find_quadrilaterals(grey):
        centre = quad.mean(axis=0).tolist()
        if any(cv2.pointPolygonTest(corners, centre, False) > 0 for corners in markers):
            continue
        if (bits := _decode_bits(grey, quad)) is not None and (corners := _align_code(grey, quad, bits)) is not None:
            markers.append(corners)
            if len(markers) == CONFIG.max_markers:
                break
    return markers


def get_family_codes(family: str) -> Array:
    """Return the N x 4 x B x B bits of the N markers of `family`, each in its four rotations. White is 1."""
    dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, f"DICT_{family}"))
    side = dictionary.markerSize
    packed = dictionary.bytesList.reshape(len(dictionary.bytesList), 4, -1).copy()
    packed[..., -1] <<= -(side**2) % 8  # The last byte's bits are right-aligned.
    return np.unpackbits(packed, axis=2, count=side**2).reshape(-1, 4, side, side)


def add_border(bits: Array) -> Array:
    """Return the cells of the marker with B x B `bits`, with its black border and one cell of white margin."""
    return np.pad(np.pad(bits, 1), 1, constant_values=1)


@cache
def _get_codebooks() -> dict[int, Array]:
    """Return N x B x B codes, by the number of bits B on a side."""
    families = [get_family_codes(name) for name in FAMILIES if hasattr(cv2.aruco, f"DICT_{name}")]
    return {
        side: np.concatenate([codes.reshape(-1, side, side) for codes in families if codes.shape[-1] == side])
        for side in MAX_BIT_ERRORS
    }


def _find_quadrilaterals(grey: Array) -> list[Array]:
    """Return the 4 x 2 clockwise corners of dark quadrilaterals in `grey`, largest first."""
    reduced = downsample_to_fit(grey, CONFIG.search_side)
    dark_mask = cv2.adaptiveThreshold(
        reduced, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, CONFIG.threshold_window, CONFIG.min_contrast / 2
    )
    min_side_px = CONFIG.min_cell_px * (min(MAX_BIT_ERRORS) + 2)
    quads = []
    for contour in cv2.findContours(dark_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        # The contour of a hole has the opposite orientation.
        if len(contour) > 3 * min_side_px and cv2.contourArea(contour, oriented=True) < -(min_side_px**2):
            polygon = cv2.approxPolyDP(contour, CONFIG.polygon_tolerance * len(contour), closed=True)
            if len(polygon) == 4 and cv2.isContourConvex(polygon):
                quads.append(polygon[::-1, 0].astype(np.float32))
    quads.sort(key=cv2.contourArea, reverse=True)
    return [
        # A contour joins the centres of the outermost dark pixels, which are half a pixel inside the edge.
        rescale_pixels(
            quad + 0.5 * np.sign(quad - quad.mean(axis=0)), get_image_size(reduced), get_image_size(grey)
        ).astype(np.float32)
        for quad in quads[: CONFIG.max_candidates]
    ]


def _sample_cells(grey: Array, quad: Array, side: int, cell_px: int) -> tuple[Array, Array]:
    """Return the frontal view of a marker with `side` bits and one cell of margin, and its homography to `grey`."""
    size = (side + 4) * cell_px
    square = (UNIT_SQUARE * (side + 2) * cell_px + (size - 1) / 2).astype(np.float32)
    homography = cv2.getPerspectiveTransform(square, quad)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(grey, homography, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE), homography


def _decode_bits(grey: Array, quad: Array) -> Array | None:
    """Return the B x B code that the cells within `quad` match with the largest margin, or None."""
    best_code = None
    best_margin = 0.0
    shortest_side_px = np.linalg.norm(quad - np.roll(quad, 1, axis=0), axis=1).min()
    for side, codes in _get_codebooks().items():
        if shortest_side_px < CONFIG.min_cell_px * (side + 2):
            break
        cells = _sample_cells(grey, quad, side, 1)[0].astype(float)
        black = (cells[1:-1, 1:-1].sum() - cells[2:-2, 2:-2].sum()) / (4 * side + 4)
        white = (cells.sum() - cells[1:-1, 1:-1].sum()) / (4 * side + 12)
        values = cells[2:-2, 2:-2]
        if white - black < CONFIG.min_contrast or values.max() - black < CONFIG.min_bit_contrast * (white - black):
            continue
        threshold = (black + values.max()) / 2
        error_counts = np.count_nonzero(codes != (values > threshold), axis=(1, 2))
        margin = np.abs(values - threshold).mean()
        if error_counts.min() <= MAX_BIT_ERRORS[side] and margin > best_margin:
            best_code = codes[error_counts.argmin()]
            best_margin = margin
    return best_code


def _align_code(grey: Array, quad: Array, bits: Array) -> Array | None:
    """Return `quad` refined by aligning the image of `bits` with `grey`, or None if they do not correlate."""
    cell_px = CONFIG.template_cell_px
    patch, homography = _sample_cells(grey, quad, len(bits), cell_px)
    template = np.kron(add_border(bits), np.ones((cell_px, cell_px))).astype(np.float32)
    blur_sigma = np.hypot(0.5, 0.8 * cell_px * (len(bits) + 2) / np.sqrt(cv2.contourArea(quad)))
    inset = cell_px // 2  # Only the inner half of the white margin is required.
    template = cv2.GaussianBlur(template, (0, 0), blur_sigma)[inset:-inset, inset:-inset]
    warp = np.array([[1, 0, inset], [0, 1, inset], [0, 0, 1]], np.float32)
    criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3
    try:
        correlation, warp = cv2.findTransformECC(
            template, patch.astype(np.float32), warp, cv2.MOTION_HOMOGRAPHY, criteria, np.ones_like(patch), 3
        )
    except cv2.error:  # The alignment diverged.
        return None
    square = UNIT_SQUARE * (len(bits) + 2) * cell_px + (len(template) - 1) / 2
    corners = cv2.perspectiveTransform(square[None], homography @ warp)[0]
    if correlation < CONFIG.min_correlation:
        return None
    cells = _sample_cells(grey, corners, len(bits), 1)[0][1:-1, 1:-1]
    cell_correlation = cv2.matchTemplate(cells, np.pad(bits, 1), cv2.TM_CCOEFF_NORMED).item()
    return corners if cell_correlation >= MIN_CELL_CORRELATIONS[len(bits)] else None


def _compute_priors(corners: Array, camera: Camera, marker_size: float) -> Array:
    """Return priors at a marker's centre, and halfway to each corner.

    A small square has two poses that fit about equally, with opposite tilts. Sigma covers both.
    """
    square = np.column_stack([UNIT_SQUARE * marker_size, np.zeros(4)]).astype(float)
    _, rotations, translations, errors = cv2.solvePnPGeneric(
        square, camera.rays(corners)[:, :2].copy(), np.eye(3), None, flags=cv2.SOLVEPNP_IPPE
    )
    samples = np.vstack([np.zeros(3), square / 2])
    points = np.array([samples @ cv2.Rodrigues(r)[0].T + t.T for r, t in zip(rotations, translations, strict=True)])
    if not len(points) or not np.isfinite(points).all():
        return np.empty((0, 4))
    costs = 4 * np.square(np.ravel(errors) * camera.fx / CONFIG.edge_sigma_px)
    weights = np.exp((costs.min() - costs) / 2)
    mean_points = np.average(points, axis=0, weights=weights)
    z = mean_points[:, 2]
    tilt_variance = np.average(np.square(points[..., 2] - z), axis=0, weights=weights)
    sigma = np.sqrt(np.square(z * CONFIG.edge_sigma_px) / cv2.contourArea(corners) + tilt_variance)
    pixels, is_visible = camera.project(mean_points)
    return np.asarray(np.column_stack([pixels, z, sigma])[is_visible])
