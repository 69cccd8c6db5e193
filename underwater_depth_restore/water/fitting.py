"""Estimation of the water parameters from one frame's pixel samples.

In each range bin, the darkest samples measure the backscatter and the contrast measures the attenuation. A Jerlov type
is the prior. It determines what the frame leaves unobservable, as with a downward camera at near-constant range.
"""

from dataclasses import replace

import numpy as np

from ..common.arrays import Array
from .jerlov import get_attenuation
from .model import OPEN_WATER_RANGE_M, Water
from .range_bins import NOISE_FLOOR, RangeBins, bin_by_range
from .samples import PixelSamples

GREEN_IN_RED = 0.15  # See `Water.green_in_red`. Real cameras have more, but a larger value creates false red.
REFERENCE_QUANTILE = 0.35  # The quantile of the foreground ranges that becomes `Water.reference`.
MIN_OPEN_WATER_FRACTION = 0.01  # Of the samples, for open water to count as a measurement of the veiling light.
# The colour cast, log(green / blue), of each Jerlov type: oceanic water is blue and coastal water is green.
CAST_BY_TYPE = {"II": -0.6, "III": 0, "3C": 0.7, "5C": 2}
MIN_COLOUR_SPREAD = 0.2  # An image whose log channel means span less than this is treated as partly monochrome.
# The prior backscatter coefficient is a weighted sum of the green attenuation and the mean attenuation.
BACKSCATTER_GREEN_WEIGHT = 0.6
BACKSCATTER_MEAN_WEIGHT = 0.4

DARK_ALBEDO = 0.05  # The direct signal of a bin's darkest surface, relative to the bin's contrast.
# The sigma of a bin's dark level about the backscatter curve has a term in its contrast and one in its value.
DARK_SIGMA_PER_CONTRAST = 0.06
DARK_RELATIVE_SIGMA = 0.1
OPEN_WATER_SIGMA = 0.15  # Relative sigma of the open-water colour about the veiling light.
BACKSCATTER_SIGMA = 0.35  # Prior sigma of the log backscatter coefficient.
BACKSCATTER_STEPS = np.linspace(-2.5, 2.5, 15)[:, None]  # The search grid, in units of BACKSCATTER_SIGMA.
NEGATIVE_RESIDUAL_WEIGHT = 2  # No pixel can be darker than the backscatter, so a bin below the curve weighs more.
# Each channel's cost includes the total of all three, because their backscatter coefficients are similar.
CHANNEL_COST_WEIGHT = 0.6
TOTAL_COST_WEIGHT = 0.4
IRLS_ITERATIONS = 3

ATTENUATION_SIGMA = 0.09  # Prior sigma, in 1/m.
ATTENUATION_RANGE = (0.01, 3)  # In 1/m.
ATTENUATION_STEP = 0.01  # Finite-difference step, in 1/m.
# Variation of the scene's own log colour between bins.
BRIGHTNESS_SIGMA = 0.8
HUE_SIGMA = 0.2
DECAY_CANDIDATES = (0.0, 0.15)
LAMP_FRACTION_CANDIDATES = {"auto": (0.0, 0.8, 1.0), "sun": (0.0,), "lamp": (1.0,)}  # By `lighting`.
LAMP_COST = 8.0  # Prior log odds of sunlight against lamps.
UNLIT_WATER_RATIOS = (0.02, 0.08)  # Veiling light over the nearest bin's contrast: (unlit water, lit water).
HALF_WEIGHT_RELATIVE_SIGMA = 0.2  # The relative depth sigma at which the weight of unlit water is halved.
# Unlit water reduces BRIGHTNESS_SIGMA and LAMP_COST by these fractions.
UNLIT_BRIGHTNESS_DISCOUNT = 0.7
UNLIT_LAMP_DISCOUNT = 0.75


def fit_water(samples: PixelSamples, water_type: str, veiling_light: tuple[float, ...], lighting: str) -> Water:
    """Return the water that best explains `samples`.

    `water_type`, `veiling_light` and `lighting` are the settings of those names. The result's `light` is left white:
    restoration estimates it as the white balance.
    """
    prior = _build_prior(samples, water_type)
    prior = replace(prior, green_in_red=0.0 if veiling_light else GREEN_IN_RED)
    samples = samples._replace(colours=prior.to_sensor_rgb(samples.colours))
    bins = bin_by_range(samples)
    backscatter, fitted_light = _fit_backscatter(bins, prior, _measure_open_water_colour(samples), veiling_light)
    unlit_weight = _compute_unlit_weight(fitted_light, bins, samples.relative_sigma)
    water = _fit_attenuation(bins, prior, LAMP_FRACTION_CANDIDATES[lighting], water_type != "auto", unlit_weight)
    return replace(
        water,
        backscatter=backscatter,
        veiling_light=fitted_light,
        reference=samples.compute_range_quantile(REFERENCE_QUANTILE),
    )


def _build_prior(samples: PixelSamples, water_type: str) -> Water:
    attenuation = _estimate_attenuation_from_cast(samples) if water_type == "auto" else get_attenuation(water_type)
    backscatter = BACKSCATTER_GREEN_WEIGHT * attenuation[1] + BACKSCATTER_MEAN_WEIGHT * attenuation.mean()
    return Water(attenuation, np.full(3, backscatter), np.zeros(3))


def _estimate_attenuation_from_cast(samples: PixelSamples) -> Array:
    """Return RGB attenuation in 1/m from the mean colour. A monochrome image gets equal values in all channels."""
    red, green, blue = np.log(samples.colours.mean(axis=1) + NOISE_FLOOR)
    by_type = np.array([get_attenuation(name) for name in CAST_BY_TYPE])
    attenuation = np.array([np.interp(green - blue, list(CAST_BY_TYPE.values()), channel) for channel in by_type.T])
    colour_weight = min(np.ptp([red, green, blue]) / MIN_COLOUR_SPREAD, 1)
    return np.asarray(attenuation[1] + colour_weight * (attenuation - attenuation[1]))


def _measure_open_water_colour(samples: PixelSamples) -> Array | None:
    is_open_water = ~samples.foreground_mask
    return (
        np.median(samples.colours[:, is_open_water], axis=1) if is_open_water.mean() > MIN_OPEN_WATER_FRACTION else None
    )


def _compute_unlit_weight(veiling_light: Array, bins: RangeBins, relative_sigma: float) -> float:
    """Return 0 for lit water to 1 for dark water, in which a scene that dims with range must be lit by lamps."""
    darkness = float(np.interp(veiling_light.max() / bins.contrast[:, 0].max(), UNLIT_WATER_RATIOS, (1, 0)))
    return darkness / (1 + (relative_sigma / HALF_WEIGHT_RELATIVE_SIGMA) ** 2)


def _fit_backscatter(
    bins: RangeBins, prior: Water, open_water: Array | None, fixed_light: tuple[float, ...]
) -> tuple[Array, Array]:
    """Return the RGB backscatter coefficient in 1/m and the veiling light.

    The curve is a lower envelope of the dark levels that converges to the `open_water` colour. For each candidate
    coefficient, the veiling light is `fixed_light` or else a robust linear fit. Candidates are averaged by likelihood.
    """
    ranges = bins.ranges
    dark = np.maximum(bins.dark - DARK_ALBEDO * bins.contrast, 0)
    sigma = DARK_SIGMA_PER_CONTRAST * bins.contrast + DARK_RELATIVE_SIGMA * dark + NOISE_FLOOR
    if open_water is not None:
        ranges = np.r_[ranges, OPEN_WATER_RANGE_M]
        dark = np.c_[dark, open_water]
        sigma = np.c_[sigma, OPEN_WATER_SIGMA * open_water + NOISE_FLOOR]
    factors = np.exp(BACKSCATTER_SIGMA * BACKSCATTER_STEPS)
    rates = prior.backscatter * factors
    # Candidates x 3 x bins.
    curves = replace(prior, veiling_light=np.ones(3)).compute_backscatter(factors * ranges).transpose(1, 0, 2)
    weight = np.ones_like(curves) / sigma**2
    for _ in range(IRLS_ITERATIONS):
        fitted = (weight * curves * dark).sum(axis=2) / (weight * curves**2).sum(axis=2)
        light = np.broadcast_to(fixed_light, rates.shape) if fixed_light else fitted
        residuals = (dark - light[..., None] * curves) / sigma
        # A bin may contain no black surface, so large positive residuals are down-weighted (Cauchy loss).
        weight = np.where(residuals > 0, 1 / (1 + residuals**2), NEGATIVE_RESIDUAL_WEIGHT) / sigma**2
    cost = np.where(residuals > 0, np.log1p(residuals**2), NEGATIVE_RESIDUAL_WEIGHT * residuals**2).sum(axis=2) / 2
    cost = CHANNEL_COST_WEIGHT * cost + TOTAL_COST_WEIGHT * cost.sum(axis=1, keepdims=True) + BACKSCATTER_STEPS**2 / 2
    likelihood = np.exp(cost.min(axis=0) - cost)
    likelihood /= likelihood.sum(axis=0)
    veiling_light = np.array(fixed_light) if fixed_light else (likelihood * light).sum(axis=0).clip(0, 1)
    return np.exp((likelihood * np.log(rates)).sum(axis=0)), veiling_light


def _fit_attenuation(
    bins: RangeBins, prior: Water, lamp_fractions: tuple[float, ...], is_fixed: bool, unlit_weight: float
) -> Water:
    """Fit attenuation for each candidate lamp fraction and decay, and average all three by likelihood.

    If `is_fixed`, the attenuation stays that of `prior`.
    """
    precision = _compute_contrast_precision(bins, unlit_weight)
    prior_precision = np.eye(3) * (1e12 if is_fixed else 1 / ATTENUATION_SIGMA**2)
    fits = []
    costs = []
    for lamp in lamp_fractions:
        for decay in DECAY_CANDIDATES if lamp == lamp_fractions[0] else DECAY_CANDIDATES[:1]:
            step, cost = _solve_attenuation_step(
                bins, replace(prior, lamp=lamp, decay=decay), precision, prior_precision
            )
            fits.append([*(prior.attenuation + step).clip(*ATTENUATION_RANGE), decay, lamp])
            costs.append(cost + lamp * LAMP_COST * (1 - UNLIT_LAMP_DISCOUNT * unlit_weight))
    likelihood = np.exp(min(costs) - np.array(costs))
    *attenuation, decay, lamp = likelihood @ fits / likelihood.sum()
    return replace(prior, attenuation=np.array(attenuation), decay=float(decay), lamp=float(lamp))


def _compute_contrast_precision(bins: RangeBins, unlit_weight: float) -> Array:
    """Return the 3 x 3 inverse covariance of a bin's log contrast.

    A scene's brightness varies more than its hue, and a channel near NOISE_FLOOR has little weight.
    """
    grey = np.full((3, 3), 1 / 3)
    signal_weights = np.diag(np.median(1 - NOISE_FLOOR / bins.contrast, axis=1) ** 2)
    brightness_sigma = BRIGHTNESS_SIGMA * (1 - UNLIT_BRIGHTNESS_DISCOUNT * unlit_weight)
    return np.asarray(
        signal_weights @ (grey / (3 * brightness_sigma**2) + (np.eye(3) - grey) / HUE_SIGMA**2) @ signal_weights
    )


def _solve_attenuation_step(
    bins: RangeBins, water: Water, precision: Array, prior_precision: Array
) -> tuple[Array, float]:
    """Return one Gauss-Newton step on the attenuation, and the negative log likelihood after that step."""

    def subtract_mean(values: Array) -> Array:
        """The scene's albedo is unknown, so only differences between bins are informative."""
        return np.asarray(values - values.mean(axis=1, keepdims=True))

    expected = np.log(water.compute_direct_signal(bins.ranges) + 1e-30)
    perturbed = replace(water, attenuation=water.attenuation + ATTENUATION_STEP)
    jacobian = subtract_mean(np.log(perturbed.compute_direct_signal(bins.ranges) + 1e-30) - expected) / ATTENUATION_STEP
    residuals = subtract_mean(np.log(bins.contrast) - expected)
    gradient = (jacobian * (precision @ residuals)).sum(axis=1)
    step = np.linalg.solve(precision * (jacobian @ jacobian.T) + prior_precision, gradient)
    return step, ((residuals * (precision @ residuals)).sum() - step @ gradient) / 2
