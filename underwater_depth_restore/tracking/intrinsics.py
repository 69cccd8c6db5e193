"""The focal length and radial distortion of an uncalibrated camera, as parameters of the bundle adjustment.

The two intrinsics are corrections to the assumed camera, as in `bundle_adjustment`.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..common.arrays import Array
from ..geometry.camera import Camera
from .bundle_adjustment import InformationForm, compute_rays


@dataclass(frozen=True)
class IntrinsicsConfig:
    prior_sigmas: tuple[float, float] = (0.2, 0.07)
    # The bias that a rolling shutter, stabilisation or refraction leaves, however many frames are seen.
    model_error_sigmas: tuple[float, float] = (0.15, 0.08)
    limits: tuple[float, float] = (math.log(2.5), 0.6)
    window_weight: float = 0.03  # Of each window's information in the running total. Windows overlap.
    retention: float = 0.995  # Of that total at each keyframe.
    min_published_change: float = 0.03  # Each new `Camera` costs new ray and undistortion maps.


CONFIG = IntrinsicsConfig()
FIXED_INFORMATION = 1e12


class IntrinsicsEstimator:
    def __init__(self) -> None:
        self.values = np.zeros(2)
        self._published_values = (0.0, 0.0)
        self.reset()

    def reset(self) -> None:
        """Discard the information so far, as after a zoom."""
        self._total = InformationForm(np.zeros((2, 2)), np.zeros(2))

    def get_prior(self, is_calibrated: bool) -> InformationForm:
        """On increments to `values`."""
        if is_calibrated:
            return InformationForm(FIXED_INFORMATION * np.eye(2), -FIXED_INFORMATION * self.values)
        matrix = self._total.matrix + np.diag(np.power(CONFIG.prior_sigmas, -2.0))
        return InformationForm(matrix, self._total.vector - matrix @ self.values)

    @property
    def focal_sigma(self) -> float:
        """Of the log of the estimated focal length."""
        variance = np.linalg.inv(self.get_prior(is_calibrated=False).matrix)[0, 0]
        return math.sqrt(variance + CONFIG.model_error_sigmas[0] ** 2)

    def update(self, values: Array, covariance: Array) -> Array:
        """Take a window's posterior, which was computed with `get_prior`.

        covariance: D x D, of its camera parameters. It is returned with the effect of the model error added.
        """
        information = np.linalg.inv(covariance[-2:, -2:])
        prior = self.get_prior(is_calibrated=False)
        window = InformationForm(information - prior.matrix, information @ values - self._total.vector)
        self._total = self._total.add(self._total, CONFIG.retention - 1).add(window, CONFIG.window_weight)
        self.values = values.clip(-np.array(CONFIG.limits), CONFIG.limits)
        if np.abs(self.values - self._published_values).max() > CONFIG.min_published_change:
            self._published_values = self.values[0], self.values[1]
        sensitivity = covariance[:, -2:] @ information * CONFIG.model_error_sigmas
        return np.asarray(covariance + sensitivity @ sensitivity.T)

    def get_camera(self, assumed: Camera) -> Camera:
        """The `assumed` pinhole camera with the estimated intrinsics, in OpenCV's distortion model."""
        return _correct_camera(assumed, self._published_values) if any(self._published_values) else assumed


@lru_cache(maxsize=4)
def _correct_camera(assumed: Camera, intrinsics: tuple[float, float]) -> Camera:
    factor = math.exp(intrinsics[0])
    radii = np.linspace(0.05, 1.05, 16) * math.hypot(assumed.cx / assumed.fx, assumed.cy / assumed.fy)
    slopes = np.maximum.accumulate(compute_rays(np.column_stack([radii, 0 * radii]), np.array(intrinsics))[:, 0])
    k1, k2 = np.linalg.lstsq(slopes[:, None] ** np.array([3, 5]), radii / factor - slopes, rcond=None)[0]
    return replace(assumed, fx=factor * assumed.fx, fy=factor * assumed.fy, distortion=(k1, k2, 0, 0))
