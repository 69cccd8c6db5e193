"""Geometric augmentation: crops, mirroring, and objects moved between views."""

import torch
from torch import Tensor
from torch.nn import functional

from ..common.arrays import Size
from .image_ops import blur_images, compute_masked_mean, get_coordinates, get_size
from .randomness import BatchRandom
from .views import OPEN_WATER_M, Views


def crop_views(
    random: BatchRandom, stored_views: Views, size: Size, min_side: float, mirror_probability: float
) -> Views:
    """Return random crops of `stored_views` as floats at `size`, each at least `min_side` times each side."""
    sides = random.draw_uniform(min_side, 1, 2)[:, :, 0]
    centres = (1 - sides) * random.draw_uniform(-1, 1, 2)[:, :, 0]
    x_sign = 1 - 2 * random.draw_bernoulli(mirror_probability).float()
    signs = torch.cat([x_sign, torch.ones_like(x_sign)], 1)
    grid = _make_grid(torch.diag_embed(sides[..., 0] * signs[..., 0, 0]), centres, size)
    return Views(
        functional.grid_sample(stored_views.rgb / 255, grid, padding_mode="border", align_corners=False),
        _sample_nearest(stored_views.depth, grid),
        signs * functional.grid_sample(stored_views.rays, grid, padding_mode="border", align_corners=False),
        _sample_nearest(stored_views.object_mask, grid) > 0,
    )


def isolate_objects(random: BatchRandom, views: Views, probability: float) -> Views:
    """With `probability`, replace everything but a view's object with open water. Views without one are unchanged."""
    is_selected = random.draw_bernoulli(probability) & views.object_mask.any((2, 3), True)
    return views._replace(depth=views.depth.masked_fill(is_selected & ~views.object_mask, OPEN_WATER_M))


def paste_objects(random: BatchRandom, views: Views, probability: float, match_colour: bool) -> Views:
    """With `probability`, paste a rotated and scaled object from the batch in front of a view's surfaces.

    `match_colour` scales the object's channels to the destination view's mean colour.
    """
    source = views.select(random.draw_indices(views.object_mask.any((1, 2, 3)) + 1e-6))
    width, height = get_size(views.rgb)
    angle = random.draw_normal(0, 0.5)
    rotation = torch.cat([angle.cos(), -angle.sin() * height / width, angle.sin() * width / height, angle.cos()], 1)
    linear = (random.draw_log_uniform(0.7, 3) * rotation).view(-1, 2, 2)
    centre = torch.cat([compute_masked_mean(axis, source.object_mask) for axis in get_coordinates(views.rgb)], 1)
    grid = _make_grid(linear, centre[:, :, 0] - linear @ random.draw_uniform(-0.8, 0.8, 2)[:, :, 0], (width, height))
    rgb = functional.grid_sample(source.rgb, grid, padding_mode="border", align_corners=False)
    depth = _sample_nearest(source.depth * source.object_mask, grid)
    is_object = depth > 0

    known_depth = views.depth.masked_fill(views.depth == 0, OPEN_WATER_M)
    background = torch.minimum(known_depth, 1.5 * views.compute_typical_depth())
    near_background = compute_masked_mean(background**-4, is_object).clamp(min=1e-6) ** -0.25  # A soft minimum.
    target_depth = near_background * random.draw_uniform(0.45, 0.92)
    depth = depth * target_depth / compute_masked_mean(depth, is_object).clamp(min=1e-3)
    is_visible = is_object & (depth < known_depth) & random.draw_bernoulli(probability)
    if match_colour:
        rgb = (rgb * (views.rgb.mean((2, 3), True) + 0.04) / (source.rgb.mean((2, 3), True) + 0.04)).clamp(max=1)
    alpha = (is_visible + blur_images(is_visible.float())) / 2
    return views._replace(rgb=torch.lerp(views.rgb, rgb, alpha), depth=torch.where(is_visible, depth, views.depth))


def _make_grid(linear: Tensor, offset: Tensor, size: Size) -> Tensor:
    """Return B x H x W x 2 coordinates for `grid_sample`, from an affine map's B x 2 x 2 and B x 2 x 1 parts."""
    x, y = ((2 * torch.arange(side, device=linear.device) + 1) / side - 1 for side in size)
    linear = linear[:, None, None]
    return linear[..., 0] * x[:, None] + linear[..., 1] * y[:, None, None] + offset[:, None, None, :, 0]


def _sample_nearest(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images.float(), grid, "nearest", align_corners=False)
