"""Metric depth and true colour from one underwater camera."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .common.errors import InputError
    from .geometry.camera import Camera
    from .geometry.stereo_camera import StereoCamera
    from .mapping.measuring import measure_area, measure_length, measure_plane_distance, measure_rugosity
    from .mapping.surface import Surface
    from .mapping.surface_sources import open_surface
    from .pipeline import Pipeline, Result
    from .settings import Settings

__all__ = [
    "Camera",
    "InputError",
    "Pipeline",
    "Result",
    "Settings",
    "StereoCamera",
    "Surface",
    "measure_area",
    "measure_length",
    "measure_plane_distance",
    "measure_rugosity",
    "open_surface",
]
_MODULES = {
    "Camera": "geometry.camera",
    "InputError": "common.errors",
    "Pipeline": "pipeline",
    "Result": "pipeline",
    "Settings": "settings",
    "StereoCamera": "geometry.stereo_camera",
    "Surface": "mapping.surface",
    "measure_area": "mapping.measuring",
    "measure_length": "mapping.measuring",
    "measure_plane_distance": "mapping.measuring",
    "measure_rugosity": "mapping.measuring",
    "open_surface": "mapping.surface_sources",
}


def __getattr__(name: str) -> Any:
    """Import exports lazily: Numba is slow to load, and entry points must limit BLAS threads before NumPy loads."""
    if name in _MODULES:
        return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
