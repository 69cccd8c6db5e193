"""The second stage of restoration: white balance, tone and chroma, for colours that are at the reference range.

    balanced = colour * gain(range) + offset(range)
    encoded  = (encode(balanced) - floor) / (1 - floor)
    mixed    = mix @ [encoded, 1, relu(hidden @ [min(encoded, 1), 1])]
    sRGB     = apply_lift(clip(mixed, 0, 1), lift)

`tone_model` predicts the parameters. The per-pixel part has no table look-up, so that it is vectorised.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..common import srgb
from ..common.arrays import Array
from ..common.compiled import compiled

f32 = np.float32

KNOTS = np.linspace(0.25, 1, 6, dtype=f32)  # Of range / (range + reference range), so open water is at 1.
HIDDEN_UNIT_COUNT = 6  # `mix_channels` is unrolled for this count.
MAX_LINEAR_VALUE = 1.5  # In units of white. Values above 1 are retained until the channels are mixed.
ENCODING_OFFSET = 0.0013
# The sRGB curve, to about one level, as a quartic in sqrt(linear + ENCODING_OFFSET). The highest power is first.
_LINEAR_VALUES = MAX_LINEAR_VALUE * np.linspace(0, 1, 500) ** 3
ENCODING_COEFFICIENTS = tuple(
    np.polyfit(
        np.sqrt(_LINEAR_VALUES + ENCODING_OFFSET),
        srgb.from_linear(_LINEAR_VALUES, MAX_LINEAR_VALUE),
        4,
        w=np.where(_LINEAR_VALUES <= 1, 1, 0.1),
    )
    .round(6)
    .astype(f32)
)
FAST_MATH = {"contract", "reassoc", "nnan", "ninf", "nsz"}  # No "arcp": a division is faster than a refined reciprocal.


@dataclass(frozen=True)
class ToneMapping:
    """The parameters in the module's formula. The first axis is RGB, except in `hidden`."""

    gains: Array = field(default_factory=lambda: np.ones((3, len(KNOTS))))
    offsets: Array = field(default_factory=lambda: np.zeros((3, len(KNOTS))))
    floor: Array = field(default_factory=lambda: np.zeros(3))
    hidden: Array = field(default_factory=lambda: np.zeros((HIDDEN_UNIT_COUNT, 4)))
    mix: Array = field(default_factory=lambda: np.eye(3, 4 + HIDDEN_UNIT_COUNT))
    lift: Array = field(default_factory=lambda: np.ones(3))

    @classmethod
    def from_levels(cls, black: Array, white: Array) -> "ToneMapping":
        """Return the linear mapping of the linear RGB `black` to 0, and `white` to 1."""
        gains = np.ones(len(KNOTS)) / np.maximum(white - black, 1e-4)[:, None]
        return cls(gains, -gains * black[:, None])

    def map_colours(self, colours: Array, knot_weights: Array) -> Array:
        """Return sRGB from 0 to 1 for 3 x N linear `colours`, whose ranges have the K x N `knot_weights`."""
        values = np.ascontiguousarray(colours * (self.gains @ knot_weights) + self.offsets @ knot_weights, f32)
        map_tones(values, self.pack_parameters())
        return values

    def pack_parameters(self) -> Array:
        """Return the float32 matrix for `map_tones`: the rows of `mix` with `lift` appended, then those of `hidden`."""
        parameters = np.zeros((3 + HIDDEN_UNIT_COUNT, 5 + HIDDEN_UNIT_COUNT), f32)
        parameters[:3, :-1] = self.mix
        parameters[:3, -1] = self.lift
        parameters[3:, :4] = self.hidden
        parameters[:, :3] /= 1 - self.floor
        parameters[:, 3] -= parameters[:, :3] @ self.floor
        return parameters


def encode(linear: Any) -> Any:
    """Approximate the sRGB curve, for a scalar or a NumPy or torch array from -ENCODING_OFFSET to MAX_LINEAR_VALUE."""
    a, b, c, d, e = ENCODING_COEFFICIENTS
    root = (linear + f32(ENCODING_OFFSET)) ** f32(0.5)
    return (((a * root + b) * root + c) * root + d) * root + e


def apply_lift(values: Any, lift: Any) -> Any:
    """A curve from (0, 0) to (1, 1), whose slope at 0 is `lift`."""
    return values / (values * (f32(1) - f32(1) / lift) + f32(1) / lift)


def compute_lift(levels: Array | float, targets: Array | float) -> Array:
    """Return the lift that maps `levels` to `targets`."""
    level, target = np.clip(np.array([levels, targets]), 0.03, 0.97)
    return np.asarray(target * (1 - level) / (level * (1 - target)))


def compute_hat_weights(values: Array, knots: Array) -> Array:
    """Return K x N weights that interpolate linearly at N `values` between K evenly spaced `knots`."""
    return np.asarray((1 - np.abs(values.clip(knots[0], knots[-1]) - knots[:, None]) / (knots[1] - knots[0])).clip(0))


def compute_knot_weights(ranges: Array, reference: float) -> Array:
    """Return the weights of KNOTS at N `ranges`, for the `reference` range."""
    return compute_hat_weights(ranges / (ranges + f32(reference)), KNOTS)


_encode = compiled(inline="always")(encode)
_apply_lift = compiled(inline="always")(apply_lift)


@compiled(inline="always")
def encode_value(linear: Any) -> Any:
    return _encode(max(min(linear, f32(MAX_LINEAR_VALUE)), -f32(ENCODING_OFFSET)))


@compiled(inline="always")
def lift_value(mixed: Any, lift: Any) -> Any:
    return _apply_lift(min(max(mixed, f32(0)), f32(1)), lift)


@compiled(fastmath=FAST_MATH)
def map_tones(values: Array, parameters: Array) -> None:
    """Convert 3 x N balanced linear `values` to sRGB from 0 to 1 in place, with `pack_parameters`' result."""
    for channel in range(3):
        for n in range(values.shape[1]):
            values[channel, n] = encode_value(values[channel, n])
    mix_channels(values, parameters)
    for channel in range(3):
        for n in range(values.shape[1]):
            values[channel, n] = lift_value(values[channel, n], parameters[channel, -1])


@compiled(fastmath=FAST_MATH)
def mix_channels(values: Array, parameters: Array) -> None:
    """Mix 3 x N encoded `values` in place. In one loop with the other steps, the dependency chain would be slower."""
    one = f32(1)
    mix = _load_rows(parameters[:3])
    first_hidden = _load_rows(parameters[3:6])
    second_hidden = _load_rows(parameters[6:])
    for n in range(values.shape[1]):
        encoded = values[0, n], values[1, n], values[2, n]
        clipped = min(encoded[0], one), min(encoded[1], one), min(encoded[2], one)
        units = _compute_units(first_hidden, clipped) + _compute_units(second_hidden, clipped)
        values[0, n] = _mix_channel(mix[0], encoded, units)
        values[1, n] = _mix_channel(mix[1], encoded, units)
        values[2, n] = _mix_channel(mix[2], encoded, units)


@compiled(inline="always")
def _apply_affine(row: Any, rgb: Any) -> Any:
    return row[3] + row[0] * rgb[0] + row[1] * rgb[1] + row[2] * rgb[2]


@compiled(inline="always")
def _compute_units(rows: Any, rgb: Any) -> Any:
    return (
        max(_apply_affine(rows[0], rgb), f32(0)),
        max(_apply_affine(rows[1], rgb), f32(0)),
        max(_apply_affine(rows[2], rgb), f32(0)),
    )


@compiled(inline="always")
def _mix_channel(row: Any, rgb: Any, units: Any) -> Any:
    value = _apply_affine(row, rgb) + row[4] * units[0] + row[5] * units[1] + row[6] * units[2]
    return value + row[7] * units[3] + row[8] * units[4] + row[9] * units[5]


@compiled()
def _load_rows(rows: Array) -> Any:
    """Return three `rows` as tuples. A loop that reads an array, or a tuple by a variable index, is not vectorised."""
    return _load_row(rows[0]), _load_row(rows[1]), _load_row(rows[2])


@compiled()
def _load_row(row: Array) -> Any:
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9]
