"""Fitting the tone model of `restoration.tone_model` to simulated pairs."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from ..common.arrays import Array
from ..common.files import write_atomic
from ..restoration.correction import Correction
from ..restoration.saved_water import MID_TONE
from ..restoration.tone_mapping import (
    ENCODING_OFFSET,
    MAX_LINEAR_VALUE,
    ToneMapping,
    apply_lift,
    compute_knot_weights,
    compute_lift,
    encode,
)
from ..restoration.tone_model import OUTPUT_SIZES, Stretch, compute_features, decode_outputs, evaluate_layers
from ..water.fitting import fit_water
from .colour_pairs import STRENGTHS, draw_pair, load_scenes

LAYER_WIDTHS = (128, 96)
STORED_PIXEL_COUNT = 256  # Of each pair.
BATCH_PIXEL_COUNT = 64
BATCH_SIZE = 128
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 0.1
FEATURE_NOISE = 0.05  # In standard deviations. Real images differ from simulated ones.
VALIDATION_FRACTION = 0.05
# The weights of the loss terms, relative to the RMS error.
FALSE_COLOUR_WEIGHTS = (1.1, 1.5)  # Of purple and of red.
OUTPUT_WEIGHT = 0.003
VIVID_WEIGHT = 3.0  # Of a vivid pixel's squared error, relative to another's. Such pixels are rare.

# The target's style. The pair's true colours are blended with the stretch, which is never far from the input.
TRUE_BRIGHTNESS_WEIGHTS = (0.05, 0.0, 0.4)  # At each of STRENGTHS.
TRUE_CHROMA_WEIGHTS = (0.17, 0.5, 0.45)
CONTRAST_GAINS = (1.0, 1.15, 1.0)  # Correcting brightness with inexact depth flattens the image.
BLACK_LEVEL = 0.02
MID_TONE_WEIGHT = 0.25  # How far the mean level moves to MID_TONE.
HIGHLIGHT_QUANTILE = 0.9
MIN_HIGHLIGHT_LEVEL = 0.52  # Of that quantile. The stretch leaves a scene with little contrast underexposed.
# A frame with a low black point and no open water is lit by lamps. Its shadows are lifted and its cast is removed.
LAMP_BLACK_POINTS = (0.08, 0.16)  # In sRGB: (surely lamps, surely not).
LAMP_OPEN_WATER_FRACTIONS = (0.01, 0.06)
LAMP_WEIGHTS = (1.0, 0.0, 0.0)  # At each of STRENGTHS. Video and measured depth correct the lamps' falloff instead.
LAMP_CHROMA_WEIGHT = 0.25
SHADOW_QUANTILE = 0.35
MIN_SHADOW_LEVELS = (0.08, 0.28)  # Of that quantile: (in ambient light, under lamps).
# Chroma beyond this many standard deviations of the frame's is amplified, so that colourful subjects stay vivid.
VIVID_SIGMAS = 2.2
VIVID_GAINS = (1.4, 0.2, 0.3)  # At each of STRENGTHS.
MIN_CHROMA_SIGMA = 0.012


class Examples(NamedTuple):
    """B pairs after the first stage of restoration, with N pixels each."""

    features: Tensor  # B x F.
    black: Tensor  # This and the next three are the fields of `Stretch`.
    white: Tensor
    black_logits: Tensor
    mix: Tensor
    range_strength: Tensor  # B.
    is_in_air: Tensor  # B, 0 or 1.
    colours: Tensor  # B x 3 x N linear light at the reference range.
    knot_weights: Tensor  # B x K x N.
    true_colours: Tensor  # B x 3 x N sRGB.

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.black, self.white, self.black_logits, self.mix)

    def select(self, indices: Tensor, pixels: slice = slice(None)) -> "Examples":
        return Examples(*(values[indices] for values in self[:7]), *(values[indices, :, pixels] for values in self[7:]))


def generate_examples(directories: Sequence[Path], pair_count: int, seed: int) -> Examples:
    """Simulate `pair_count` pairs from the clean RGB-D in `directories`, and fit each one's water."""
    rng = np.random.default_rng(seed)
    data_sets = [load_scenes(directory) for directory in directories]
    rows = []
    for _ in tqdm(range(pair_count), unit="pair", disable=None):
        samples, range_strength, target, is_in_air = draw_pair(rng, data_sets)
        correction = Correction(fit_water(samples, "auto", (), "auto"), range_strength)
        colours = correction.to_reference_range(samples.colours, samples.ranges)
        pixels = rng.integers(len(samples.ranges), size=STORED_PIXEL_COUNT)
        knot_weights = compute_knot_weights(samples.ranges[pixels], correction.water.reference)
        features, stretch = compute_features(correction, samples, colours)
        rows.append(
            (features, *stretch, range_strength, is_in_air, colours[:, pixels], knot_weights, target[:, pixels])
        )
    return Examples(*(torch.from_numpy(np.array(column, np.float32)) for column in zip(*rows, strict=True)))


def apply_tone_mappings(tone_mappings: ToneMapping, colours: Tensor, knot_weights: Tensor) -> Tensor:
    """A batched, differentiable `map_tones`. Clipped values still pass a gradient."""
    gains, offsets, floor, hidden, mix, lift = map(torch.as_tensor, vars(tone_mappings).values())
    balanced = colours * (gains @ knot_weights) + offsets @ knot_weights
    encoded = encode(_clip_with_gradient(balanced, -0.9 * ENCODING_OFFSET, MAX_LINEAR_VALUE, 0.01))
    inputs = torch.cat([(encoded - floor[..., None]) / (1 - floor[..., None]), torch.ones_like(encoded[:, :1])], 1)
    mixed = mix @ torch.cat([inputs, (hidden @ inputs.clamp(max=1)).relu()], 1)
    return torch.as_tensor(apply_lift(_clip_with_gradient(mixed, 0, 1, 0.2), lift[..., None]))


def _clip_with_gradient(values: Tensor, low: float, high: float, slope: float) -> Tensor:
    clipped = values.clamp(low, high)
    excess = slope * (values - clipped)
    return clipped + (excess - excess.detach())


def compute_targets(examples: Examples) -> Tensor:
    """Return B x 4 x N: the sRGB that the model should produce, and the weight of each pixel's error."""
    brightness_weight, chroma_weight, contrast_gain, vivid_gain, lamp_weight = (
        torch.from_numpy(np.interp(examples.range_strength, STRENGTHS, row)).float()[:, None, None]
        for row in (TRUE_BRIGHTNESS_WEIGHTS, TRUE_CHROMA_WEIGHTS, CONTRAST_GAINS, VIVID_GAINS, LAMP_WEIGHTS)
    )
    for values, limits in (
        (encode(examples.black.amax(1)), LAMP_BLACK_POINTS),
        (examples.knot_weights[:, -1].mean(1), LAMP_OPEN_WATER_FRACTIONS),
    ):
        lamp_weight = lamp_weight * ((limits[1] - values) / (limits[1] - limits[0])).clamp(0, 1)[:, None, None]
    chroma_weight = chroma_weight + LAMP_CHROMA_WEIGHT * lamp_weight
    stretched = _restore_examples(torch.zeros(len(examples.features), sum(OUTPUT_SIZES)), examples)
    difference = examples.true_colours - stretched
    image = stretched + chroma_weight * difference + (brightness_weight - chroma_weight) * difference.mean(1, True)
    weights = 1.1 - examples.knot_weights[:, -1:]  # Open water counts little.
    weights = weights / weights.sum(2, True)

    # The Mahalanobis distance of each pixel's chroma from what is typical at its brightness.
    brightness = image.mean(1, True)
    centred = image - image.mean(2, True)
    grey = centred.mean(1, True)
    chroma = centred - grey
    chroma = chroma - grey * (chroma * grey).mean(2, True) / (grey.square().mean(2, True) + 1e-4)
    covariance = chroma @ chroma.mT / chroma.shape[2] + MIN_CHROMA_SIGMA**2 * torch.eye(3)
    distance = (chroma * torch.linalg.solve(covariance, chroma)).sum(1, True).clamp(min=VIVID_SIGMAS**2).sqrt()
    image = image + vivid_gain * chroma * (1 - VIVID_SIGMAS / distance) + (contrast_gain - 1) * grey

    mean = (weights * brightness).sum(2, True)
    sorted_brightness, order = brightness.sort(2)
    cumulative_weights = weights.gather(2, order).cumsum(2)
    shadow, highlight = (
        sorted_brightness.gather(2, (cumulative_weights < quantile).sum(2, True)).numpy()
        for quantile in (SHADOW_QUANTILE, HIGHLIGHT_QUANTILE)
    )
    lift = np.maximum.reduce(
        [
            compute_lift(mean.numpy(), (mean + MID_TONE_WEIGHT * (MID_TONE - mean)).numpy()),
            compute_lift(shadow, np.interp(lamp_weight, (0, 1), MIN_SHADOW_LEVELS)),
            compute_lift(highlight, np.full_like(highlight, MIN_HIGHLIGHT_LEVEL)),
        ]
    )
    image = BLACK_LEVEL + (1 - BLACK_LEVEL) * apply_lift(image.clamp(0, 1), torch.from_numpy(lift).float())
    image = torch.where(examples.is_in_air[:, None, None] > 0, examples.true_colours, image)
    return torch.cat([image, 1 + VIVID_WEIGHT * (distance - VIVID_SIGMAS).clamp(max=2)], 1)


def _restore_examples(outputs: Tensor, examples: Examples) -> Tensor:
    tone_mappings = decode_outputs(outputs, examples.stretch, torch)
    return apply_tone_mappings(tone_mappings, examples.colours, examples.knot_weights)


def _measure_purple_and_red(image: Tensor) -> Tensor:
    """B x 2 x N: positive for pink, lavender and periwinkle; and for red. Grey, sand and blue water give 0."""
    red, green, blue = image.unbind(1)
    purple = torch.minimum(red + 0.5 * blue, blue + 0.5 * red) - 1.5 * green
    return torch.stack([purple, red - 1.15 * torch.maximum(green, blue) - 0.02], 1).relu()


def _compute_loss(weights: dict[str, Tensor], batch: Examples, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss, and each example's RMS error in sRGB from 0 to 1."""
    outputs = evaluate_layers(batch.features, weights, torch)
    restored = _restore_examples(outputs, batch)
    rms_error = ((targets[:, 3:] * (restored - targets[:, :3]).square()).mean((1, 2)) + 1e-5).sqrt()
    # False purple and false red are more conspicuous than any other error.
    false_colour = _measure_purple_and_red(restored) - 2 * _measure_purple_and_red(batch.true_colours)
    output_size = (outputs - weights["biases_2"]).square().mean()
    return rms_error.mean() + false_colour.relu().mean((0, 2)) @ torch.tensor(
        FALSE_COLOUR_WEIGHTS
    ) + OUTPUT_WEIGHT * output_size, rms_error


def fit_tone_model(examples: Examples, step_count: int, seed: int) -> tuple[dict[str, Array], float]:
    """Return the weights, and their mean PSNR in dB on the `examples` that were held out."""
    generator = torch.Generator().manual_seed(seed)
    example_count = len(examples.features)
    validation_count = max(round(VALIDATION_FRACTION * example_count), 1)
    targets = compute_targets(examples)
    weights = {"mean": examples.features.mean(0), "sigma": examples.features.std(0) + 0.01}
    widths = (examples.features.shape[1], *LAYER_WIDTHS, sum(OUTPUT_SIZES))
    for layer in range(3):
        scale = widths[layer] ** -0.5 * (0.02 if layer == 2 else 1)
        weights[f"weights_{layer}"] = scale * torch.randn(widths[layer : layer + 2], generator=generator)
        weights[f"biases_{layer}"] = torch.zeros(widths[layer + 1])
    # The per-pixel units start as hinges on yellow, blue, green, magenta, shadows and highlights.
    hinges = torch.tensor(
        [[1, 0, -1, -0.2], [-1, 0, 1, -0.2], [-1, 2, -1, -0.1], [1, -2, 1, -0.1], [0, -1, 0, 0.15], [0, 1, 0, -0.8]]
    ).ravel()
    weights["biases_2"][sum(OUTPUT_SIZES[:3]) :][: len(hinges)] = hinges
    matrices, biases = (
        [weights[f"{name}_{layer}"].requires_grad_() for layer in range(3)] for name in ("weights", "biases")
    )
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": biases, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    for step in tqdm(range(step_count), unit="step", disable=None):
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * min((step + 1) / 100, 1 - step / step_count)
        indices = torch.randint(validation_count, example_count, (BATCH_SIZE,), generator=generator)
        first_pixel = step * BATCH_PIXEL_COUNT % STORED_PIXEL_COUNT
        pixels = slice(first_pixel, first_pixel + BATCH_PIXEL_COUNT)
        batch = examples.select(indices, pixels)
        noise = FEATURE_NOISE * weights["sigma"] * torch.randn(batch.features.shape, generator=generator)
        loss, _ = _compute_loss(weights, batch._replace(features=batch.features + noise), targets[indices, :, pixels])
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(matrices + biases, 0.3)
        optimizer.step()
    with torch.no_grad():
        _, rms_error = _compute_loss(
            weights, examples.select(torch.arange(validation_count)), targets[:validation_count]
        )
    psnr = float(-20 * rms_error.log10().mean())
    return {name: values.detach().numpy().astype(np.float16) for name, values in weights.items()}, psnr


def write_weights(path: Path, weights: dict[str, Array]) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **weights)
    write_atomic(path, buffer.getvalue())
