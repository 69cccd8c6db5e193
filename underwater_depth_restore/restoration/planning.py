"""From a fitted water and a frame's samples to a `Correction`."""

from dataclasses import replace

import numpy as np

from ..common.arrays import Array
from ..settings import RestorationSettings
from ..water.model import Water
from ..water.range_bins import NOISE_FLOOR
from ..water.samples import PixelSamples, compute_quantiles
from .correction import METRIC_STRENGTH, Correction
from .saved_water import EXPOSURE_LEVEL, EXPOSURE_QUANTILE, build_survey_correction
from .shadows import compute_shadow_gains
from .tone_mapping import ToneMapping
from .tone_model import compute_depth_confidence, compute_features, predict_tone_mapping

GREY_WORLD_WEIGHT = 0.6  # How far the light's colour is that of the scene's mean, rather than of its highlights.


def plan_correction(
    water: Water, samples: PixelSamples, min_strength: float, settings: RestorationSettings
) -> Correction:
    """Return the correction for `samples`. `min_strength` is the range strength for depth with no measured scale."""
    confidence = 1 if settings.has_water_prior else compute_depth_confidence(samples.relative_sigma)
    correction = Correction(water, min_strength + confidence * (METRIC_STRENGTH - min_strength))
    colours = correction.to_reference_range(samples.colours, samples.ranges)
    water = estimate_light(water, colours[:, samples.ranges <= max(correction.max_range, samples.ranges.min())])
    if settings.water_type != "auto" or settings.veiling_light:  # A fit to the frame would cancel these settings.
        return build_survey_correction(water, settings.linear_output)
    if settings.linear_output:
        stretch = compute_features(correction, samples, colours)[1]
        tone_mapping = ToneMapping.from_levels(stretch.black, stretch.white)
    else:
        tone_mapping = predict_tone_mapping(correction, samples, colours)
        if not settings.lock_exposure:  # This frame's shadows would stay in all later frames.
            correction = replace(correction, shadow_gains=compute_shadow_gains(samples._replace(colours=colours)))
    return replace(correction, tone_mapping=tone_mapping, water=water)


def estimate_light(water: Water, colours: Array) -> Water:
    """Return `water` with the `light` that white-balances and exposes 3 x N `colours` at the reference range."""
    reference = np.array([water.reference])
    direct_signal = water.to_sensor_rgb(colours) - water.compute_backscatter(reference).astype(np.float32)
    highlight = compute_quantiles(direct_signal, EXPOSURE_QUANTILE)[0].clip(NOISE_FLOOR)
    mean = direct_signal.mean(axis=1).clip(NOISE_FLOOR)
    white = highlight * (mean / mean[1] * highlight[1] / highlight) ** GREY_WORLD_WEIGHT / EXPOSURE_LEVEL
    return replace(water, light=water.light * white / water.compute_direct_signal(reference)[:, 0].clip(1e-4))
