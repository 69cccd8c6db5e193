"""Procedural and photographic surface textures, as RGB log brightness."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from ..common.arrays import Array
from .noise import make_cellular_noise, make_fractal_noise, sample_log_uniform

TEXTURE_SIZE = 256
MIP_LEVEL_COUNT = 7
# Indices into the atlas.
SAND = 0
TILES = 1
NATURAL = range(2, 8)


def make_atlas(rng: Generator, photo_paths: Sequence[Path] = ()) -> Array:
    """Return a texture count x MIP_LEVEL_COUNT x TEXTURE_SIZE x TEXTURE_SIZE x 3 mipmap atlas.

    Each level is half the size of the previous one, and is stored at the top left.
    """
    natural = [
        _make_photo_texture(rng, photo_paths) if photo_paths and rng.random() < 0.7 else _make_biofouling_texture(rng)
        for _ in NATURAL
    ]
    levels = np.zeros((2 + len(natural), MIP_LEVEL_COUNT, TEXTURE_SIZE, TEXTURE_SIZE, 3), np.float32)
    for index, texture in enumerate([_make_sand_texture(rng), _make_tile_texture(rng), *natural]):
        texture = ((texture - texture.mean(axis=(0, 1))) / (texture.std(axis=(0, 1)).mean() + 1e-3)).astype(np.float32)
        for level in range(MIP_LEVEL_COUNT):
            side = TEXTURE_SIZE >> level
            levels[index, level, :side, :side] = cv2.resize(
                texture, (side, side), interpolation=cv2.INTER_AREA
            ).reshape(side, side, -1)
    return levels


def make_caustics(rng: Generator) -> Array:
    """Return a tileable TEXTURE_SIZE x TEXTURE_SIZE pattern of bright lines, with a mean of 1."""
    lines = np.exp(-3.5 * np.abs(make_fractal_noise(rng, TEXTURE_SIZE, 4.0, 1 / 9)))
    return np.asarray(lines / lines.mean())


def _make_sand_texture(rng: Generator) -> Array:
    phase = np.arange(TEXTURE_SIZE) * 2 * np.pi * rng.integers(4, 16) / TEXTURE_SIZE + 2.5 * make_fractal_noise(
        rng, TEXTURE_SIZE, 2.6
    )
    debris = make_fractal_noise(rng, TEXTURE_SIZE, 1.2, 1 / 30) > rng.uniform(1.3, 3)
    return np.asarray(
        rng.choice([0, 0.5, 1.5]) * np.sin(phase)
        + make_fractal_noise(rng, TEXTURE_SIZE, rng.uniform(0.6, 1.4))
        - 3 * debris
    )


def _make_tile_texture(rng: Generator) -> Array:
    rows, columns = np.indices((TEXTURE_SIZE, TEXTURE_SIZE))
    pattern = (rows % 32 < 2) | (columns % 32 < 2) if rng.random() < 0.6 else (rows // 32 + columns // 32) % 2
    return np.asarray(-1.0 * pattern + 0.1 * make_fractal_noise(rng, TEXTURE_SIZE, 1.5))


def _make_biofouling_texture(rng: Generator) -> Array:
    grey = make_fractal_noise(rng, TEXTURE_SIZE, rng.uniform(0.7, 1.4), sample_log_uniform(rng, 0.1, 1))
    grey = (
        grey - rng.uniform(0, 1.5) * make_cellular_noise(rng, TEXTURE_SIZE, int(sample_log_uniform(rng, 60, 3000))) ** 2
    )
    grey = grey + rng.normal(0, 1.2) * (make_fractal_noise(rng, TEXTURE_SIZE, 1.4, 0.1) > 0.8)
    return np.asarray(grey[..., None] + make_fractal_noise(rng, TEXTURE_SIZE, 1.5)[..., None] * rng.normal(0, 0.3, 3))


def _make_photo_texture(rng: Generator, photo_paths: Sequence[Path]) -> Array:
    """Return the most uniformly textured of four random photographs, high-pass filtered and desaturated."""
    candidates = []
    for index in rng.integers(len(photo_paths), size=4):
        image = np.log(
            cv2.resize(np.asarray(cv2.imread(str(photo_paths[index]))), (TEXTURE_SIZE, TEXTURE_SIZE)).astype(np.float32)
            + 12
        )
        detail = image - cv2.resize(
            cv2.resize(image, (8, 8), interpolation=cv2.INTER_AREA), (TEXTURE_SIZE, TEXTURE_SIZE)
        )
        grey = detail.mean(axis=2, keepdims=True)
        edge_density = cv2.resize(np.abs(cv2.Laplacian(grey, -1)), (6, 6), interpolation=cv2.INTER_AREA)
        candidates.append((edge_density.min() / (edge_density.max() + 1e-3), grey + 0.4 * (detail - grey)))
    return np.asarray(max(candidates, key=lambda candidate: candidate[0])[1])
