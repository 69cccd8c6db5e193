"""The revised underwater image formation model (Akkaynak and Treibitz 2018), in linear light.

    image = scene * direct_signal(range) + backscatter(range)

`ranges` are ray lengths in metres, not z, in an array of any shape. The first axis of every colour array is RGB.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ..common.arrays import Array
from .illumination import BASIS_SIZE
from .jerlov import JERLOV, get_attenuation

OPEN_WATER_RANGE_M = 200.0  # Finite substitute for the infinite range of open water.
DEFAULT_RANGE_M = 2.5  # Used when a frame has no depth.
MIN_LAMP_RANGE_M = 0.3  # The point-source model of a lamp does not hold below this range.
MIN_VISIBLE_CONTRAST = 0.02
TYPICAL_VEILING_LIGHT = 0.25  # Brightness of open water relative to a white surface.
TYPICAL_DECAY = 0.1


@dataclass(frozen=True)
class Water:
    """The optical parameters of a body of water and its lighting. Arrays are RGB, except the beam's."""

    attenuation: Array  # Attenuation coefficient of the direct signal at zero range, in 1/m.
    backscatter: Array  # Backscatter coefficient, in 1/m.
    veiling_light: Array  # The colour of open water.
    light: Array = field(default_factory=lambda: np.ones(3))  # Colour of a white surface at zero range.
    decay: float = 0.0  # Exponent by which attenuation falls with range, as the most absorbed wavelengths are depleted.
    lamp: float = 0.0  # Fraction of the illumination at 1 m that comes from the vehicle's lamps.
    metric: bool = True  # False if fitted to depth of unmeasured scale. Lengths are then not true metres.
    reference: float = DEFAULT_RANGE_M  # Typical range of the scene, in metres.
    # A camera's colour matrix subtracts green from red, often down to zero, and water acts before that matrix. So this
    # fraction of green is first mixed back into red, and all red coefficients above refer to that mixture.
    green_in_red: float = 0.0
    # Coefficients of the illumination field (see `illumination`). Zeros are uniform illumination.
    beam: Array = field(default_factory=lambda: np.zeros(BASIS_SIZE))
    # Added to `beam` for red and blue.
    illumination_tint: Array = field(default_factory=lambda: np.zeros((2, BASIS_SIZE)))
    # A survey's mean direct signal at `reference`, in the image's linear RGB. Zeros if it is unknown.
    mean_signal: Array = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def from_type(cls, water_type: str, depth_below_surface_m: float = 3.0) -> Water:
        """Return typical water of the Jerlov `water_type`, lit by sunlight at `depth_below_surface_m`."""
        attenuation = get_attenuation(water_type)
        light = np.exp(-np.array(JERLOV[water_type]) * depth_below_surface_m)
        light /= light.max()
        veiling_light = TYPICAL_VEILING_LIGHT * light * np.sqrt(attenuation.min() / attenuation)
        return cls(attenuation, 0.5 * (attenuation + attenuation.mean()), veiling_light, light, TYPICAL_DECAY)

    @property
    def visibility(self) -> float:
        """The range in metres at which contrast in the least attenuated channel falls to 2 %. NaN unless `metric`."""
        if not self.metric:
            return math.nan
        return float(-np.log(MIN_VISIBLE_CONTRAST) / max(self.attenuation.min(), 1 / OPEN_WATER_RANGE_M))

    @property
    def illumination(self) -> Array:
        """The illumination field's 3 x BASIS_SIZE coefficients, for RGB."""
        return np.array([self.beam + self.illumination_tint[0], self.beam, self.beam + self.illumination_tint[1]])

    def replace_illumination(self, illumination: Array) -> Water:
        """Return a copy whose `illumination` is the given one."""
        return replace(self, beam=illumination[1], illumination_tint=illumination[::2] - illumination[1])

    def compute_transmission(self, ranges: Array) -> Array:
        """Return the 3 x ... fraction of light that is transmitted over `ranges`."""
        ranges = np.minimum(ranges, OPEN_WATER_RANGE_M)
        return np.asarray(
            np.exp(_reshape_for_ranges(-self.attenuation, ranges) * (ranges * (1 + ranges) ** -self.decay))
        )

    def compute_direct_signal(self, ranges: Array) -> Array:
        """Return the 3 x ... direct signal of a white surface at `ranges`.

        Lamp light travels the range twice and has inverse-square falloff.
        """
        signal = self.compute_transmission(ranges)
        if self.lamp:
            lamp_signal = self.compute_transmission(2 * ranges) / np.maximum(ranges, MIN_LAMP_RANGE_M) ** 2
            signal = (1 - self.lamp) * signal + self.lamp * lamp_signal
        return np.asarray(_reshape_for_ranges(self.light, ranges) * signal)

    def compute_backscatter(self, ranges: Array) -> Array:
        """Return the 3 x ... light that the water in front of `ranges` scatters into the camera."""
        saturation = 1 - np.exp(_reshape_for_ranges(-self.backscatter, ranges) * np.minimum(ranges, OPEN_WATER_RANGE_M))
        return np.asarray(_reshape_for_ranges(self.veiling_light, ranges) * saturation)

    def to_sensor_rgb(self, colours: Array) -> Array:
        """Convert 3 x ... linear image `colours` to the model's colour space, by mixing `green_in_red` into red."""
        return np.concatenate([colours[:1] + self.green_in_red * (colours[1:2] - colours[:1]), colours[1:]])

    def to_image_rgb(self, colours: Array) -> Array:
        """The inverse of `to_sensor_rgb`."""
        return np.concatenate([(colours[:1] - self.green_in_red * colours[1:2]) / (1 - self.green_in_red), colours[1:]])

    def render_image(self, scene: Array, ranges: Array, backscatter_gain: Array | float = 1.0) -> Array:
        """Return the linear image of the 3 x ... linear `scene` at `ranges`.

        `backscatter_gain` is a scalar or a per-pixel factor on the backscatter.
        """
        return self.to_image_rgb(
            self.to_sensor_rgb(scene) * self.compute_direct_signal(ranges)
            + backscatter_gain * self.compute_backscatter(ranges)
        )


def _reshape_for_ranges(colour: Array, ranges: Array) -> Array:
    """Reshape the RGB `colour` to broadcast against `ranges`."""
    return colour.astype(ranges.dtype).reshape(3, *[1] * ranges.ndim)
