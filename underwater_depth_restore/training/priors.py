"""Sparse priors sampled from true depth, and the prior maps that UMdepth takes as input.

Points are B x N x 3: x and y from -1 to 1, and z in metres. Priors have a fourth column, sigma in log depth.
"""

import numpy as np
import torch
from torch import Tensor

from ..common.arrays import Size
from ..evaluation.paper_priors import sample_paper_priors
from ..networks import network_io
from .image_ops import blur_images, get_size
from .randomness import BatchRandom

IGNORED_SIGMA = 1000.0  # MAX_PRIOR_COUNT such priors together have under 0.01 % of the weight of the scale prior.
PADDING_PRIOR = (0, 0, 1, IGNORED_SIGMA)  # Fills the rows that have no prior.
MAX_PRIOR_COUNT = 256
PAPER_PRIOR_COUNT = 200
CANDIDATE_COUNT = 2048


def draw_pixels(random: BatchRandom, depth: Tensor, count: int) -> Tensor:
    """Return B x `count` flat indices of pixels where `depth` (B x 1 x H x W) is above 0, or of any if none is."""
    cumulative = (depth > 0).flatten(1).cumsum(1, dtype=torch.float32)
    ranks = (random.draw_uniform_noise(count) * cumulative[:, -1:]).floor() + 0.5
    return torch.searchsorted(cumulative, ranks).clamp(max=cumulative.shape[1] - 1)


def get_points(depth: Tensor, pixels: Tensor) -> Tensor:
    """Return the points of `depth` (B x 1 x H x W) at the B x N flat indices `pixels`."""
    width, height = get_size(depth)
    x = (2 * (pixels % width) + 1) / width - 1
    y = (2 * (pixels // width) + 1) / height - 1
    return torch.stack([x, y, depth.flatten(1).gather(1, pixels)], 2)


def draw_varied_priors(random: BatchRandom, images: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
    """Simulate a sensor: 0 to MAX_PRIOR_COUNT priors, biased to texture, and sometimes clustered, noisy or outliers.

    `images` is B x 3 x H x W from 0 to 255, and `depth` is B x 1 x H x W in metres, 0 where unknown.
    Returns the priors, and a B x N mask of those that are input to the network. The mask includes outliers,
    whose sigma is IGNORED_SIGMA because the fusion rejects them at run time.
    """
    pixels = draw_pixels(random, depth, CANDIDATE_COUNT)
    points = get_points(depth, pixels)
    green = images[:, 1:2]
    texture = (green - blur_images(green)).abs().flatten(1).gather(1, pixels)
    weights = (16 * texture + 1) ** random.draw_uniform(0, 1.5).flatten(1)
    squared_distances = (points[..., :2] - points[:, :1, :2]).square().sum(2)
    cluster = torch.exp(-squared_distances / random.draw_uniform(0.2, 0.9).flatten(1) ** 2) + 1e-4
    weights = weights * torch.where(random.draw_bernoulli(0.25).flatten(1), cluster, 1)
    # The largest of these keys are a weighted sample without replacement, in random order.
    selected = (random.draw_uniform_noise(CANDIDATE_COUNT).log() / weights).topk(MAX_PRIOR_COUNT)[1]
    xy, z = points.gather(1, selected[..., None].expand(-1, -1, 3)).split([2, 1], 2)

    counts = random.draw_log_uniform(0.85, 1.5 * MAX_PRIOR_COUNT).floor()[..., 0]
    is_network_input = (torch.arange(MAX_PRIOR_COUNT, device=z.device)[:, None] < counts) & (z > 0)
    is_noisy = random.draw_bernoulli(0.35)[..., 0]
    sigma = torch.where(is_noisy, random.draw_log_uniform(0.01, 0.07)[..., 0], 0.004)
    outlier_fraction = is_noisy * (counts > 8) * random.draw_uniform(0, 0.15)[..., 0]
    is_outlier = random.draw_uniform_noise(MAX_PRIOR_COUNT, 1) < outlier_fraction
    error = sigma * random.draw_normal_noise(MAX_PRIOR_COUNT, 1)
    error = error + is_outlier * (2 * random.draw_uniform_noise(MAX_PRIOR_COUNT, 1) - 1)
    sigma = torch.where(is_network_input & ~is_outlier, sigma, IGNORED_SIGMA)
    return torch.cat([xy, z.clamp(min=0.05) * error.exp(), sigma], 2), is_network_input[..., 0]


def find_paper_priors(random: BatchRandom, images: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
    """As `draw_varied_priors`, but by the UMdepth paper's protocol, which runs SIFT on the CPU."""
    rng = np.random.default_rng(random.generator.initial_seed())
    priors = np.tile(np.array(PADDING_PRIOR, np.float32), (len(images), PAPER_PRIOR_COUNT, 1))
    frames = zip(priors, images.permute(0, 2, 3, 1).byte().cpu().numpy(), depth[:, 0].cpu().numpy(), strict=True)
    for rows, rgb, truth in frames:
        sift_priors = sample_paper_priors(rng, np.ascontiguousarray(rgb), truth, PAPER_PRIOR_COUNT)
        sift_priors[:, :2] = (2 * sift_priors[:, :2] + 1) / get_size(depth) - 1
        rows[: len(sift_priors)] = np.pad(sift_priors, ((0, 0), (0, 1)))
    tensor = torch.tensor(priors, device=depth.device)
    return tensor, tensor[..., 3] < IGNORED_SIGMA


def make_prior_maps(priors: Tensor, is_network_input: Tensor, size: Size, is_metric: bool) -> Tensor:
    """Batched `network_io.make_prior_maps`: B x 2 x h x w, from the `priors` that B x N `is_network_input` selects."""
    column_distances, row_distances = (
        (((priors[:, None, :, axis] + 1) * side / 2).floor() - torch.arange(side, device=priors.device)[:, None]) ** 2
        for axis, side in enumerate(size)
    )
    row_distances = row_distances.masked_fill(~is_network_input[:, None], torch.inf)
    squared_distances, nearest = (row_distances[:, :, None] + column_distances[:, None]).min(3)
    z = priors[..., 2]
    if not is_metric:
        z = z / z.masked_fill(~is_network_input, torch.nan).nanquantile(0.5, 1, True)
    proximity = torch.exp(-0.5 * (squared_distances / (network_io.PRIOR_MAP_SIGMA * size[0]) ** 2).clamp(max=64))
    maps = torch.stack([z.gather(1, nearest.flatten(1)).view_as(proximity), proximity], 1)
    return torch.where(is_network_input.any(1)[:, None, None, None], maps, 0)
