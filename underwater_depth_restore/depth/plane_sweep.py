"""One plane sweep: the photometric cost of OFFSET_COUNT inverse depths at each cell, and their posterior.

A cell is 2 x 2 samples of the reference image. Its posterior is a mixture: either one of the offsets is right, or the
cell cannot be matched. Only a cost clearly below the cell's mean cost is evidence of a match. So moving animals,
textureless surfaces and the epipole, whose costs hardly vary with the offset, keep the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.compiled import compiled
from ..geometry.camera import Camera, get_ray_grid

OFFSET_COUNT = 16
MAX_OFFSET = (OFFSET_COUNT - 1) / 2  # In steps.
MAX_STEP = 0.25 / MAX_OFFSET  # So the search covers up to 25 % of the inverse depth on each side.
MAX_NEIGHBOUR_COUNT = 16  # With more, a likelihood can overflow float32.


@dataclass(frozen=True)
class SweepConfig:
    max_difference: int = 60  # Grey levels. Larger differences are truncated, which limits the harm of an occlusion.
    noise_floor: float = 2.0  # Grey levels, added to each cell's mean difference.
    window_sigma: float = 1.5  # Cells, of the Gaussian window over which costs are summed.
    sample_count: float = 5.0  # Independent samples in that window. It grows as the root of the neighbour count.
    chance_likelihood: float = 2.0  # Relative to that of the cell's mean cost. Only the excess counts as a match.
    prior_factor: float = 2.0  # On the prior's sigma, as the scale of a Student's t distribution.


CONFIG = SweepConfig()


class View(NamedTuple):
    image: Array  # 8-bit, with one channel.
    camera: Camera  # At any size.
    pose: Array  # 4 x 4 world-from-camera, in the unit of the depths.


class DepthPrior(NamedTuple):
    log_depth: Array  # h x w float32 log of z.
    sigma: Array  # h x w float32, in log depth.


class StereoDepth(NamedTuple):
    log_depth: Array  # h x w log of z.
    sigma: Array  # h x w, in log depth. It excludes the error of the poses.
    confidence: Array  # h x w: the probability that the cell was matched. At 0, the other two are the prior's.


def sweep_planes(
    reference: View, neighbours: Sequence[View], centre: Array, step: float, prior: DepthPrior
) -> StereoDepth:
    """Match `reference` in `neighbours` around the h x w log depth `centre`. All images are from `normalise_contrast`.

    neighbours: undistorted. They are sampled at the nearest pixel.
    step: between offsets, as a fraction of the inverse depth. It is limited to MAX_STEP.
    prior: at the size of `centre`.
    """
    step = min(step, MAX_STEP)
    height, width = centre.shape
    size = 2 * width, 2 * height
    image = cv2.resize(reference.image, size)
    rays = get_ray_grid(reference.camera.resize(size))
    inverse_depths = cv2.resize(np.exp(-centre), size)
    costs = np.zeros((OFFSET_COUNT + 1, height, width), np.float32)  # The last plane counts the samples.
    for view in neighbours[:MAX_NEIGHBOUR_COUNT]:
        matrix = view.camera.resize(get_image_size(view.image)).matrix
        projection = (matrix @ (np.linalg.inv(view.pose) @ reference.pose)[:3]).astype(np.float32)
        _add_costs(
            image,
            rays,
            inverse_depths,
            view.image,
            projection,
            np.float32(step),
            np.float32(CONFIG.max_difference),
            costs,
        )
    kernel_side = 2 * round(2 * CONFIG.window_sigma) + 1
    for plane in costs:
        cv2.GaussianBlur(plane, (kernel_side, kernel_side), CONFIG.window_sigma, plane)
    offsets = -np.log1p(step * (np.arange(OFFSET_COUNT, dtype=np.float32) - MAX_OFFSET)).astype(np.float32)
    parameters = np.array([step, CONFIG.noise_floor, CONFIG.prior_factor, CONFIG.chance_likelihood], np.float32)
    exponent = round(CONFIG.sample_count * min(len(neighbours), MAX_NEIGHBOUR_COUNT) ** 0.5)
    correction, sigma, confidence = _compute_posterior(
        costs, offsets, centre - prior.log_depth, prior.sigma, exponent, parameters
    )
    return StereoDepth(prior.log_depth + correction, sigma, confidence)


@compiled(fastmath=True)
def _add_costs(
    image: Array,
    rays: Array,
    inverse_depths: Array,
    neighbour: Array,
    projection: Array,
    step: float,
    max_difference: float,
    costs: Array,
) -> None:
    """Add each sample's truncated absolute difference to its cell, unless its search segment leaves `neighbour`.

    The 3 x 4 `projection` takes (x / z, y / z, 1, 1 / z) to a multiple of (u, v, 1). It is linearised in 1 / z.
    Each inner loop runs along a row, so that it is vectorised.
    """
    width = image.shape[1]
    one, max_offset = np.float32(1), np.float32(MAX_OFFSET)
    max_u, max_v = np.float32(neighbour.shape[1] - 1), np.float32(neighbour.shape[0] - 1)
    (ux, uy, u1, ur), (vx, vy, v1, vr), (wx, wy, w1, wr) = projection[0], projection[1], projection[2]
    pixels, stride = neighbour.ravel(), np.float32(neighbour.shape[1])
    scratch = np.empty((7, width), np.float32)  # Indexed, since the rows that unpacking gives have no known stride.
    us, vs, u_steps, v_steps = scratch[0], scratch[1], scratch[2], scratch[3]
    levels, limits, differences = scratch[4], scratch[5], scratch[6]
    samples = np.empty(width, np.uint8)
    indices = np.empty(width, np.uint32)
    last_index = np.uint32(len(pixels) - 1)
    for row in range(len(image)):
        row_rays, row_inverse_depths, row_image = rays[row].ravel(), inverse_depths[row], image[row]
        for column in range(width):
            x, y, r = row_rays[3 * column], row_rays[3 * column + 1], row_inverse_depths[column]
            reciprocal = one / max(wx * x + wy * y + w1 + wr * r, np.float32(1e-3))
            u, v = reciprocal * (ux * x + uy * y + u1 + ur * r), reciprocal * (vx * x + vy * y + v1 + vr * r)
            u_step, v_step = reciprocal * r * step * (ur - u * wr), reciprocal * r * step * (vr - v * wr)
            is_inside = (min(u, max_u - u) > max_offset * abs(u_step)) & (min(v, max_v - v) > max_offset * abs(v_step))
            us[column], vs[column] = u if is_inside else one, v if is_inside else one
            u_steps[column], v_steps[column] = u_step if is_inside else one - one, v_step if is_inside else one - one
            levels[column] = row_image[column]
            limits[column] = max_difference if is_inside else one - one
        for offset_index in range(OFFSET_COUNT):
            offset = np.float32(offset_index) - max_offset
            for column in range(width):
                row_start = stride * np.rint(vs[column] + offset * v_steps[column])
                index = np.uint32(np.int32(row_start + np.rint(us[column] + offset * u_steps[column])))
                indices[column] = min(index, last_index)  # In bounds even if a pose or a depth is NaN.
            for column in range(width):
                samples[column] = pixels[indices[column]]
            for column in range(width):
                differences[column] = min(abs(np.float32(samples[column]) - levels[column]), limits[column])
            _add_pairs(differences, costs[offset_index, row // 2])
        for column in range(width):
            differences[column] = limits[column] > 0
        _add_pairs(differences, costs[OFFSET_COUNT, row // 2])


@compiled(fastmath=True, inline="always")
def _add_pairs(values: Array, sums: Array) -> None:
    for index in range(len(sums)):
        sums[index] += values[2 * index] + values[2 * index + 1]


@compiled(fastmath=True)
def _compute_posterior(
    costs: Array, offsets: Array, centre: Array, prior_sigma: Array, exponent: int, parameters: Array
) -> Array:
    """Return 3 x h x w: the posterior's mean, its sigma, and the probability of a match.

    `centre`, `offsets` and the mean are in log depth, and `centre` and the mean are relative to the prior. Differences
    are Laplace distributed with an unknown scale, so an offset's likelihood is its cost to the power of -`exponent`.
    """
    step, noise_floor, prior_factor, chance_likelihood = parameters
    one = np.float32(1)
    height, width = centre.shape
    posterior = np.empty((3, height, width), np.float32)
    scratch = np.empty((7, width), np.float32)
    floors, mean_costs, ratios, likelihoods = scratch[0], scratch[1], scratch[2], scratch[3]
    totals, means, squares = scratch[4], scratch[5], scratch[6]
    for row in range(height):
        scratch[:] = 0
        sigmas, centres, counts = prior_sigma[row], centre[row], costs[OFFSET_COUNT, row]
        for plane in costs[:OFFSET_COUNT]:
            for column in range(width):
                mean_costs[column] += plane[row, column]
        for column in range(width):
            floors[column] = noise_floor * (counts[column] + one)
            mean_costs[column] = mean_costs[column] / np.float32(OFFSET_COUNT) + floors[column]
        for offset_index in range(OFFSET_COUNT):
            offset, row_costs = offsets[offset_index], costs[offset_index, row]
            for column in range(width):
                ratios[column] = mean_costs[column] / (row_costs[column] + floors[column])
                likelihoods[column] = ratios[column]
            for _ in range(exponent - 1):
                for column in range(width):
                    likelihoods[column] *= ratios[column]
            for column in range(width):
                scale = prior_factor * sigmas[column]
                error = centres[column] + offset
                spread = scale * scale + error * error / np.float32(3)
                # The density of Student's t with 3 degrees of freedom, times the step.
                probability = np.float32(0.3676) * step * scale * scale * scale / (spread * spread)
                weight = probability * max(likelihoods[column] - chance_likelihood, one - one)
                totals[column] += weight
                means[column] += weight * error
                squares[column] += weight * (error * error + step * step / np.float32(12))
        for column in range(width):
            reciprocal = one / (totals[column] + one)
            mean = reciprocal * means[column]
            variance = reciprocal * (squares[column] + sigmas[column] * sigmas[column]) - mean * mean
            posterior[0, row, column] = mean
            posterior[1, row, column] = np.sqrt(max(variance, np.float32(1e-8)))
            posterior[2, row, column] = reciprocal * totals[column]
    return posterior
