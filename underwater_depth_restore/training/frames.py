"""Finding frames, splitting them into training and validation sets, and balancing the data sets."""

import math
import os
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from ..common.errors import InputError
from ..io.readers.datasets import Sample, find_samples_with_depth
from .label_directory import LabelDirectory

PHOTOS_PER_SCENE = 10  # Labelled photographs with adjacent names may be from one clip, so they are not split.


class Frame(NamedTuple):
    sample: Sample
    root: Path  # The data set directory, as given on the command line.
    in_air: bool  # Captured in air, so training adds synthetic water.
    is_metric: bool  # Its depth is in metres. A transformers teacher's label has no scale.
    is_ground_truth: bool  # Its depth was measured or rendered, and its camera is known. A teacher's label is neither.


def find_frames(underwater: Sequence[Path], in_air: Sequence[Path]) -> list[Frame]:
    """Return the frames of the directories `underwater` and `in_air`: RGB-D data sets, or output of `uwdr label`."""
    frames = []
    for root, is_in_air in [(root, False) for root in underwater] + [(root, True) for root in in_air]:
        if (labels := LabelDirectory(root)).exists():
            samples = [Sample(str(index // PHOTOS_PER_SCENE), *pair) for index, pair in enumerate(labels.list_pairs())]
            is_metric = labels.is_metric()
            frames += [Frame(sample, root, is_in_air, is_metric, is_ground_truth=False) for sample in samples]
        else:
            frames += [
                Frame(sample, root, is_in_air, is_metric=True, is_ground_truth=True)
                for sample in find_samples_with_depth(root)
            ]
    return frames


def split_by_scene(
    frames: list[Frame], validation_fraction: float, label_depth: bool = True
) -> tuple[list[Frame], list[Frame]]:
    """Return training and validation frames from disjoint scenes. A single scene's last frames are held out instead.

    If there are real underwater frames, only they are held out, because they are the network's target domain.
    Labelled photographs are held out only with `label_depth`, as otherwise they have no depth to validate.
    """
    with_depth = [frame for frame in frames if frame.is_ground_truth or label_depth]
    if not with_depth:
        raise InputError("label_depth is false, and every frame is from `uwdr label`; expected some ground-truth depth")
    eligible = [frame for frame in with_depth if not frame.in_air] or with_depth
    scenes: dict[tuple[Path, str], list[Frame]] = {}
    for frame in eligible:
        scenes.setdefault((frame.root, frame.sample.scene), []).append(frame)
    groups = [scenes[key] for key in sorted(scenes, key=lambda key: zlib.crc32(os.fsencode(key[1])))]
    if len(groups) == 1:
        groups = [[frame] for frame in reversed(groups[0])]
    validation_frames = [
        frame
        for group in groups[: min(math.ceil(validation_fraction * len(groups)), len(groups) - 1)]
        for frame in group
    ]
    validation_set = set(validation_frames)
    return [frame for frame in frames if frame not in validation_set], validation_frames


def make_epoch_indices(frames: list[Frame], balance: float) -> Array:
    """Return one epoch's indices into `frames`. At a `balance` of 1, smaller data sets repeat to match the largest."""
    frame_counts = Counter(frame.root for frame in frames)
    repeats = {root: round((max(frame_counts.values()) / size) ** balance) for root, size in frame_counts.items()}
    return np.repeat(np.arange(len(frames)), [repeats[frame.root] for frame in frames])


class EpochSampler:
    """Splits shuffles of `indices` into batches. A batch depends only on `seed` and its index, so runs can resume."""

    def __init__(self, indices: Array | range, batch_size: int, seed: int) -> None:
        self.epoch_length = len(indices)
        self._batch_size = batch_size
        self._get_order = lru_cache(maxsize=4)(
            lambda epoch_index: np.random.default_rng([seed, epoch_index, 0]).permutation(indices)
        )

    def get_indices(self, batch_index: int) -> list[int]:
        positions = range(batch_index * self._batch_size, (batch_index + 1) * self._batch_size)
        return [int(self._get_order(index // self.epoch_length)[index % self.epoch_length]) for index in positions]
