"""Corrections that depend on a water alone. Only the exposure differs between frames, so colours are comparable."""

from dataclasses import replace
from functools import cache

import numpy as np

from ..common.arrays import Array
from ..water.model import OPEN_WATER_RANGE_M, Water
from ..water.range_bins import NOISE_FLOOR
from ..water.samples import PixelSamples, compute_quantiles
from .correction import Correction
from .tone_mapping import KNOTS, ToneMapping, compute_lift
from .tone_model import compute_depth_confidence, predict_tone_mapping

# Automatic exposure puts this quantile of the scene's brightness at this linear level.
EXPOSURE_QUANTILE = 0.99
EXPOSURE_LEVEL = 0.9
MIN_EXPOSURE = 0.02
DARK_QUANTILE = 0.02
# Depth with no measured scale does not show a change of range between frames, but their mean colour does. So this
# fraction of a frame's cast relative to the survey is removed.
CAST_WEIGHT = 0.8
MAX_CAST_GAIN = 1.6
MID_GREY = 0.18
MID_TONE = 0.46  # The mean sRGB level of a well-exposed image.
MAX_SURFACE_KNOT = 0.75  # Of KNOTS. Up to here, the water alone determines how colour depends on range.


def build_linear_correction(water: Water) -> Correction:
    """Return the model's exact inverse, with no flat-field correction."""
    return Correction(water.replace_illumination(0 * water.illumination), is_linear_inverse=True)


def build_survey_correction(water: Water, linear_output: bool = False) -> Correction:
    """Return the correction that the tone model predicts for a typical scene under `water`, with neutral greys."""
    correction = Correction(water)
    greys = water.render_image(np.tile([0, MID_GREY, 1], (3, 1)), np.full(3, water.reference))
    if linear_output:
        return replace(correction, tone_mapping=ToneMapping.from_levels(greys[:, 0], greys[:, 2].clip(1e-3)))
    albedo, relative_ranges = _make_typical_scene()
    ranges = np.minimum(water.reference * relative_ranges, OPEN_WATER_RANGE_M)
    samples = PixelSamples(water.render_image(albedo, ranges).clip(0), ranges, 0.0, np.arange(len(ranges)))
    tone = predict_tone_mapping(correction, samples, correction.to_reference_range(samples.colours, ranges))
    knot_indices = np.where(KNOTS < MAX_SURFACE_KNOT, np.searchsorted(KNOTS, 0.5), np.arange(len(KNOTS)))
    tone = replace(tone, gains=tone.gains[:, knot_indices], offsets=tone.offsets[:, knot_indices])
    grey = replace(correction, tone_mapping=tone).restore_colours(greys, np.full(3, water.reference))[:, 1]
    return replace(correction, tone_mapping=replace(tone, lift=tone.lift * compute_lift(grey, np.full(3, MID_TONE))))


def normalise_exposure(correction: Correction, samples: PixelSamples) -> Correction:
    """Return `correction`, which is from either function above, adapted to the exposure of `samples`."""
    water = correction.water
    tone = correction.tone_mapping
    samples = samples.correct_illumination(water.illumination)
    colours = correction.to_reference_range(samples.colours, samples.ranges)
    if correction.is_linear_inverse:
        return replace(correction, tone_mapping=replace(tone, gains=tone.gains / _estimate_exposure(colours[1])))
    reference = np.array([water.reference])
    black = water.to_image_rgb(water.compute_backscatter(reference))
    exposure = _estimate_exposure((colours / (black + water.compute_direct_signal(reference)))[1:].max(axis=0))
    # A longer exposure brightens the backscatter too, but never above the darkest surfaces in view.
    backscatter_ratios = samples.colours[1:2] / (water.compute_backscatter(samples.ranges)[1:2] + 1e-6)
    backscatter_gain = min(compute_quantiles(backscatter_ratios, DARK_QUANTILE)[0, 0], exposure)
    correction = replace(correction, water=replace(water, veiling_light=backscatter_gain * water.veiling_light))
    gains = np.full((3, 1), 1 / exposure)
    if water.mean_signal.any():
        ratios = water.mean_signal.clip(NOISE_FLOOR) / compute_mean_signal(correction, samples)
        weight = CAST_WEIGHT * (1 - compute_depth_confidence(samples.relative_sigma))
        gains *= (ratios / ratios[1]).clip(1 / MAX_CAST_GAIN, MAX_CAST_GAIN)[:, None] ** weight
    offsets = tone.offsets + tone.gains * black * (1 - backscatter_gain * gains)
    correction = replace(correction, tone_mapping=replace(tone, gains=gains * tone.gains, offsets=offsets))
    brightness = correction.restore_colours(samples.colours, samples.ranges).mean(axis=0)
    mean = np.average(brightness, weights=0.05 + samples.foreground_mask)
    lift = tone.lift * compute_lift(mean, (mean + MID_TONE) / 2)
    return replace(correction, tone_mapping=replace(correction.tone_mapping, lift=lift))


def compute_mean_signal(correction: Correction, samples: PixelSamples) -> Array:
    """Return the mean linear RGB of the surfaces in `samples` at the reference range, without backscatter."""
    water = correction.water
    near = samples.select_within(correction.max_range)
    black = water.to_image_rgb(water.compute_backscatter(np.array([water.reference])))
    return np.asarray((correction.to_reference_range(near.colours, near.ranges) - black).mean(axis=1).clip(NOISE_FLOOR))


def _estimate_exposure(brightness: Array) -> float:
    return max(compute_quantiles(brightness[None], EXPOSURE_QUANTILE)[0, 0] / EXPOSURE_LEVEL, MIN_EXPOSURE)


@cache
def _make_typical_scene() -> tuple[Array, Array]:
    """Return 3 x N albedo that is grey on average, and N ranges relative to the reference range, some infinite."""
    rng = np.random.default_rng(0)
    brightness, warmth, green, position = rng.uniform(-1, 1, (4, 1500))
    brightness = (0.47 + 0.53 * np.arcsin(brightness) / (np.pi / 2)).clip(0) ** 2.2
    albedo = brightness * np.exp(np.array([0.35 * warmth, 0.1 * green, -0.35 * warmth]))
    return albedo, np.where(position < 0.75, 2 ** (position + 0.3), np.inf)
