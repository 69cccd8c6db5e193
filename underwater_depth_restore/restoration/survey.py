"""Fitting one water to a whole survey, whose photographs may each have their own exposure."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..common import srgb
from ..common.arrays import Array, get_image_size
from ..common.errors import InputError
from ..common.image_utils import downsample_to_fit, to_srgb_uint8
from ..geometry.camera import get_ray_lengths
from ..inputs.validation import CameraFrame
from ..settings import RestorationSettings
from ..tracking.features import normalise_contrast
from ..water.fitting import fit_water
from ..water.illumination import BASIS_SIZE, compute_flat_field_gains, evaluate_basis
from ..water.illumination_fitting import IlluminationEstimator
from ..water.model import OPEN_WATER_RANGE_M, Water
from ..water.range_bins import NOISE_FLOOR
from ..water.samples import MAX_METRIC_RELATIVE_SIGMA, PixelSamples, sample_pixels
from .correction import Correction
from .online_estimator import build_view
from .patch_tracking import CLIPPED_LEVEL, TRACKING_SIDE_PX
from .planning import estimate_light
from .saved_water import compute_mean_signal

MAX_FRAME_COUNT = 100  # They are spread evenly over the survey.
ITERATION_COUNT = 4


class GreyCard(NamedTuple):
    box: tuple[int, int, int, int]  # Left, top, right and bottom, in pixels.
    reflectance: float


class _View(NamedTuple):
    samples: PixelSamples
    texture: Array | None  # For a still. In video, the illumination field is estimated online.


class Survey:
    """Its memory is bounded for any number of frames."""

    def __init__(self, settings: RestorationSettings) -> None:
        self._settings = settings
        self._views = list[_View]()
        self._frame_count = 0
        self._stride = 1
        self._card: tuple[_View, Array, Array, Array] | None = None  # Its view, colour, range and position.
        self._reflectance = 1.0
        self._online_illumination = np.zeros((3, BASIS_SIZE))

    @property
    def has_card(self) -> bool:
        return self._card is not None

    def select_next_frame(self) -> bool:
        """Return whether to call `add_frame` for the next frame. Call this once for each frame."""
        self._frame_count += 1
        return (self._frame_count - 1) % self._stride == 0

    def add_frame(
        self,
        frame: CameraFrame,
        linear: bool,
        depth_map: Array,
        sigma: Array,
        illumination: Array,
        card: GreyCard | None = None,
    ) -> None:
        """Add `frame`, in `linear` light or sRGB, with its H x W z, its sigma and its `Water.illumination`."""
        samples = sample_pixels(frame.rgb, linear, frame.scene_mask.occlusion_mask, depth_map, sigma, frame.camera)
        grey = to_srgb_uint8(downsample_to_fit(frame.rgb, TRACKING_SIDE_PX), linear)[..., 1]
        view = _View(samples, normalise_contrast(np.ascontiguousarray(grey)) if frame.stamp is None else None)
        self._online_illumination = illumination if illumination.any() else self._online_illumination
        if card:
            self._card = (view, *_measure_card(card, frame, depth_map, linear))
            self._reflectance = card.reflectance
            return
        self._views.append(view)
        if len(self._views) > MAX_FRAME_COUNT:
            self._views = self._views[::2]
            self._stride = 2 * self._stride

    def fit(self) -> Water:
        views = ([self._card[0]] if self._card else []) + self._views
        if not views:
            raise InputError("no frame showed any water to fit")
        illumination = self._online_illumination
        exposures = np.ones(len(views))
        settings = self._settings
        for _ in range(ITERATION_COUNT):
            frames = [view.samples.correct_illumination(illumination) for view in views]
            pooled = _concatenate_samples(frames, exposures)
            water = fit_water(pooled, settings.water_type, settings.veiling_light, settings.lighting)
            water = water.replace_illumination(illumination)
            exposures = _estimate_exposures(frames, pooled, water)
            if not self._online_illumination.any():
                illumination = _estimate_illumination(views, exposures, water)
        correction = Correction(water)
        near = _concatenate_samples(frames, exposures).select_within(correction.max_range)
        water = estimate_light(water, correction.to_reference_range(near.colours, near.ranges))
        water = replace(water, mean_signal=compute_mean_signal(correction, near))
        if self._card:
            _, colour, distance, position = self._card
            observed = (
                water.to_sensor_rgb(colour * compute_flat_field_gains(water.illumination, evaluate_basis(position)))
                / exposures[0]
            )
            apparent_reflectance = (observed - water.compute_backscatter(distance)) / water.compute_direct_signal(
                distance
            )
            if apparent_reflectance.min() <= 0:
                raise InputError(
                    "the grey card is no brighter than the water in front of it: photograph it from nearer"
                )
            water = replace(water, light=water.light * apparent_reflectance[:, 0] / self._reflectance)
        return replace(water, metric=pooled.relative_sigma < MAX_METRIC_RELATIVE_SIGMA)


def _measure_card(card: GreyCard, frame: CameraFrame, depth_map: Array, linear: bool) -> tuple[Array, Array, Array]:
    """Return the card's 3 x 1 linear colour, its range, and its 1 x 2 position in the image."""
    left, top, right, bottom = card.box
    if not (0 <= left < right <= frame.size[0] and 0 <= top < bottom <= frame.size[1]):
        raise InputError(
            "the grey card's box must be left, top, right and bottom within the {}x{} image".format(*frame.size)
        )
    region = np.s_[top:bottom, left:right]
    colour = np.median(srgb.get_linear_table(np.iinfo(frame.rgb.dtype).max, linear)[frame.rgb[region]], axis=(0, 1))
    ranges = (depth_map[region] * get_ray_lengths(frame.camera)[region]).ravel()
    ranges = ranges[(ranges > 0) & (ranges < OPEN_WATER_RANGE_M)]
    if colour.max() > CLIPPED_LEVEL:
        raise InputError("the grey card is blown out: choose a darker patch")
    if not len(ranges):
        raise InputError("the grey card's box has no depth: it is in open water, or under the mask")
    return (
        colour[:, None],
        np.array([np.median(ranges)]),
        np.array([[left + right, top + bottom]]) / 2 / get_image_size(frame.rgb),
    )


def _concatenate_samples(frames: list[PixelSamples], exposures: Array) -> PixelSamples:
    return PixelSamples(
        np.hstack([frame.colours / np.float32(exposure) for frame, exposure in zip(frames, exposures, strict=True)]),
        np.concatenate([frame.ranges for frame in frames]),
        float(np.median([frame.relative_sigma for frame in frames])),
        np.concatenate([frame.cell_indices for frame in frames]),
    )


def _estimate_exposures(frames: list[PixelSamples], pooled: PixelSamples, water: Water) -> Array:
    """Return each frame's green relative to a typical surface's at the same ranges, with a geometric mean of 1."""
    near = pooled.select(np.flatnonzero(pooled.ranges <= water.reference))
    albedo = (
        np.median(
            (near.colours - water.compute_backscatter(near.ranges))[1] / water.compute_direct_signal(near.ranges)[1]
        )
        if len(near.ranges)
        else 0
    )
    expected_greens = (
        max(albedo, 0) * water.compute_direct_signal(frame.ranges)[1] + water.compute_backscatter(frame.ranges)[1]
        for frame in frames
    )
    log_exposures = np.array(
        [
            np.mean(np.log((frame.colours[1] + NOISE_FLOOR) / (expected + NOISE_FLOOR)))
            for frame, expected in zip(frames, expected_greens, strict=True)
        ]
    )
    return np.asarray(np.exp(log_exposures - log_exposures.mean()))


def _estimate_illumination(views: list[_View], exposures: Array, water: Water) -> Array:
    estimator = IlluminationEstimator()
    correction = Correction(water)
    for view, exposure in zip(views, exposures, strict=True):
        if view.texture is not None and estimator.register_view(view.texture):
            estimator.add_view(build_view(_concatenate_samples([view.samples], np.array([exposure])), correction), 1)
    return estimator.coefficients
