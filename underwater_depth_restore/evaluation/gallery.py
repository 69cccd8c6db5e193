"""The report's images: all methods side by side, and the first method's worst frames."""

from typing import NamedTuple

import cv2
import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.image_utils import downsample, downsample_to_fit, to_uint8
from ..depth.preview import colourise_depth
from ..io.recording import Frame

WORST_FRAME_COUNT = 5
COMPARISON_COUNT = 6
THUMBNAIL_SIDE = 640
ERROR_MAP_MAX = 0.3  # The relative error at the top of the error map's colour scale.


class Example(NamedTuple):
    error_score: float
    name: str
    caption: str
    images: dict[str, Array]


class Comparison(NamedTuple):
    """One frame's images, keyed by caption."""

    name: str
    depth: dict[str, Array]
    colour: dict[str, Array]


class Gallery:
    def __init__(self) -> None:
        self.worst_examples: list[Example] = []  # By descending `error_score`.
        self.before_after: tuple[str, Array, Array] | None = None
        self.comparisons: list[Comparison] = []  # Evenly spaced over the recording.
        self._restored_count = self._frame_count = 0
        self._stride = 1
        self._current = Comparison("", {}, {})

    def start_frame(self, frame: Frame) -> None:
        if self._frame_count % self._stride == 0 and len(self.comparisons) == COMPARISON_COUNT:
            self.comparisons = self.comparisons[::2]
            self._stride = 2 * self._stride
        self._current = Comparison(frame.name, {}, {})
        if self._frame_count % self._stride == 0:
            self.comparisons.append(self._current)
            self.add_prediction("truth", frame.truth, None)
            self.add_prediction("reference", None, frame.reference)
        self._frame_count += 1

    def add_prediction(self, label: str, depth: Array | None, restored: Array | None) -> None:
        """Add method `label`'s H x W `depth` in metres and `restored` image for the last `start_frame` call."""
        if self.comparisons[-1] is not self._current:
            return
        if depth is not None:
            self._current.depth[label] = downsample_to_fit(colourise_depth(depth), THUMBNAIL_SIDE)
        if restored is not None:
            self._current.colour[label] = downsample_to_fit(to_uint8(restored), THUMBNAIL_SIDE)

    def add_restored(self, frame: Frame, restored: Array) -> None:
        self._restored_count += 1
        # Replaced at frames 1, 2, 4, 8 and so on, so the final pair is from the second half of the recording.
        if self._restored_count.bit_count() == 1:
            before, after = (downsample_to_fit(to_uint8(rgb), 2 * THUMBNAIL_SIDE) for rgb in (frame.rgb, restored))
            self.before_after = frame.name, before, after

    def add_depth_score(self, frame: Frame, abs_rel: float, depth: Array, scored_depth: Array, cap: float) -> None:
        assert frame.truth is not None
        if self._is_among_worst(abs_rel):
            is_scored = (frame.truth > 0) & (frame.truth <= cap)
            error = np.where(is_scored, np.abs(scored_depth / np.where(is_scored, frame.truth, 1) - 1), 0)
            images = {"prediction": colourise_depth(depth), "truth": colourise_depth(frame.truth)}
            self._add_example(frame, abs_rel, f"AbsRel {abs_rel:.3f}", images, error)

    def add_colour_score(self, frame: Frame, psnr: float, restored: Array) -> None:
        assert frame.reference is not None
        if self._is_among_worst(-psnr):
            reference = to_uint8(frame.reference)
            error = cv2.absdiff(downsample(to_uint8(restored), get_image_size(reference)), reference).mean(axis=2) / 255
            self._add_example(
                frame, -psnr, f"PSNR {psnr:.1f} dB", {"restored": restored, "reference": reference}, error
            )

    def _is_among_worst(self, error_score: float) -> bool:
        return len(self.worst_examples) < WORST_FRAME_COUNT or error_score > self.worst_examples[-1].error_score

    def _add_example(
        self, frame: Frame, error_score: float, caption: str, images: dict[str, Array], error: Array
    ) -> None:
        heatmap = cv2.applyColorMap((255 * (error / ERROR_MAP_MAX).clip(0, 1)).astype(np.uint8), cv2.COLORMAP_INFERNO)
        images = {"input": frame.rgb, **images}
        images[f"error, 0 to {ERROR_MAP_MAX:.0%}"] = cv2.cvtColor(heatmap, cv2.COLOR_BGR2RGB)
        thumbnails = {title: downsample_to_fit(to_uint8(rgb), THUMBNAIL_SIDE) for title, rgb in images.items()}
        self.worst_examples.append(Example(error_score, frame.name, caption, thumbnails))
        self.worst_examples = sorted(self.worst_examples, key=lambda example: -example.error_score)[:WORST_FRAME_COUNT]
