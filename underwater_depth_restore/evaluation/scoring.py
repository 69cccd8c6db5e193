"""Frame-by-frame evaluation of several methods on one recording."""

import os
import time
import zlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..common.arrays import Array, get_image_size
from ..common.errors import InputError
from ..common.image_utils import downsample, resize_nearest, to_uint8
from ..common.options import ValidatedConfig, option
from ..geometry.camera import Camera
from ..inputs.validation import validate_priors
from ..io.recording import Frame
from . import metrics
from .alignment import align_disparity, align_median, compute_rank_correlation, invert_depth
from .gallery import Gallery
from .methods import Method, Prediction
from .paper_priors import sample_paper_priors
from .summary import Row, format_label

PAPER_PRIOR_COUNT = 200
# A directory of predictions is refused if its mean rank correlation with the truth is below these: after all frames,
# or, to fail early, after EARLY_FRAME_COUNT frames. One frame's correlation can be negative by chance.
MIN_CORRELATION = -0.2
MIN_EARLY_CORRELATION = -0.7
EARLY_FRAME_COUNT = 10


@dataclass(frozen=True)
class Protocol(ValidatedConfig):
    prior_source: str = option(
        "recording",
        "The source of priors: the recording's sensors or CSVs, or ground-truth depth at SIFT or random points.",
        choices=("recording", "sift", "random"),
    )
    caps: tuple[float, ...] = option(
        (10.0, 5.0),
        "Maximum ground-truth depths in metres. Each is scored separately.",
        0.01,
        1000,
        lengths=(1, 2, 3, 4, 5, 6),
    )
    threshold_base: float = option(
        1.25, "The base of the three delta thresholds. The UMdepth paper uses 1.5.", 1.001, 10
    )
    align: bool = option(False, "Scale each prediction to the truth's median first. The result is then not metric.")
    align_inverse: bool = option(
        False,
        "Fit a scale and a shift of each prediction's inverse depth to the truth's first, by least squares. "
        "It replaces --align, and --disparity-from implies it.",
    )
    stride: int = option(1, "The pixel stride at which depth is scored.", 1, 64)

    @property
    def scale_statement(self) -> str:
        if self.align_inverse:
            return "inverse depth is aligned to the truth's by a scale and a shift in each frame"
        return "aligned to the truth's median in each frame" if self.align else "not aligned to the truth"


class Evaluation:
    def __init__(self, methods: list[Method], protocol: Protocol) -> None:
        self.methods = methods
        self.protocol = protocol
        self.depth_rows: list[Row] = []
        self.colour_rows: list[Row] = []
        self.gallery = Gallery()
        self._prior_sources: set[str] = set()
        self._range_totals: dict[str, Array] = defaultdict(lambda: np.zeros((2, len(metrics.RANGE_EDGES_M))))
        self._correlations: dict[Method, list[float]] = defaultdict(list)
        self._frame_count = self._no_priors_count = 0

    def add_frame(self, frame: Frame, camera: Camera) -> None:
        """Run every method on `frame`, whose intrinsics are `camera`, and record the scores."""
        rng = np.random.default_rng(zlib.crc32(os.fsencode(frame.name)))
        max_prior_count = max(method.prior_count or PAPER_PRIOR_COUNT for method in self.methods)
        priors = rng.permutation(
            validate_priors(self._select_priors(rng, frame, max_prior_count), camera.size, camera.size)
        )
        frame_columns = {
            "scene": frame.scene,
            "frame": frame.name,
            "time": self._frame_count if frame.stamp is None else frame.stamp,
        }
        self.gallery.start_frame(frame)
        for method in self.methods:
            start_time = time.perf_counter()
            prediction = method.predict(frame, camera, priors[: method.prior_count])
            row: Row = {"method": method.name, "priors": method.priors_label, **frame_columns}
            row |= {"ms": 1000 * (time.perf_counter() - start_time)} if method.is_timed else {}
            depth = self._align_prediction(frame, method, prediction)
            restored = prediction.restored
            self.gallery.add_prediction(format_label(row), depth, restored)
            errors = None if depth is None else self._score_depth(frame, depth, prediction.sigma, row)
            scores = {} if restored is None else self._score_colour(frame, restored, row)
            if method is not self.methods[0]:
                continue
            if errors and depth is not None:
                self.gallery.add_depth_score(frame, errors[0], depth, errors[1], max(self.protocol.caps))
            if restored is not None:
                self.gallery.add_restored(frame, restored)
                if "psnr" in scores and not errors:
                    self.gallery.add_colour_score(frame, scores["psnr"], restored)
        self._frame_count += 1
        if self._frame_count == EARLY_FRAME_COUNT:
            self.validate_correlations(MIN_EARLY_CORRELATION)

    def validate_correlations(self, min_correlation: float = MIN_CORRELATION) -> None:
        """Raise InputError if a directory's files are anticorrelated with what they are declared to hold."""
        for method, correlations in self._correlations.items():
            if (correlation := float(np.mean(correlations))) < min_correlation:
                other_content = "disparity" if method.file_content == "depth" else "depth"
                raise InputError(
                    f"--{method.file_content}-from {method.name} is anticorrelated with the true "
                    f"{method.file_content} (mean rank correlation {correlation:.2f}): "
                    f"if its files hold {other_content}, use --{other_content}-from"
                )

    def _select_priors(self, rng: np.random.Generator, frame: Frame, count: int) -> Array | None:
        if self.protocol.prior_source == "recording":
            self._prior_sources.update(frame.prior_sources)
            self._no_priors_count += not frame.prior_sources
            return frame.measurements.prior_rows if frame.priors is None else frame.priors
        if frame.truth is None:
            return None
        return sample_paper_priors(rng, frame.rgb, frame.truth, count, with_sift=self.protocol.prior_source == "sift")

    @property
    def prior_statement(self) -> str:
        """A sentence for the report that names the source of the priors."""
        if self.protocol.prior_source != "recording":
            point_type = "SIFT" if self.protocol.prior_source == "sift" else "random"
            return f"true depth at {point_type} points, which is not available on a vehicle."
        if not self._prior_sources:
            return "none in the recording, so scale comes from the network's prior alone."
        missing_note = (
            f" {self._no_priors_count} of {self._frame_count} frames have none." if self._no_priors_count else ""
        )
        return f"from {', '.join(sorted(self._prior_sources))}.{missing_note}"

    def _select_scored_pixels(self, truth: Array) -> Array:
        """H x W booleans: true on the stride's grid, where H x W `truth` is within the largest cap."""
        step = np.s_[:: self.protocol.stride, :: self.protocol.stride]
        is_scored = np.zeros(truth.shape, bool)
        is_scored[step] = (truth[step] > 0) & (truth[step] <= max(self.protocol.caps))
        return is_scored

    def _align_prediction(self, frame: Frame, method: Method, prediction: Prediction) -> Array | None:
        """Depth in metres after the protocol's alignment. Disparity gives none in a frame with no truth."""
        is_disparity = prediction.disparity is not None
        values = prediction.disparity if is_disparity else prediction.depth
        if values is None or frame.truth is None or not (is_scored := self._select_scored_pixels(frame.truth)).any():
            return prediction.depth
        values = resize_nearest(values, get_image_size(frame.truth))
        truth = frame.truth[is_scored].astype(float)
        if method.file_content:
            correlation = compute_rank_correlation(values[is_scored], 1 / truth if is_disparity else truth)
            self._correlations[method].append(correlation)
        if is_disparity or self.protocol.align_inverse:
            disparity = values if is_disparity else invert_depth(values)
            return align_disparity(disparity, is_scored, truth, max(self.protocol.caps))
        return align_median(values, is_scored, truth) if self.protocol.align else values

    def _score_depth(self, frame: Frame, depth: Array, sigma: Array | None, row: Row) -> tuple[float, Array] | None:
        """Record the scores. Return AbsRel for the first cap that has pixels, and `depth` made finite."""
        if frame.truth is None or not (is_scored := self._select_scored_pixels(frame.truth)).any():
            return None
        truth = frame.truth[is_scored].astype(float)
        predicted = depth[is_scored]
        depth = metrics.to_finite_depth(depth)
        estimate = depth[is_scored]
        # Sigma includes the scale's error, which an alignment removes.
        is_aligned = self.protocol.align or self.protocol.align_inverse
        sigma = None if sigma is None or is_aligned else resize_nearest(sigma, get_image_size(depth))[is_scored]
        scores = []
        for cap in self.protocol.caps:
            if (is_near := truth <= cap).any():
                values = metrics.compute_depth_metrics(estimate[is_near], truth[is_near], self.protocol.threshold_base)
                if sigma is not None:
                    values |= metrics.compute_sigma_coverage(predicted[is_near], sigma[is_near], truth[is_near])
                scores.append((cap, values))
        self.depth_rows += [{**row, "cap_m": f"{cap:g}", **values} for cap, values in scores]
        bin_indices = np.searchsorted(metrics.RANGE_EDGES_M[:-1], truth)
        totals = self._range_totals[format_label(row)]
        totals += [
            np.bincount(bin_indices, weights, totals.shape[1]) for weights in (np.abs(estimate - truth) / truth, None)
        ]
        return scores[0][1]["abs_rel"], depth

    def _score_colour(self, frame: Frame, restored: Array, row: Row) -> dict[str, float]:
        image = to_uint8(restored)
        scores = dict[str, float]()
        if frame.reference is not None:
            pair = downsample(image, frame.reference.shape[1::-1]), to_uint8(frame.reference)
            scores |= {"psnr": metrics.compute_psnr(*pair), "ssim": metrics.compute_ssim(*pair)}
        scores |= {"uiqm": metrics.compute_uiqm(image), "uciqe": metrics.compute_uciqe(image)}
        if frame.charts:
            image = downsample(image, frame.rgb.shape[1::-1])
            grey, spread = np.mean(
                [metrics.compute_chart_angles(image, corners) for corners in frame.charts], axis=0
            ).tolist()
            scores |= {"grey_error": grey, "colour_spread": spread, "charts": len(frame.charts)}
        self.colour_rows.append({**row, **scores})
        return scores

    def compute_error_by_range(self) -> dict[str, list[tuple[float, float]]]:
        """Return each method's (bin centre in metres, AbsRel) points, over bins of ground-truth depth."""
        bin_centres = np.minimum(
            (metrics.RANGE_EDGES_M + np.roll(metrics.RANGE_EDGES_M, 1)) / 2, max(self.protocol.caps)
        )
        return {
            name: [
                (float(x), float(total / count)) for x, total, count in zip(bin_centres, *totals, strict=True) if count
            ]
            for name, totals in self._range_totals.items()
        }
