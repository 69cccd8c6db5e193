"""`Correction`: all the parameters for restoring one frame.

The first stage inverts the water's model, to map every pixel to one reference range. The remaining effect of the water
is then the same everywhere, and the second stage, a `ToneMapping`, removes it.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..common.arrays import Array
from ..water.model import Water
from .tone_mapping import ToneMapping, compute_knot_weights

# An exact inverse amplifies depth errors. These rows give its limits at each `Correction.range_strength`.
STILL_STRENGTH = 0.0  # A still image whose depth has no measured scale.
VIDEO_STRENGTH = 0.5  # Video of that kind, in which a partly corrected hue would visibly change with range.
METRIC_STRENGTH = 1.0
INVERSE_LIMITS = {
    # The inverted fractions of the effect on hue, on brightness and of backscatter; and the minimum transmission.
    STILL_STRENGTH: (0.4, 0.0, 0.3, 0.15),
    VIDEO_STRENGTH: (1.0, 0.3, 0.7, 0.3),
    METRIC_STRENGTH: (1.0, 1.0, 1.0, 0.45),
}
RELATIVE_RANGES = np.geomspace(1, 100, 32)  # The search grid of `max_range`, in units of the reference range.
MAX_GAIN = 6.0
LINEAR_MAX_GAIN = 100.0
LINEAR_FADE_SIGNALS = (0.027, 0.08)  # Direct signal relative to that at 1 m: (no correction, full correction).


@dataclass(frozen=True)
class Correction:
    water: Water
    range_strength: float = METRIC_STRENGTH
    tone_mapping: ToneMapping = field(default_factory=ToneMapping)
    shadow_gains: Array | float = 1.0  # A map at GAIN_MAP_SIZE, which multiplies the flat-field correction.
    is_linear_inverse: bool = False  # If true, the first stage is the model's exact inverse, and removes all the water.

    @cached_property
    def _limits(self) -> list[float]:
        columns = zip(*INVERSE_LIMITS.values(), strict=True)
        return [float(np.interp(self.range_strength, list(INVERSE_LIMITS), column)) for column in columns]

    @cached_property
    def max_range(self) -> float:
        """The range in metres past which the correction fades out, so that distant haze remains."""
        ranges = self.water.reference * RELATIVE_RANGES
        signal = self.water.compute_direct_signal(ranges) + 1e-30
        optical_depths = -np.log((signal / signal[:, :1]).max(axis=0))
        return float(np.interp(-(1 + self.water.lamp) * np.log(self._limits[3]), optical_depths, ranges))

    def compute_inverse(self, ranges: Array) -> tuple[Array, Array, Array]:
        """Return the first stage at N `ranges` in metres: 3 x N gains and offsets, and N gains from green to red."""
        gain, offset = self._invert_exactly(ranges) if self.is_linear_inverse else self._invert_to_reference(ranges)
        green_in_red = self.water.green_in_red
        return gain, self.water.to_image_rgb(offset), (gain[0] - gain[1]) * float(green_in_red / (1 - green_in_red))

    def compute_coefficients(self, ranges: Array) -> tuple[Array, Array, Array]:
        """As `compute_inverse`, followed by the gains and offsets of the tone mapping."""
        gain, offset, cross_gain = self.compute_inverse(ranges)
        weights = compute_knot_weights(ranges, self.water.reference)
        tone_gain = self.tone_mapping.gains @ weights
        return tone_gain * gain, tone_gain * offset + self.tone_mapping.offsets @ weights, tone_gain[0] * cross_gain

    def to_reference_range(self, colours: Array, ranges: Array) -> Array:
        """Apply the first stage to 3 x N linear `colours` at N `ranges`."""
        gain, offset, cross_gain = self.compute_inverse(ranges)
        offset[0] += cross_gain * colours[1]
        return np.asarray(colours * gain + offset)

    def restore_colours(self, colours: Array, ranges: Array) -> Array:
        """Apply both stages to 3 x N linear `colours` at N `ranges`. The result is sRGB from 0 to 1."""
        knot_weights = compute_knot_weights(ranges, self.water.reference)
        return self.tone_mapping.map_colours(self.to_reference_range(colours, ranges), knot_weights)

    def _invert_to_reference(self, ranges: Array) -> tuple[Array, Array]:
        hue_strength, brightness_strength, backscatter_strength, _ = self._limits
        # Open water is not corrected. Any gain would outline nearer objects, and raise the white point.
        weight = 1 - np.log(ranges / self.max_range).clip(0, 1)
        ranges = np.append(np.minimum(ranges, self.max_range), ranges.dtype.type(self.water.reference))
        signal = self.water.compute_direct_signal(ranges) + 1e-20
        backscatter = self.water.compute_backscatter(ranges)
        log_gain = np.log((signal[:, -1:] / signal[:, :-1]).clip(1 / MAX_GAIN, MAX_GAIN))
        gain = np.exp(weight * (brightness_strength * log_gain[1] + hue_strength * (log_gain - log_gain[1])))
        remaining = backscatter[:, -1:]
        return gain, remaining - gain * (remaining + weight * backscatter_strength * (backscatter[:, :-1] - remaining))

    def _invert_exactly(self, ranges: Array) -> tuple[Array, Array]:
        """Where no signal is left, this fades to removing only the water of the first metre."""
        one_metre = np.ones(1, ranges.dtype)
        white = self.water.compute_direct_signal(one_metre) + 1e-20
        transmission = self.water.compute_direct_signal(ranges) / white
        weight = np.interp(transmission.max(axis=0), LINEAR_FADE_SIGNALS, (0, 1))
        gain = 1 / transmission.clip(1 / LINEAR_MAX_GAIN, LINEAR_MAX_GAIN)
        backscatter = weight * gain * self.water.compute_backscatter(ranges)
        backscatter += (1 - weight) * self.water.compute_backscatter(one_metre)
        return (1 + weight * (gain - 1)) / white, -backscatter / white
