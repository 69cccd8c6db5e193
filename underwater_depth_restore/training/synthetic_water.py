"""Random water and lighting over in-air views: `water.model`'s image formation, batched on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..water.jerlov import JERLOV, get_attenuation
from .image_ops import blur_images, compute_masked_mean, get_coordinates, get_size, resize_images
from .randomness import BatchRandom, get_constant
from .views import MAX_SURFACE_M, OPEN_WATER_M, Views

TYPE_WEIGHTS = (2, 2, 3, 4, 4, 3, 2, 1, 0.6, 0.4)  # Of the Jerlov types. Cameras are mostly used in clearer water.
TYPE_COEFFICIENTS = tuple((tuple(get_attenuation(name).tolist()), tuple(JERLOV[name])) for name in JERLOV)
MAX_OPTICAL_DEPTH = 2.0  # In green, at a view's typical depth: real footage keeps its subject visible.
LAMP_PROBABILITY = 0.25
# Thresholds on a surface's direct signal, as a fraction of that at the typical depth. Below the first, it is
# labelled open water. Between the two, it is labelled unknown.
INVISIBLE_SIGNAL = 0.015
VISIBLE_SIGNAL = 0.025
GAMMA = 2.2


class WaterBatch(NamedTuple):
    """As `water.model.Water`, with B x 3 x 1 x 1 colours and B x 1 x 1 x 1 scalars."""

    attenuation: Tensor
    backscatter: Tensor
    veiling_light: Tensor
    light: Tensor
    lamp: Tensor  # The fraction of the light at `reference` that comes from the vehicle.
    reference: Tensor  # A range in metres.

    def compute_direct(self, ranges: Tensor) -> Tensor:
        """Return a white surface's direct signal at `ranges` (metres). Lamp light spreads and travels both ways."""
        lamp_light = (self.reference / ranges.clamp(min=0.4 * self.reference)) ** 2
        lamp_light = lamp_light * torch.exp(-self.attenuation * (ranges - self.reference))
        return self.light * torch.exp(-self.attenuation * ranges) * (1 - self.lamp + self.lamp * lamp_light)

    def compute_backscatter(self, ranges: Tensor) -> Tensor:
        return -self.veiling_light * torch.expm1(-self.backscatter * ranges)


def draw_waters(random: BatchRandom, typical_depth: Tensor) -> WaterBatch:
    """Sample around the Jerlov types, with a visibility of at least `typical_depth` (B x 1 x 1 x 1, metres)."""

    def draw_tint(mean: tuple[float, ...]) -> Tensor:
        return (get_constant(mean, random.device)[:, None, None] + random.draw_normal(0, 0.2, 3)).exp()

    types = random.draw_indices(get_constant(TYPE_WEIGHTS, random.device))
    attenuation, diffuse_attenuation = get_constant(TYPE_COEFFICIENTS, random.device)[types, ..., None, None].unbind(1)
    attenuation = (attenuation + random.draw_uniform(0, 0.14)) * random.draw_normal(0, 0.12, 3).exp()
    attenuation = attenuation * (MAX_OPTICAL_DEPTH / (attenuation[:, 1:2] * typical_depth)).clamp(max=1)
    attenuation = attenuation * torch.where(random.draw_bernoulli(0.1), random.draw_uniform(0.15, 1), 1)
    backscatter = torch.lerp(attenuation, attenuation[:, 1:2], random.draw_uniform(0, 1))
    backscatter = backscatter * random.draw_normal(-0.35, 0.45).exp()

    light = torch.exp(-diffuse_attenuation * random.draw_log_uniform(1, 12))
    light = (light / light.amax(1, True)).clamp(min=0.02) ** random.draw_uniform(0.3, 1.1) * draw_tint((-0.3, 0, 0.15))
    veiling_light = light * (attenuation.amin(1, True) / attenuation) ** random.draw_uniform(0.2, 1.2)
    veiling_light = veiling_light * draw_tint((-0.2, 0, 0.2))
    has_lamp = random.draw_bernoulli(LAMP_PROBABILITY)
    brightness = torch.where(has_lamp, random.draw_log_uniform(0.004, 0.2), random.draw_log_uniform(0.07, 0.7))
    return WaterBatch(
        attenuation,
        backscatter,
        veiling_light * brightness,
        torch.where(has_lamp, light ** random.draw_uniform(0, 0.6), light),
        has_lamp * random.draw_uniform(0.7, 1.15).clamp(max=1),
        typical_depth,
    )


def submerge_views(random: BatchRandom, views: Views) -> tuple[Tensor, Tensor]:
    """Return the B x 3 x H x W linear radiance of `views` under random water, and their B x 1 x H x W depth.

    Surfaces that the water makes invisible become OPEN_WATER_M, and barely visible ones become 0 (unknown).
    """
    typical_depth = views.compute_typical_depth()
    ray_lengths = (1 + views.rays.square().sum(1, True)).sqrt()
    ranges = (torch.where(views.depth > 0, views.depth, typical_depth) * ray_lengths).clamp(max=300)
    waters = draw_waters(random, typical_depth)
    x, y = get_coordinates(ranges)
    squared_lamp_offset = (x - random.draw_normal(0, 0.3)) ** 2 + (y - random.draw_normal(0, 0.3)) ** 2
    illumination = torch.exp(-waters.lamp * random.draw_uniform(0.2, 1.8) * squared_lamp_offset)

    scene = views.rgb**GAMMA
    log_backscatter_gain = _draw_log_backscatter_gain(random, scene, ranges)
    forward_scatter = -torch.expm1(-waters.backscatter[:, 1:2] * random.draw_uniform(0, 1) * ranges)
    scene = torch.lerp(scene, blur_images(blur_images(scene)), forward_scatter)
    patchiness = random.draw_uniform(0, 0.15) * random.draw_smooth_noise((12, 9), get_size(scene))
    direct = waters.compute_direct(ranges)
    radiance = scene * direct * (illumination * patchiness.exp())
    radiance += waters.compute_backscatter(ranges) * (
        log_backscatter_gain.exp() * illumination ** random.draw_uniform(0, 1)
    )

    signal = direct.amax(1, True) / waters.compute_direct(typical_depth).amax(1, True)
    is_open_water = (signal < INVISIBLE_SIGNAL) | (views.depth >= OPEN_WATER_M)
    return radiance, (views.depth * (signal > VISIBLE_SIGNAL)).masked_fill(is_open_water, OPEN_WATER_M)


def _draw_log_backscatter_gain(random: BatchRandom, scene: Tensor, ranges: Tensor) -> Tensor:
    """B x 1 x H x W: the log of the factor by which backscatter varies over the image."""
    size = get_size(scene)
    x, y = get_coordinates(scene)
    gradient = random.draw_normal(-0.25, 0.25) * y + random.draw_normal(0, 0.15) * x
    clouds = random.draw_uniform(0, 0.08) * random.draw_smooth_noise((8, 6), size)
    sun = torch.exp(-((x - random.draw_normal(0, 0.8)) ** 2 + (y + 1) ** 2) / random.draw_uniform(0.3, 2))
    sun = sun * (random.draw_bernoulli(0.25) * random.draw_uniform(0.3, 1.5))
    shafts = random.draw_smooth_noise((40, 2), size) * (1 - y)
    shafts = shafts * (random.draw_bernoulli(0.12) * random.draw_uniform(0.015, 0.08))
    waves = random.draw_smooth_noise((20, 60), size) * (-0.08 - 0.4 * y).clamp(min=0)
    waves = waves * (random.draw_bernoulli(0.15) & (ranges > MAX_SURFACE_M))
    # Water in the shade of a dark surface scatters less light, so a dark surface need not be a near one.
    is_surface = ranges < MAX_SURFACE_M
    shade = (scene[:, 1:2] + 0.01).log()
    shade = functional.adaptive_avg_pool2d(is_surface * (shade - compute_masked_mean(shade, is_surface)), (16, 24))
    shade = random.draw_uniform(0, 0.6) * resize_images(shade.clamp(-2, 0.7), size) - random.draw_uniform(0, 0.4)
    return gradient + clouds + sun + shafts + waves + shade * torch.exp(ranges / -25)
