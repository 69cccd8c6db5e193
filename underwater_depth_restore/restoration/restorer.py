"""Restoration for one camera: fit the water, plan a correction, smooth it over time, and apply it."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ..common.arrays import Array
from ..common.clock import FrameClock
from ..common.image_utils import resize_nearest
from ..common.threads import run_concurrently
from ..geometry.camera import get_ray_lengths
from ..inputs.mask import is_repeated
from ..inputs.validation import CameraFrame
from ..settings import RestorationSettings
from ..tracking.flow import Flow
from ..water.model import OPEN_WATER_RANGE_M, Water
from ..water.samples import MAX_METRIC_RELATIVE_SIGMA, MIN_RANGE_M, sample_pixels
from ..water.water_file import read_water
from .apply import CorrectionTables, to_output_encoding
from .denoising import Denoiser
from .motion import FrameMotion
from .online_estimator import OnlineWaterEstimator
from .open_water import compute_blend_maps, smooth_open_water
from .saved_water import build_linear_correction, build_survey_correction, normalise_exposure
from .smoothing import Estimate, FrameStatistics, SmoothedEstimate

UNKNOWN_WATER = replace(Water.from_type("II"), metric=False)  # Until a frame shows any.
STATISTICS_SIZE = (32, 24)


class Restorer:
    """Its `settings` may be replaced by ones that differ only in `strength`."""

    def __init__(self, settings: RestorationSettings, water: Water | None = None) -> None:
        """`water` is applied unchanged, instead of `settings.water_file` or an estimate."""
        self.settings = settings
        if water is None and settings.water_file:
            water = read_water(Path(settings.water_file).expanduser())
        self.saved_water = water
        build_correction = build_linear_correction if settings.linear_output else build_survey_correction
        self._saved_correction = build_correction(water) if water else None
        # With both a saved water and a locked exposure, every frame gets the same correction, however dark it is.
        self._fixed_tables = None
        if self._saved_correction and settings.lock_exposure:
            self._fixed_tables = CorrectionTables.from_correction(self._saved_correction, settings.linear_output)
        self.reset()

    def reset(self) -> None:
        """Discard all state from earlier frames."""
        self._clock = FrameClock()
        self._elapsed: float | None = None
        self._previous: tuple[Array, Array] | None = None  # The last frame's thumbnail and depth map.
        self._start_sequence()

    def _start_sequence(self) -> None:
        self._smoothed: SmoothedEstimate | None = None
        self._estimator = OnlineWaterEstimator()
        self._motion = FrameMotion(self.settings.linear_input)
        self._denoiser = Denoiser()

    def fit(self, frame: CameraFrame, depth_map: Array, sigma: Array, flow: Flow | None = None) -> Water:
        """Update the estimate with `frame`, and return the water.

        `depth_map` is its H x W z, `sigma` is of any size, and `flow` is from the previous frame, if already known.
        """
        self._elapsed = self._clock.advance(frame.stamp)
        is_locked = self.settings.lock_exposure
        depth_map = self._select_depth(frame, depth_map)
        self._previous = frame.scene_mask.thumbnail, depth_map
        if self._elapsed is None and not is_locked:
            self._start_sequence()
        self._motion.add_frame(frame, flow)
        if not frame.scene_mask.invalid_exposure and not self._fixed_tables:
            estimate = partial(self._estimate_correction, frame, depth_map, sigma)
            statistics = _compute_frame_statistics(frame, depth_map)
            if self._smoothed is None:
                self._smoothed = SmoothedEstimate(estimate(), statistics)
            elif is_locked:  # A still has no previous frame, so its depth is not smoothed.
                self._smoothed.advance_depth(statistics, math.inf if self._elapsed is None else self._elapsed)
            elif self._elapsed is not None:
                self._smoothed.advance(estimate, statistics, self._elapsed)
        if self.saved_water or not self._smoothed:
            return self.saved_water or UNKNOWN_WATER
        return replace(self._smoothed.water, metric=self._smoothed.relative_depth_sigma < MAX_METRIC_RELATIVE_SIGMA)

    def restore(self, frame: CameraFrame, depth_map: Array) -> Array:
        """Return `frame` restored with the current estimate. Masked pixels and black borders are unchanged."""
        settings = self.settings
        tables = self._fixed_tables
        depth_factor = 1.0
        if self._smoothed and not frame.scene_mask.invalid_exposure:
            tables = self._smoothed.tables
            depth_factor = 1.0 if self.saved_water else self._smoothed.depth_factor
        if tables is None or not settings.strength:
            return to_output_encoding(frame.rgb, settings).copy()
        depth_map = self._select_depth(frame, depth_map)
        apply_tables = partial(
            tables.apply, frame.rgb, depth_map, get_ray_lengths(frame.camera), settings, depth_factor
        )
        passthrough_mask = frame.scene_mask.compute_passthrough_mask(frame.rgb)
        if settings.linear_output:
            restored = apply_tables()
        else:
            jobs = apply_tables, partial(compute_blend_maps, tables, frame, depth_map)
            restored, blend_maps = run_concurrently(jobs, settings.threads > 1)
            if blend_maps is not None:
                smooth_open_water(restored, blend_maps, frame, settings)
            if self._elapsed is not None and not self.saved_water:
                if passthrough_mask is not None:  # It must not count as noise or motion.
                    cv2.subtract(restored, restored, restored, passthrough_mask)
                self._denoiser.denoise(restored, self._elapsed, self._motion.get_flow, settings.threads)
        if settings.strength < 1:
            restored = cv2.addWeighted(
                restored, settings.strength, to_output_encoding(frame.rgb, settings), 1 - settings.strength, 0
            )
        if passthrough_mask is not None:
            cv2.copyTo(to_output_encoding(frame.rgb, settings), passthrough_mask, restored)
        return restored

    def _select_depth(self, frame: CameraFrame, depth_map: Array) -> Array:
        """A frozen camera's frame has no depth, but the last depth map still fits its image."""
        if self._previous is None or self._elapsed is None or not np.isnan(depth_map[0, 0]):
            return depth_map
        thumbnail, previous = self._previous
        is_frozen = is_repeated(frame.scene_mask.thumbnail, thumbnail) and np.isnan(depth_map).all()
        return previous if is_frozen and previous.shape == depth_map.shape else depth_map

    def _estimate_correction(self, frame: CameraFrame, depth_map: Array, sigma: Array) -> Estimate:
        samples = sample_pixels(
            frame.rgb, self.settings.linear_input, frame.scene_mask.occlusion_mask, depth_map, sigma, frame.camera
        )
        if self._saved_correction:
            correction = normalise_exposure(self._saved_correction, samples)
        else:
            flow = self._motion.pop_accumulated_flow()
            correction = self._estimator.estimate_correction(frame, samples, flow, self.settings)
        tables = CorrectionTables.from_correction(correction, self.settings.linear_output)
        return Estimate(tables, correction.water, samples.relative_sigma)


def _compute_frame_statistics(frame: CameraFrame, depth_map: Array) -> FrameStatistics:
    visible_mask = None
    occlusion_mask = frame.scene_mask.occlusion_mask
    if occlusion_mask is not None:  # Resized as the image is, so that no sample includes an occluded pixel.
        visible_mask = (cv2.resize(255 * occlusion_mask.view(np.uint8), STATISTICS_SIZE) == 0).view(np.uint8)
    colour = (
        np.array(cv2.mean(cv2.resize(frame.rgb, STATISTICS_SIZE), visible_mask)[:3]) / np.iinfo(frame.rgb.dtype).max
    )
    z = resize_nearest(depth_map, STATISTICS_SIZE)
    foreground_z = z[(z > MIN_RANGE_M) & (z < OPEN_WATER_RANGE_M)]
    return FrameStatistics(colour, float(np.log(foreground_z).mean()) if len(foreground_z) else None)
