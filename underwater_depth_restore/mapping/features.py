"""SIFT features of keyframes: their detection, their matching, and the choice of which pairs to match."""

from collections.abc import Callable

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.image_utils import downsample_to_fit, resize_nearest

FEATURE_IMAGE_SIDE = 800
MAX_FEATURE_COUNT = 1500
GRID_SIDE = 8  # Features are spread over a grid of this many cells a side.
CONTRAST_THRESHOLD = 0.02
MAX_DISTANCE_RATIO = 0.8  # Lowe's ratio test.
DESCRIPTOR_NORM = 512
SEQUENTIAL_OFFSETS = (1, 2, 3, 5, 8)  # Each keyframe is matched with those this many before it.
MAX_NEIGHBOUR_OFFSET = max(SEQUENTIAL_OFFSETS)
LOOP_CANDIDATE_COUNT = 4
WORD_COUNT = 32  # Of the VLAD vocabulary, which is fitted to the recording itself.
VOCABULARY_SAMPLE_COUNT = 20_000


def detect_features(rgb: Array, scene_mask: Array) -> tuple[Array, Array]:
    """Return N x 2 positions as fractions of the image's sides, and N x 128 uint8 RootSIFT descriptors.

    `scene_mask` is uint8 of any size, and 0 where no feature may be.
    """
    grey = cv2.cvtColor(downsample_to_fit(rgb, FEATURE_IMAGE_SIDE), cv2.COLOR_RGB2GRAY)
    grey = cv2.createCLAHE(3.0, (4, 4)).apply(grey)  # Haze leaves too little contrast for a fixed threshold.
    size = get_image_size(grey)
    sift = cv2.SIFT.create(contrastThreshold=CONTRAST_THRESHOLD, enable_precise_upscale=True)
    keypoints = sorted(sift.detect(grey, resize_nearest(scene_mask, size)), key=lambda point: -point.response)
    if not keypoints:
        return np.empty((0, 2)), np.empty((0, 128), np.uint8)
    cells = (cv2.KeyPoint.convert(keypoints) * GRID_SIDE // size) @ (1, GRID_SIDE)
    by_cell = np.argsort(cells, kind="stable")
    ranks = np.arange(len(cells)) - np.searchsorted(cells[by_cell], cells[by_cell])  # By response, within the cell.
    selected = by_cell[np.argsort(ranks, kind="stable")[:MAX_FEATURE_COUNT]]
    keypoints, descriptors = sift.compute(grey, [keypoints[index] for index in selected])
    descriptors = np.sqrt(descriptors / descriptors.sum(axis=1, keepdims=True).clip(1))
    positions = (cv2.KeyPoint.convert(keypoints) + 0.5) / size
    return positions, np.rint(DESCRIPTOR_NORM * descriptors).clip(0, 255).astype(np.uint8)


def match_descriptors(first: Array, second: Array) -> Array:
    """Return N x 2 indices into `first` and `second` of the mutual nearest neighbours that pass the ratio test."""
    if min(len(first), len(second)) < 2:
        return np.empty((0, 2), int)
    similarities = _normalise_rows(first) @ _normalise_rows(second).T
    rows = np.arange(len(first))
    columns = similarities.argmax(axis=1)
    best = similarities[rows, columns]
    is_mutual = best >= similarities.max(axis=0)[columns]
    similarities[rows, columns] = -1
    is_distinct = 1 - best < MAX_DISTANCE_RATIO**2 * (1 - similarities.max(axis=1))
    return np.column_stack([rows, columns])[is_mutual & is_distinct]


def select_pairs(keyframe_count: int, load_descriptors: Callable[[int], Array]) -> list[tuple[int, int]]:
    """Return the pairs of keyframe indices to match: neighbours in the input, and the most similar of the others."""
    pairs = {(index - offset, index) for offset in SEQUENTIAL_OFFSETS for index in range(offset, keyframe_count)}
    signatures = _compute_signatures(keyframe_count, load_descriptors)
    for index, signature in enumerate(signatures):
        similarities = signatures @ signature
        similarities[max(index - MAX_NEIGHBOUR_OFFSET, 0) : index + MAX_NEIGHBOUR_OFFSET + 1] = -np.inf
        for other in np.argsort(-similarities)[:LOOP_CANDIDATE_COUNT].tolist():
            if np.isfinite(similarities[other]):
                pairs.add((min(index, other), max(index, other)))
    return sorted(pairs)


def _compute_signatures(keyframe_count: int, load_descriptors: Callable[[int], Array]) -> Array:
    """Return each keyframe's VLAD vector (Jégou et al. 2010), or none if there are too few features."""
    rng = np.random.default_rng(0)
    count_per_keyframe = VOCABULARY_SAMPLE_COUNT // keyframe_count + 1
    samples = [rng.permutation(load_descriptors(index))[:count_per_keyframe].copy() for index in range(keyframe_count)]
    sample = _normalise_rows(np.concatenate(samples))
    if len(sample) < WORD_COUNT:
        return np.empty((0, 0))
    cv2.setRNGSeed(0)
    words = cv2.kmeans(sample, WORD_COUNT, None, (cv2.TERM_CRITERIA_COUNT, 10, 0), 1, cv2.KMEANS_RANDOM_CENTERS)[2]
    signatures = np.empty((keyframe_count, words.size), np.float32)
    for index in range(keyframe_count):
        descriptors = _normalise_rows(load_descriptors(index))
        nearest = (2 * descriptors @ words.T - np.square(words).sum(axis=1)).argmax(axis=1)
        assignments = np.eye(WORD_COUNT, dtype=np.float32)[nearest].T
        signatures[index] = _normalise_rows(assignments @ (descriptors - words[nearest])).ravel()
    return _normalise_rows(signatures - signatures.mean(axis=0))


def _normalise_rows(rows: Array) -> Array:
    rows = rows.astype(np.float32)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9))
