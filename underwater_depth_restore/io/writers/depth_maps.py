"""Depth and sigma as 16-bit PNG files, with text chunks that record whether the scale is metric."""

import numpy as np

from ...common.arrays import Array
from ..images import to_millimetres
from ..png import encode_png
from ..result_directory import GEOMETRY_KEYWORD, DepthGeometry

MAX_SIGMA_MM = 65535


def encode_depth_maps(
    depth_m: Array, sigma_m: Array, scale_source: str, geometry: DepthGeometry | None = None
) -> tuple[bytes, bytes]:
    """Return the depth PNG and the sigma PNG, both in millimetres. Sigma is 0 wherever depth is 0.

    `depth_m` is H x W depth along the optical axis, and `sigma_m` is its H x W standard deviation.
    """
    depth_mm = to_millimetres(depth_m)
    sigma_mm = np.fmin(np.ceil(sigma_m * 1000), MAX_SIGMA_MM).astype(np.uint16)  # NaN becomes the maximum.
    sigma_mm[depth_mm == 0] = 0
    unit = "NOT METRIC: millimetres at a guessed scale" if scale_source == "guess" else "millimetres"
    chunks = {"scale_source": scale_source} | ({GEOMETRY_KEYWORD: geometry.to_json()} if geometry else {})
    return (
        _encode_png(depth_mm, {"Description": f"Depth along the optical axis, {unit}", **chunks}),
        _encode_png(sigma_mm, {"Description": f"Standard deviation of depth, {unit}", **chunks}),
    )


def _encode_png(image: Array, text_chunks: dict[str, str]) -> bytes:
    return encode_png(image, (f"tEXt{keyword}\0{text}".encode("latin-1") for keyword, text in text_chunks.items()))
