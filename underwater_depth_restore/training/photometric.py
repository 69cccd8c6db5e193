"""Photometric augmentation: exposure, colour and a camera's artefacts. Images are B x 3 x H x W, from 0 to 1."""

import math
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..common.arrays import Size
from .image_ops import blur_images, get_coordinates, get_size, resize_images
from .randomness import BatchRandom, get_constant
from .synthetic_water import GAMMA

LUMA_WEIGHTS = (0.25, 0.55, 0.2)
BLOCK_SIZE = 8  # Of JPEG's and video codecs' transform.
OVERLAY_COUNT = 32


def simulate_camera(random: BatchRandom, radiance: Tensor) -> Tensor:
    """Convert linear `radiance` to images with random particles, vignetting, white balance, exposure and tone curve."""
    x, y = get_coordinates(radiance)
    image = radiance * torch.exp(-random.draw_uniform(0, 0.35) * (x**2 + y**2))
    samples = image[..., ::8, ::8].amax(1).flatten(1)
    white_level = samples.kthvalue(math.ceil(0.97 * samples.shape[1]))[0][:, None, None, None] + 1e-6
    image = image + white_level * _draw_particles(random, get_size(image))
    mean_colour = image.mean((2, 3), True) + 0.02 * white_level
    white_balance = (mean_colour[:, 1:2] / mean_colour) ** (random.draw_bernoulli(0.3) * random.draw_uniform(0, 0.9))
    is_exposed = random.draw_bernoulli(0.75)
    exposure = torch.where(is_exposed, random.draw_log_uniform(0.3, 1.4), random.draw_log_uniform(0.04, 0.3))
    image = image * (white_balance * exposure / white_level)
    image = _scale_saturation(image, random.draw_uniform(0.8, 1.4) * random.draw_bernoulli(0.93))
    image = image.clamp(1e-6, 1) ** random.draw_uniform(0.4, 0.7)
    return image + random.draw_uniform(-0.1, 0.6) * image * (1 - image) * (2 * image - 1)


def recolour_images(random: BatchRandom, images: Tensor) -> Tensor:
    """Recolour real underwater `images` to simulate bluer, greener or more turbid water and another camera."""
    green_blue = torch.lerp(images[:, 1:], images[:, 1:].flip(1), random.draw_uniform(0, 1) ** 2)
    images = torch.cat([images[:, :1], green_blue], 1) * random.draw_normal(0, 0.15, 3).exp()
    images = _scale_saturation(images, random.draw_uniform(0.5, 1.3) * random.draw_bernoulli(0.92))
    images = torch.lerp(images, images.mean((2, 3), True), random.draw_uniform(0, 0.55) * random.draw_bernoulli(0.5))
    return (images * random.draw_log_uniform(0.35, 1.2)).clamp(1e-6, 1) ** random.draw_log_uniform(0.75, 1.4)


def relight_images(random: BatchRandom, images: Tensor) -> Tensor:
    """Apply the Depth Anything paper's augmentation: under- and overexposure, and sometimes greyscale."""
    images = _scale_saturation(images, random.draw_bernoulli(0.8).float())
    return (images * random.draw_log_uniform(0.25, 2) ** (1 / GAMMA)).clamp(0, 1)


def degrade_images(random: BatchRandom, images: Tensor) -> Tensor:
    """Apply random blur or sharpening, low resolution, sensor noise, overlaid text and compression."""
    width, height = get_size(images)
    images = torch.lerp(images, blur_images(images), random.draw_uniform(-0.5, 0.9))
    low_resolution = resize_images(resize_images(images, (width // 2, height // 2)), (width, height))
    images = torch.where(random.draw_bernoulli(0.12), low_resolution, images)
    images = images + random.draw_log_uniform(0.0006, 0.012) * random.draw_normal_noise(3, height, width)
    overlays = _render_overlays((width, height), random.device)
    alpha = overlays[random.draw_indices(torch.ones(OVERLAY_COUNT, device=random.device))] * random.draw_bernoulli(0.06)
    images = images + alpha * (1 - images)
    compressed = compress_images(images, random.draw_log_uniform(0.002, 0.03))
    return torch.where(random.draw_bernoulli(0.4), compressed, images).clamp(0, 1)


def compress_images(images: Tensor, step: Tensor) -> Tensor:
    """Simulate JPEG coding. `step` (B x 1 x 1 x 1) quantises the lowest luma frequency; other steps are coarser."""
    width, height = get_size(images)
    luma = _compute_luma(images)
    planes = torch.cat([luma, (images - luma) / 2], 1)
    planes = functional.pad(planes, (0, -width % BLOCK_SIZE, 0, -height % BLOCK_SIZE), mode="replicate")
    basis, step_factors = _make_block_transform(images.device)
    blocks = functional.pixel_unshuffle(planes, BLOCK_SIZE).unflatten(1, (4, -1))
    steps = step * step_factors
    coefficients = (basis @ blocks.flatten(3) / steps).round() * steps
    planes = functional.pixel_shuffle((basis.T @ coefficients).view_as(blocks).flatten(1, 2), BLOCK_SIZE)
    return (planes[:, :1] + 2 * planes[:, 1:])[..., :height, :width]


@cache
def _make_block_transform(device: torch.device) -> tuple[Tensor, Tensor]:
    """The 64 x 64 orthonormal DCT of a flattened block, and 64 x 1 factors on each coefficient's quantisation step."""
    basis = cv2.dct(np.eye(BLOCK_SIZE, dtype=np.float32), flags=cv2.DCT_ROWS).T
    frequencies = np.indices((BLOCK_SIZE, BLOCK_SIZE), np.float32).sum(axis=0).reshape(-1, 1)
    return torch.tensor(np.kron(basis, basis), device=device), torch.tensor(1 + frequencies / 2, device=device)


@cache
def _render_overlays(size: Size, device: torch.device) -> Tensor:
    """OVERLAY_COUNT x 1 x H x W alpha masks of telemetry text near the top and bottom."""
    rng = np.random.default_rng(0)
    width, height = 2 * size[0], 2 * size[1]
    masks = np.zeros((OVERLAY_COUNT, height, width), np.uint8)
    for mask in masks:
        for row in rng.choice([0.07, 0.15, 0.88, 0.96], rng.integers(1, 4)):
            text = "".join(rng.choice(list("0123456789:/.- mDEPTHalt"), rng.integers(5, 24)))
            origin = int(rng.uniform(0, 0.7) * width), int(row * height)
            cv2.putText(mask, text, origin, cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.5, 1.2) * width / 800, (255,), 2)
    return functional.avg_pool2d(torch.tensor(masks, device=device)[:, None] / 255, 2)


def _draw_particles(random: BatchRandom, size: Size) -> Tensor:
    """B x 1 x H x W brightness of marine snow, in some of the images. A few particles are large and out of focus."""
    density = random.draw_log_uniform(1e-4, 3e-3)
    brightness = (1 - random.draw_uniform_noise(1, *size[::-1]) / density).clamp(min=0) * random.draw_bernoulli(0.25)
    large = blur_images(functional.max_pool2d(brightness**8, 3, 1, 1)) * random.draw_bernoulli(0.3)
    return blur_images(2 * brightness + large)


def _compute_luma(images: Tensor) -> Tensor:
    return (images * get_constant(LUMA_WEIGHTS, images.device)[:, None, None]).sum(1, True)


def _scale_saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(_compute_luma(images), images, factor)
