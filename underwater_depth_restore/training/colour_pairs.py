"""Training pairs for the tone model: a clean scene under random water and through a random camera, and its target.

The target is the scene in white light and well exposed. It retains the haze of distant surfaces and of open water,
because removing that would amplify noise and depth errors. Images are small, because the model sees only statistics.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from ..common import srgb
from ..common.arrays import Array, subsample_rows
from ..common.errors import InputError
from ..common.image_utils import fill_from_nearest, resize_nearest
from ..io.readers.datasets import find_samples_with_depth
from ..restoration.correction import METRIC_STRENGTH, STILL_STRENGTH, VIDEO_STRENGTH, Correction
from ..simulation.noise import sample_log_uniform
from ..water.jerlov import JERLOV, get_attenuation
from ..water.model import OPEN_WATER_RANGE_M, Water
from ..water.samples import PixelSamples, compute_quantiles
from .synthetic_water import TYPE_WEIGHTS

SCENE_SIZE = (128, 96)
PAIR_SIZE = (40, 30)
MAX_SCENE_COUNT = 2000  # Of each data set.
IN_AIR_PROBABILITY = 0.09  # Such an image is its own target.
LAMP_PROBABILITY = 0.2
RETAINED_PATH_FRACTIONS = (0.6, 0.15, 0.0)  # In the target, of the water behind the nearest surfaces, at STRENGTHS.

STRENGTHS = (STILL_STRENGTH, VIDEO_STRENGTH, METRIC_STRENGTH)
GRID_X, GRID_Y = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in PAIR_SIZE))


class CleanScene(NamedTuple):
    albedo: Array  # H x W x 3 linear light at SCENE_SIZE.
    depth_map: Array  # H x W z, +inf for the sky.


class ColourPair(NamedTuple):
    samples: PixelSamples  # The camera's image, with erroneous ranges.
    range_strength: float
    target: Array  # 3 x N sRGB from 0 to 1.
    is_in_air: bool


def load_scenes(directory: Path) -> list[CleanScene]:
    """Read the in-air RGB-D frames or simulated views in `directory`."""
    scenes = []
    for sample in subsample_rows(find_samples_with_depth(directory), MAX_SCENE_COUNT):
        rgb, depth_map, _ = sample.read_arrays()
        assert depth_map is not None
        depth_map = resize_nearest(depth_map, SCENE_SIZE)
        if np.mean((depth_map > 0) & (depth_map < OPEN_WATER_RANGE_M)) > 0.3:
            albedo = srgb.get_linear_table(np.iinfo(rgb.dtype).max, sample.linear)[resize_nearest(rgb, SCENE_SIZE)]
            scenes.append(CleanScene(albedo, fill_from_nearest(depth_map, ~(depth_map > 0))[0]))
    if not scenes:
        raise InputError(f"{directory} has no frame with a finite depth at over 30 % of its pixels")
    return scenes


def draw_pair(rng: Generator, data_sets: list[list[CleanScene]]) -> ColourPair:
    """Each of `data_sets` is equally likely."""
    albedo, ranges = _draw_scene(rng, data_sets)
    strength = rng.choice([*STRENGTHS, rng.random()], p=[0.35, 0.2, 0.35, 0.1])
    is_metric = bool(rng.random() < 2 * strength - 1)
    if is_in_air := rng.random() < IN_AIR_PROBABILITY:
        warmth = rng.uniform(-0.15, 0.6) * np.array([0, -0.6, -1.3]) + rng.normal(0, 0.03, 3)
        image = target = srgb.from_linear(albedo * np.exp(warmth)[:, None])
        ranges = np.minimum(ranges, 20 if is_metric else OPEN_WATER_RANGE_M)
    else:
        water = _draw_water(rng, ranges)
        illumination = _draw_illumination(rng, water)
        backscatter_gain = np.exp(rng.normal(-0.25, 0.3) * GRID_Y.ravel() + 0.12 * _draw_smooth_noise(rng))
        backscatter_gain = backscatter_gain ** (ranges / (ranges + water.reference)) * illumination ** rng.random()
        # Water acts on the sensor's overlapping channels, which the camera's colour matrix then separates.
        crosstalk = rng.uniform(0, 0.35) * (rng.random() < 0.8)
        radiance = water.render_image(
            illumination * (albedo + crosstalk * (albedo.mean(axis=0) - albedo)), ranges, backscatter_gain
        )
        image = _simulate_camera(rng, (radiance - crosstalk * radiance.mean(axis=0)) / (1 - crosstalk))
        retained_fraction = float(np.interp(strength, STRENGTHS, RETAINED_PATH_FRACTIONS))
        target = _render_target(water, albedo * illumination[1] ** 0.7, ranges, backscatter_gain[1], retained_fraction)
        ranges = _perturb_ranges(rng, water, ranges, is_metric)
    samples = PixelSamples(
        srgb.to_linear(image).astype(np.float32),
        ranges.astype(np.float32),
        rng.uniform(0, 0.15) * rng.integers(2) if is_metric else rng.uniform(0.25, 0.6),
        np.arange(len(ranges)),
    )
    return ColourPair(samples, float(strength), target.astype(np.float32), is_in_air)


def _draw_smooth_noise(rng: Generator) -> Array:
    return cv2.resize(rng.standard_normal((3, 4), np.float32), PAIR_SIZE, interpolation=cv2.INTER_CUBIC).ravel()


def _draw_crop(rng: Generator, data_sets: list[list[CleanScene]]) -> CleanScene:
    scenes = data_sets[rng.integers(len(data_sets))]
    width, height = (np.array(SCENE_SIZE) * rng.uniform(0.5, 1)).astype(int)
    left, top = rng.integers(np.subtract(SCENE_SIZE, (width, height)) + 1)
    maps = scenes[rng.integers(len(scenes))]
    crop = CleanScene(*(resize_nearest(values[top:, left:][:height, :width], PAIR_SIZE) for values in maps))
    return crop if np.mean(crop.depth_map < OPEN_WATER_RANGE_M) > 0.2 else _draw_crop(rng, data_sets)


def _draw_scene(rng: Generator, data_sets: list[list[CleanScene]]) -> tuple[Array, Array]:
    """Return 3 x N albedo and N ranges in metres. Half of the scenes have the depth map of another."""
    albedo, depth_map = _draw_crop(rng, data_sets)
    if rng.random() < 0.5:
        depth_map = np.where(depth_map < OPEN_WATER_RANGE_M, _draw_crop(rng, data_sets).depth_map, np.inf)
    ranges = depth_map.ravel()
    is_surface = ranges < OPEN_WATER_RANGE_M
    if is_surface.mean() < 0.1:
        return _draw_scene(rng, data_sets)
    ranges = (ranges / np.median(ranges[is_surface])) ** rng.uniform(0.6, 1.4) * sample_log_uniform(rng, 1.2, 6)
    if rng.random() < 0.2:  # A subject in midwater.
        ranges[(_draw_smooth_noise(rng) < GRID_Y.ravel() * -rng.random()) & (ranges > np.median(ranges) / 2)] = np.inf
    ranges = ranges.clip(0.2, OPEN_WATER_RANGE_M)
    if np.mean(ranges < OPEN_WATER_RANGE_M) < 0.05:
        return _draw_scene(rng, data_sets)

    # The source's own illuminant is replaced. Natural surfaces are slightly warm on average.
    colours: Array = albedo.reshape(-1, 3).T + np.float32(1e-3)
    illuminant = np.mean(colours[:, is_surface] ** 3, axis=1, keepdims=True) ** (1 / 3)
    colours = colours / illuminant ** rng.uniform(0.8, 1)
    # They vary more from yellow to blue than from green to magenta.
    colours[1] *= (colours[0] ** 0.55 * colours[2] ** 0.45 / colours[1]) ** rng.uniform(0, 0.7)
    grey = colours.mean(axis=0)
    colours = grey * (colours / grey) ** rng.uniform(0.7, 1.6)
    white = compute_quantiles(grey[None, is_surface], 0.99)[0, 0]
    shade = 1.2 - np.sqrt(grey / white).clip(0, 1)  # Sand and highlights are nearer to neutral than the rest.
    colours = colours * np.exp(rng.uniform(0, 0.9) * np.array([[0.35], [0], [-0.5]]) * shade)
    return (colours / white).clip(0, 1.5).astype(np.float32), ranges


def _draw_water(rng: Generator, ranges: Array) -> Water:
    name = str(rng.choice(list(JERLOV), p=np.divide(TYPE_WEIGHTS, sum(TYPE_WEIGHTS))))
    reference = float(compute_quantiles(ranges[None, ranges < OPEN_WATER_RANGE_M], 0.35)[0, 0])
    attenuation = (get_attenuation(name) + rng.uniform(0, 0.1)) * np.exp(rng.normal((0.1, 0, 0), 0.2))
    attenuation *= min(sample_log_uniform(rng, 0.5, 2) / (attenuation[1] * reference), 1)
    backscatter = (attenuation + rng.uniform(0.3, 1) * (attenuation[1] - attenuation)) * rng.lognormal(0, 0.35)
    light = np.exp(-np.array(JERLOV[name]) * sample_log_uniform(rng, 0.5, 10))
    light = (light / light.max()).clip(0.05) * np.exp(rng.normal(0, (0.2, 0, 0.3)))
    # Clear water scatters blue most, and sediment scatters all wavelengths.
    scattering = (attenuation[1] / attenuation) ** rng.uniform(0.2, 1.2) * np.exp(rng.normal((-0.4, 0, 0.3), 0.25))
    veiling_light = light * scattering ** rng.choice([1, rng.random()], p=[0.7, 0.3])
    water = Water(attenuation, backscatter, veiling_light * sample_log_uniform(rng, 0.06, 0.8), light)
    if rng.random() < LAMP_PROBABILITY:
        water = replace(water, light=light ** rng.uniform(0, 0.5), lamp=rng.uniform(0.8, 1))
        white = water.compute_direct_signal(np.array([reference]))[:, 0].max()
        water = replace(water, veiling_light=veiling_light * white * sample_log_uniform(rng, 0.02, 0.6))
    return replace(water, decay=rng.uniform(0, 0.15), green_in_red=rng.uniform(0, 0.1), reference=reference)


def _draw_illumination(rng: Generator, water: Water) -> Array:
    """Return 3 x N gains: a lamp's pattern or the lens's vignetting, whose falloff differs between channels."""
    squared_radius = (GRID_X.ravel() - rng.normal(0, 0.3)) ** 2 + (GRID_Y.ravel() - rng.normal(0, 0.3)) ** 2
    falloff = rng.uniform(0, 2 if water.lamp else 0.25) * np.exp(rng.normal((0.05, 0, 0), 0.06))
    return np.asarray(np.exp(-falloff[:, None] * squared_radius), np.float32)


def _simulate_camera(rng: Generator, radiance: Array) -> Array:
    """Return 3 x N sRGB after automatic white balance and exposure, a tone curve, noise and quantisation."""
    radiance = radiance.clip(0)
    if rng.random() < 0.4:
        mean = radiance.mean(axis=1, keepdims=True)
        radiance = radiance * (mean[1] / (mean + 0.02 * mean.max())).clip(0.3, 4) ** rng.random()
    exposure = sample_log_uniform(rng, *((0.03, 0.3) if rng.random() < 0.12 else (0.35, 1.5)))
    image = srgb.from_linear(radiance * exposure / (compute_quantiles(radiance, 0.99).max() + 1e-9))
    if rng.random() < 0.6:
        grey = image.mean(axis=0)
        image = (grey + rng.lognormal(0.05, 0.1) * (image - grey)).clip(0) ** rng.lognormal(0, 0.12)
        image += rng.normal(0, 0.015)
    noise = rng.standard_normal(image.shape) * np.array([[1.5], [0.7], [1]]) * sample_log_uniform(rng, 0.4, 2.5)
    return np.asarray(np.rint(255 * image + noise).clip(0, 255) / 255)


def _render_target(
    water: Water, albedo: Array, ranges: Array, backscatter_gain: Array, retained_fraction: float
) -> Array:
    """Return 3 x N sRGB: the scene in white light behind colourless water, with natural blue or cyan backscatter."""
    nearest = float(compute_quantiles(ranges[None], 0.05)[0, 0].clip(max=water.reference))
    far_path = (ranges - Correction(water).max_range).clip(0)
    path = retained_fraction * (ranges - nearest).clip(0) + (1 - retained_fraction) * far_path
    white = water.compute_direct_signal(np.array([nearest]))[:, 0]
    transmission = water.compute_direct_signal(nearest + path)[1] / white[1]

    balanced = water.veiling_light * water.compute_transmission(np.array([nearest]))[1] / white
    red, _, blue = balanced / balanced[1]
    observed_red, _, observed_blue = water.veiling_light / water.veiling_light[1]
    blue = np.clip(1.15 * blue**0.6 * observed_blue**0.4, 1.0, 4)
    red = min(np.sqrt(red * observed_red), 0.9 / blue)  # More would be purple.
    backscatter = np.array([[red], [1], [blue]]) * min(balanced[1], 1 / blue) * -np.expm1(-water.backscatter[1] * path)
    image = srgb.from_linear(albedo * transmission + backscatter * backscatter_gain, 4)
    (darkest, _), (_, brightest) = np.sort(compute_quantiles(image, 0.004, 0.995), axis=1)[:, :2]
    black = min(0.95 * darkest, 0.4 * brightest)
    return np.asarray(((image - black) / (brightest - black + 1e-6)).clip(0, 1))


def _perturb_ranges(rng: Generator, water: Water, ranges: Array, is_metric: bool) -> Array:
    """Return `ranges` with a depth network's errors: in scale and shape, at edges, and in finding open water."""
    is_open_water = water.compute_transmission(ranges).max(axis=0) < sample_log_uniform(rng, 0.02, 0.1)
    is_open_water |= ranges >= OPEN_WATER_RANGE_M
    if is_metric and rng.random() < 0.5:
        return np.where(is_open_water, OPEN_WATER_RANGE_M, ranges)
    error = 0.3 if is_metric else 1.0
    log_ratio = np.log(np.minimum(ranges / water.reference, rng.uniform(2, 6) / error))
    log_ratio = cv2.GaussianBlur(log_ratio.reshape(GRID_X.shape), (0, 0), rng.uniform(0.5, 1.5)).ravel()
    log_ratio = log_ratio * (1 - error * rng.uniform(-0.1, 0.6)) + error * 0.15 * _draw_smooth_noise(rng)
    reference = water.reference if is_metric else np.sqrt(2 * water.reference) * rng.lognormal(-0.2, 0.3)
    open_fraction = cv2.blur(is_open_water.reshape(GRID_X.shape).astype(np.float32), (3, 3)).ravel()
    is_found = open_fraction > rng.uniform(0.5, 1) + error * 0.25 * _draw_smooth_noise(rng).clip(0)
    return np.asarray(np.where(is_found, OPEN_WATER_RANGE_M, reference * np.exp(log_ratio)))
