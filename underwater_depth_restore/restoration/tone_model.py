"""The fitted model that predicts a frame's `ToneMapping` from its colour statistics.

It is a multilayer perceptron, whose outputs are residuals on a per-channel contrast stretch. `uwdr train-colour` fits
it to simulated water.
"""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..common import srgb
from ..common.arrays import Array
from ..common.resources import get_resource_path
from ..water.samples import PixelSamples, compute_quantiles
from .correction import Correction
from .tone_mapping import (
    HIDDEN_UNIT_COUNT,
    KNOTS,
    MAX_LINEAR_VALUE,
    ToneMapping,
    compute_hat_weights,
    compute_knot_weights,
    encode,
)

WEIGHTS_PATH = "models/tone_model.npz"
QUANTILES = (0.003, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.996)  # The first and last are the black and white points.
MIN_SPAN = 0.3  # From black to white in sRGB. It bounds the stretch of a channel with no contrast.
PADDING_BELOW = 0.6  # Times a channel's median: the fraction of the span that MIN_SPAN adds below the black point.
# A channel with little contrast is replaced by its prediction from the others, as in a Wiener filter. Natural surfaces
# vary mostly from yellow to blue, so red is extrapolated along that axis.
CHANNEL_PREDICTIONS = np.array([[0, 1.7, -0.7], [0, 1, 0], [0, 1, 0]])
HALF_WEIGHT_CONTRASTS = np.array([0.35, 0.1, 0.1])  # Relative to the channel with the most.
BRIGHTNESS_KNOTS = np.linspace(0, 1, 4, dtype=np.float32)
MIN_GROUP_FRACTION = 0.01  # The statistics of a smaller group of samples shrink to 0.
MONOCHROME_CHROMA = 0.004  # Below this mean encoded chroma, the output fades to grey.
# A frame that is red on average and has no backscatter is in air or behind a red filter, so its tones are retained.
# Each pair is (no evidence, full evidence).
RED_FILTER_LOG_RATIOS = (0.1, 0.2)  # Of mean red to mean green.
RED_FILTER_BLACK_POINTS = (0.005, 0.002)  # In linear light.
# The sizes of the outputs: black fraction, log gains, offsets, hidden weights, mix and log lift.
OUTPUT_SIZES = (3, 3 * len(KNOTS), 3 * len(KNOTS), 4 * HIDDEN_UNIT_COUNT, 3 * (4 + HIDDEN_UNIT_COUNT), 3)


class Stretch(NamedTuple):
    """A per-channel contrast stretch at the reference range. In training, the fields have a leading batch axis."""

    black: Any  # Linear RGB.
    white: Any
    black_logits: Any  # For the fraction of `black` that is subtracted in linear light, rather than in sRGB.
    mix: Any  # As in `ToneMapping`.


def compute_features(correction: Correction, samples: PixelSamples, colours: Array) -> tuple[Array, Stretch]:
    """Return the model's input vector, and the stretch that it refines.

    `colours` is the 3 x N result of `correction.to_reference_range` for `samples`.
    """
    encoded = encode(colours.clip(0, MAX_LINEAR_VALUE))
    quantiles = compute_quantiles(encoded, *QUANTILES)
    contrast = quantiles[-1] - quantiles[0]
    span = np.cbrt(contrast**3 + MIN_SPAN**3)
    black = (quantiles[0] - PADDING_BELOW * quantiles[len(QUANTILES) // 2] * (span - contrast)).clip(0)
    relative_contrast = (contrast + 0.005) / (contrast.max() + 0.005)
    prediction_weights = 1 / (1 + (relative_contrast / HALF_WEIGHT_CONTRASTS) ** 2)
    mix = np.eye(3, 4 + HIDDEN_UNIT_COUNT)
    mix[:, :3] += prediction_weights[:, None] * (CHANNEL_PREDICTIONS - np.eye(3))
    black_logits = np.full(3, 3 * correction.range_strength**3 - 2)
    stretch = Stretch(srgb.to_linear(black), srgb.to_linear(black + span), black_logits, mix)
    stretched = ((encoded - black[:, None].astype(np.float32)) / span[:, None].astype(np.float32)).clip(0, 1.2)
    stretched = mix[:, :3].astype(np.float32) @ stretched

    # The mean and covariance of brightness and chroma, in soft bins of range and of brightness, and over all surfaces.
    brightness = stretched.mean(axis=0)
    opponent = np.array([brightness - 0.5, stretched[0] - stretched[1], stretched[2] - stretched[1]])
    range_weights = compute_knot_weights(samples.ranges, correction.water.reference)
    groups = np.vstack([range_weights, compute_hat_weights(brightness, BRIGHTNESS_KNOTS) * samples.foreground_mask])
    groups = np.vstack([groups, groups[-len(BRIGHTNESS_KNOTS) :].sum(axis=0)])
    fractions = groups.mean(axis=1, keepdims=True)
    rows, columns = np.triu_indices(3)
    moments = groups @ np.vstack([opponent, opponent[rows] * opponent[columns]]).T
    moments /= len(brightness) * (fractions + MIN_GROUP_FRACTION)
    covariances = moments[:, 3:] - moments[:, rows] * moments[:, columns]

    gain, offset, _ = correction.compute_inverse(correction.water.reference * np.array([0.5, 2, 50]))
    parts = (
        (quantiles - black) / span,
        black,
        np.log(span),
        prediction_weights,
        np.sqrt(fractions),
        moments[:, :3],
        covariances / np.sqrt(np.abs(covariances) + 1e-3),
        encode(samples.colours.mean(axis=1)),
        np.log(gain),
        np.tanh(offset / stretch.white[:, None]),
        [correction.range_strength, compute_depth_confidence(samples.relative_sigma)],
    )
    return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32), stretch


def compute_depth_confidence(relative_sigma: float) -> float:
    """From 1 for exact depth, through 0.5 at a `relative_sigma` of 0.2, to 0 for depth with no measured scale."""
    return float(np.exp2(-((relative_sigma / 0.2) ** 3)))


def evaluate_layers(features: Any, weights: Any, xp: Any = np) -> Any:
    """Return ... x sum(OUTPUT_SIZES) outputs. `xp` is numpy or torch, and `weights` maps names to arrays."""
    values = ((features - weights["mean"]) / weights["sigma"]).clip(-5, 5)
    for layer in range(2):
        values = values @ weights[f"weights_{layer}"] + weights[f"biases_{layer}"]
        values = values * (0.5 + 0.5 * xp.tanh(0.5 * values))  # SiLU.
    return values @ weights["weights_2"] + weights["biases_2"]


def decode_outputs(outputs: Any, stretch: Stretch, xp: Any = np) -> ToneMapping:
    """Convert the model's `outputs` to a tone mapping. Outputs of 0 give `stretch`."""
    ends = np.cumsum(OUTPUT_SIZES)
    black_logits, log_gains, offsets, hidden, mix, log_lift = (
        outputs[..., end - size : end] for size, end in zip(OUTPUT_SIZES, ends, strict=True)
    )
    shape = outputs.shape[:-1]
    linear_black = stretch.black * (0.5 + 0.5 * xp.tanh(stretch.black_logits + black_logits))
    span = stretch.white - linear_black
    gains = xp.exp(log_gains.reshape(*shape, 3, -1).clip(-4, 4))
    return ToneMapping(
        gains / span[..., None],
        0.1 * offsets.reshape(*shape, 3, -1) - gains * (linear_black / span)[..., None],
        encode(((stretch.black - linear_black) / span).clip(0, 0.8)),
        hidden.reshape(*shape, -1, 4),
        mix.reshape(*shape, 3, -1) + stretch.mix,
        xp.exp(log_lift.clip(-3, 3)),
    )


@cache
def load_weights() -> dict[str, Array]:
    with np.load(get_resource_path(WEIGHTS_PATH), allow_pickle=False) as stored:
        return {name: values.astype(np.float32) for name, values in stored.items()}


def predict_tone_mapping(correction: Correction, samples: PixelSamples, colours: Array) -> ToneMapping:
    """The arguments are those of `compute_features`."""
    features, stretch = compute_features(correction, samples, colours)
    tone_mapping = decode_outputs(evaluate_layers(features, load_weights()).astype(float), stretch)
    red, green, _ = np.log(samples.colours.mean(axis=1) + 1e-3)
    identity_weight = np.interp(red - green, RED_FILTER_LOG_RATIOS, (0, 1))
    identity_weight *= np.interp(stretch.black.max(), RED_FILTER_BLACK_POINTS[::-1], (1, 0))
    if identity_weight:
        pairs = zip(vars(tone_mapping).values(), vars(ToneMapping()).values(), strict=True)
        tone_mapping = ToneMapping(*(fitted + identity_weight * (identity - fitted) for fitted, identity in pairs))
    chroma = np.abs(np.diff(encode(samples.colours[:, ::16]), axis=0)).mean()
    grey_weight = max(1 - chroma / MONOCHROME_CHROMA, 0)
    mix, lift = (rows + grey_weight * (rows.mean(axis=0) - rows) for rows in (tone_mapping.mix, tone_mapping.lift))
    return replace(tone_mapping, mix=mix, lift=lift)
