"""The scene as one frame sees it: the input of every measurement."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..common.arrays import Array
from ..geometry.camera import ASSUMED_FOCAL_SIGMA, Camera, compute_nearest_indices
from ..io.result_directory import DepthGeometry
from .sampling import sample_bilinear

if TYPE_CHECKING:
    from ..pipeline import Result

UNSCALED_SOURCES = ("guess", "none")
MAX_INTERPOLATED_STEP = 0.01  # A larger relative difference from the nearest pixel's depth is a discontinuity.


@dataclass(frozen=True)
class Surface:
    camera: Camera  # Of the frame, with its distortion.
    # Maps N x 2 pixels (u, v) to N depths z, and N sigmas of log z without the scale's. NaN where there is no surface.
    look_up_depth: Callable[[Array], tuple[Array, Array]]
    relative_scale_sigma: float | None  # Of the log scale. None if the depth is not in metres.
    relative_focal_sigma: float = 0.0

    @classmethod
    def from_result(cls, result: "Result") -> "Surface":
        geometry = DepthGeometry(result.camera, result.is_calibrated, result.scale_error)
        return cls.from_depth_map(result.depth, result.sigma, result.scale_source, geometry)

    @classmethod
    def from_depth_map(cls, depth_map: Array, sigma: Array, scale_source: str, geometry: DepthGeometry) -> "Surface":
        """`depth_map` and `sigma` are as in `Result`, at the size of `geometry.camera`."""
        size = geometry.camera.size
        inverse_depths = np.divide(1, depth_map, np.zeros(depth_map.shape, np.float32), where=depth_map > 0)

        def look_up_depth(pixels: Array) -> tuple[Array, Array]:
            indices = compute_nearest_indices(pixels, size, size)
            nearest = np.where(inverse_depths[indices] > 0, inverse_depths[indices], np.nan)
            interpolated = sample_bilinear(inverse_depths[..., None], pixels.astype(np.float32), 1.0, 1.0)[:, 0]
            is_continuous = np.abs(interpolated / nearest - 1) < MAX_INTERPOLATED_STEP
            shape_variances = (sigma[indices] * nearest) ** 2 - geometry.scale_error**2
            return 1 / np.where(is_continuous, interpolated, nearest), np.sqrt(shape_variances.clip(0))

        scale_sigma = None if scale_source in UNSCALED_SOURCES else geometry.scale_error
        return cls(geometry.camera, look_up_depth, scale_sigma, 0.0 if geometry.is_calibrated else ASSUMED_FOCAL_SIGMA)
