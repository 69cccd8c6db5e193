"""The test for marine snow: a surface's points have neighbours at their own depth, and particles do not."""

from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array
from ..common.compiled import compiled


@dataclass(frozen=True)
class ParticleConfig:
    neighbour_count: int = 5
    min_agreeing_count: int = 3
    max_log_depth_difference: float = 0.14
    min_distance: float = 0.015  # As a fraction of the image's longer side. A nearer point may be the same particle.


CONFIG = ParticleConfig()


def find_particles(points: Array, is_suspect: Array, image_side: int, max_distance: float = 0.25) -> Array:
    """N booleans: the suspects whose depth differs from most of their nearest neighbours'.

    points: N x 3 or more, of u and v in an image whose longer side is `image_side`, and z.
    is_suspect: N booleans, the points to test.
    max_distance: of a neighbour, as a fraction of `image_side`.
    """
    counts = np.zeros(len(points), np.int64)
    _count_agreeing_neighbours(
        points[:, :2] / image_side,
        np.log(points[:, 2]),
        is_suspect,
        (CONFIG.min_distance**2, max_distance**2, CONFIG.max_log_depth_difference),
        np.empty((2, CONFIG.neighbour_count)),
        counts,
    )
    return np.asarray(is_suspect & (counts < CONFIG.min_agreeing_count))


@compiled()
def _count_agreeing_neighbours(
    pixels: Array,
    log_depths: Array,
    is_suspect: Array,
    limits: tuple[float, float, float],
    nearest: Array,
    counts: Array,
) -> None:
    """Add to the N `counts`. `nearest` is scratch space: each neighbour's squared distance, and whether it agrees."""
    min_distance_squared, max_distance_squared, max_difference = limits
    for n in range(len(pixels)):
        if not is_suspect[n]:
            continue
        for k in range(nearest.shape[1]):
            nearest[0, k] = max_distance_squared
            nearest[1, k] = 0
        farthest = 0
        for other in range(len(pixels)):
            distance = (pixels[n, 0] - pixels[other, 0]) ** 2 + (pixels[n, 1] - pixels[other, 1]) ** 2
            if min_distance_squared < distance < nearest[0, farthest]:
                nearest[0, farthest] = distance
                nearest[1, farthest] = abs(log_depths[n] - log_depths[other]) < max_difference
                farthest = 0
                for k in range(nearest.shape[1]):
                    farthest = k if nearest[0, k] > nearest[0, farthest] else farthest
        for k in range(nearest.shape[1]):
            counts[n] += nearest[1, k] > 0
