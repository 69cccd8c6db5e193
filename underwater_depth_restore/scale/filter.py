"""A Gaussian mixture filter on the map's log scale, for sources that may each be wrong.

Each hypothesis is a Kalman filter over the measurements that pass its gate. A measurement that passes none starts a
new one. The hypothesis with the most support gives the estimate, and its sigma covers those that are still plausible.

The state is the log scale, its drift rate, the slow and the fast error of the network's scale, and each source's error.
Errors decorrelate as the view changes, so repeating a measurement of one view adds little.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..common.arrays import Array
from .types import Scale, ScaleMeasurement


@dataclass(frozen=True)
class ScaleFilterConfig:
    # Of the network's log scale. Together they are its error on simulated views that it was not fitted to, 0.45.
    network_sigmas: tuple[float, float] = (0.37, 0.256)
    network_noise: float = 0.05
    network_tolerance: float = 0.2  # A larger change of its scale against the map is kept within two sigma.
    drift_rate_sigma: float = 0.7  # As a multiple of the random drift over a view change of 1.
    # The view change over which each decorrelates: the drift rate, and the network's two errors.
    correlation_lengths: tuple[float, float, float] = (20.0, 40.0, 2.0)
    source_correlation_length: float = 20.0
    # The time that counts as a view change of 1: tracked, and not.
    view_change_periods_s: tuple[float, float] = (10.0, 1.5)
    white_fraction: float = 0.05  # Of a measurement's variance, that is new in each reading.
    max_measurement_sigma: float = 0.5
    gate_sigmas: float = 2.0
    gate_margin: float = 0.05
    relative_gate_sigmas: float = 0.7  # A measurement supports only hypotheses that fit it nearly as well as the best.
    full_support_log_odds: float = 10.0  # For a hypothesis that explains all of a source's readings.
    support_memory_s: float = 20.0
    dense_support: tuple[float, float] = (3.0, 0.6)  # A dense reading's count, and its factor on earlier counts.
    switch_log_odds: float = 1.0  # For the current hypothesis.
    max_scale_ratio: float = 10.0  # To the network's scale, for a hypothesis that sigma covers.
    cover_sigmas: float = 1.4  # Such a hypothesis is within this many sigmas.
    max_fresh_age_s: float = 1.0  # Of the last reading of a source that is still giving the scale.
    max_live_age_s: float = 5.0  # The same, for one whose disagreement still counts.
    max_hypotheses: int = 4


CONFIG = ScaleFilterConfig()
NETWORK_SIGMA = math.hypot(*CONFIG.network_sigmas)
STILL_COUNT = 1e3  # A still has one reading, which nothing else can check.
LOG_SCALE, DRIFT_RATE, SLOW_ERROR, FAST_ERROR = range(4)
NETWORK_COEFFICIENTS = {LOG_SCALE: 1.0, SLOW_ERROR: 1.0, FAST_ERROR: 1.0}


class ScaleEstimate(NamedTuple):
    log_scale: float  # Of the factor that makes the map metric.
    sigma: float
    ambiguity_sigma: float  # As a fraction of depth: what covers the other plausible hypotheses.
    sources: set[str]  # Those whose last reading agrees with the estimate.
    fresh_labels: set[str]  # The `ScaleMeasurement.label` of those that are still giving the scale.
    warning: str  # Which sources disagree, and by how much.


@dataclass
class _Source:
    index: int  # Of its normalised error in the state.
    last: ScaleMeasurement
    min_sigma: float
    reading_count: float = 0.0  # It decays, as `_Hypothesis.inlier_counts` do.
    total_count: int = 0
    view_change: float = 0.0  # This and the next are since `last`.
    age_s: float = 0.0


@dataclass(eq=False)
class _Hypothesis:
    mean: Array
    covariance: Array
    # Only a sensor lowers the log scale's variance. The network's errors last too long to average out.
    min_variance: float = 0.0
    network_error: float = 0.0  # The sum of its two parts, as of the last inlier.
    inlier_counts: dict[str, float] = field(default_factory=dict)
    streaks: dict[str, int] = field(default_factory=dict)  # Of each source's latest readings, that passed the gate.

    @property
    def variance(self) -> float:
        """Of the log scale."""
        return max(float(self.covariance[LOG_SCALE, LOG_SCALE]), self.min_variance)

    def decorrelate(self, index: int, correlation: float, variance: float) -> None:
        """One step of a Gauss-Markov process with this stationary `variance`."""
        self.mean[index] *= correlation
        self.covariance[index] *= correlation
        self.covariance[:, index] *= correlation
        self.covariance[index, index] += variance * (1 - correlation**2)

    def update(
        self, coefficients: dict[int, float], value: float, variance: float, max_sigmas: float = math.inf
    ) -> None:
        """A Kalman update with a measurement of a linear combination of the state.

        An innovation of over `max_sigmas` is weighed as if its variance made it that many.
        """
        row = np.zeros(len(self.mean))
        row[list(coefficients)] = list(coefficients.values())
        cross = self.covariance @ row
        innovation = value - row @ self.mean
        gain = cross / max(row @ cross + variance, (innovation / max_sigmas) ** 2)
        self.mean += gain * innovation
        self.covariance -= np.outer(gain, cross)
        self.covariance = (self.covariance + self.covariance.T) / 2

    def compute_distance(self, scale: Scale) -> float:
        """In sigmas, from a measurement."""
        difference = max(abs(scale.log_scale - self.mean[LOG_SCALE]) - CONFIG.gate_margin, 0)
        return float(difference / math.sqrt(self.variance + scale.sigma**2))


class ScaleFilter:
    """For each frame: `predict`, `update_network`, `update` for each measurement, `get_estimate` and `shift`."""

    def __init__(self) -> None:
        self._sources: dict[str, _Source] = {}
        self._network_log_scale = 0.0
        self._hypotheses = [self._make_hypothesis(0.0)]  # The current one is first.

    def predict(self, elapsed_s: float, view_change: float, drift_sigma: float, latent_variance: float = 0.0) -> None:
        """The arguments after `elapsed_s` are the fields of `ScaleDrift`."""
        is_lost = math.isinf(drift_sigma)
        total_change = view_change + elapsed_s / CONFIG.view_change_periods_s[is_lost]
        drift_variance = 0 if is_lost else view_change * drift_sigma**2
        decay = math.exp(-elapsed_s / CONFIG.support_memory_s)
        for source in self._sources.values():
            source.reading_count *= decay
            source.view_change += total_change
            source.age_s += elapsed_s
        for hypothesis in self._hypotheses:
            hypothesis.min_variance = min(hypothesis.variance + drift_variance + latent_variance, NETWORK_SIGMA**2)
            transition = np.eye(len(hypothesis.mean))
            transition[LOG_SCALE, DRIFT_RATE] = 0 if is_lost else view_change * drift_sigma
            hypothesis.mean = transition @ hypothesis.mean
            hypothesis.covariance = transition @ hypothesis.covariance @ transition.T
            hypothesis.covariance[0, 0] += 1 if is_lost else drift_variance
            sigmas = CONFIG.drift_rate_sigma, *CONFIG.network_sigmas
            for index, (sigma, length) in enumerate(zip(sigmas, CONFIG.correlation_lengths, strict=True), DRIFT_RATE):
                hypothesis.decorrelate(index, math.exp(-total_change / length), sigma**2)
            hypothesis.inlier_counts = {name: decay * count for name, count in hypothesis.inlier_counts.items()}

    def update_network(self, log_scale: float) -> None:
        """`log_scale` is that of the factor from the map's depths to the network's."""
        self._network_log_scale = log_scale
        for hypothesis in self._hypotheses:
            hypothesis.update(NETWORK_COEFFICIENTS, log_scale, CONFIG.network_noise**2, CONFIG.gate_sigmas)

    def update(self, measurement: ScaleMeasurement) -> None:
        name, (log_scale, sigma), stamp, is_dense, _ = measurement
        source = self._sources.get(name)
        if sigma > CONFIG.max_measurement_sigma or (source and stamp is not None and stamp == source.last.stamp):
            return
        source = source or self._add_source(measurement)
        # A measurement that refines an earlier one is correlated with it by the ratio of their sigmas.
        ratio = min(sigma, source.last.scale.sigma) / max(sigma, source.last.scale.sigma)
        correlation = ratio * math.exp(-source.view_change / CONFIG.source_correlation_length)
        count, retention = CONFIG.dense_support if is_dense else (1.0, 1.0)
        count = STILL_COUNT if stamp is None else count
        reading_count = retention * source.reading_count + count
        self._sources[name] = _Source(
            source.index, measurement, min(source.min_sigma, sigma), reading_count, source.total_count + 1
        )
        distances = [hypothesis.compute_distance(measurement.scale) for hypothesis in self._hypotheses]
        max_distance = min(CONFIG.gate_sigmas, min(distances) + CONFIG.relative_gate_sigmas)
        inliers = [one for one, distance in zip(self._hypotheses, distances, strict=True) if distance < max_distance]
        if not inliers:
            inliers = [self._make_hypothesis(log_scale)]
            self._hypotheses = [*self._hypotheses[: CONFIG.max_hypotheses - 1], *inliers]
        coefficients = {LOG_SCALE: 1, source.index: sigma * math.sqrt(1 - CONFIG.white_fraction)}
        for hypothesis in self._hypotheses:
            is_inlier = hypothesis in inliers
            hypothesis.decorrelate(source.index, correlation, 1.0)
            hypothesis.inlier_counts[name] = retention * hypothesis.inlier_counts.get(name, 0) + count * is_inlier
            hypothesis.streaks[name] = hypothesis.streaks.get(name, 0) + 1 if is_inlier else 0
            if is_inlier:
                hypothesis.covariance[LOG_SCALE, LOG_SCALE] = hypothesis.variance
                hypothesis.min_variance = 0.0
                hypothesis.update(coefficients, log_scale, CONFIG.white_fraction * sigma**2)
                hypothesis.network_error = self._network_log_scale - hypothesis.mean[LOG_SCALE]
        self._rank_hypotheses()

    def shift(self, log_scale: float) -> None:
        """The map has been multiplied by the exponential of `log_scale`."""
        self._network_log_scale -= log_scale
        for hypothesis in self._hypotheses:
            hypothesis.mean[LOG_SCALE] -= log_scale

    def get_estimate(self) -> ScaleEstimate:
        best, *others = self._hypotheses
        log_scale = float(best.mean[LOG_SCALE])
        sources = {name: self._sources[name] for name, streak in best.streaks.items() if streak}
        fresh_labels = {source.last.label for source in sources.values() if source.age_s < CONFIG.max_fresh_age_s}
        information = sum(self._sources[name].min_sigma ** -2 for name, count in best.inlier_counts.items() if count)
        min_variance = 1 / information if information else 0  # A source's error may never average out.
        ambiguity_sigma = 0.0
        warnings = []
        for other in others:
            names = [name for name in self._get_supporters(other) if name not in sources]
            if not names:
                continue
            ratio = math.exp(other.mean[LOG_SCALE] - log_scale)
            is_plausible = len(self._get_supporters(other)) >= len(self._get_supporters(best))
            is_plausible &= abs(other.mean[LOG_SCALE] - self._network_log_scale) < math.log(CONFIG.max_scale_ratio)
            ambiguity_sigma = max(ambiguity_sigma, is_plausible * abs(ratio - 1) / CONFIG.cover_sigmas)
            warnings.append(
                f"{' with '.join(names)} gives {ratio:.2f} times the depth "
                f"{'that ' + ' with '.join(sorted(sources)) + ' gives' if sources else 'estimated so far'}, "
                f"so {'sigma covers both' if is_plausible else 'it is rejected'}"
            )
        # If the map and the network have parted since a sensor related them, the map may have slipped.
        slip = max(abs(self._network_log_scale - log_scale - best.network_error) - CONFIG.network_tolerance, 0)
        sigma = math.sqrt(min(max(best.variance + slip**2 / 4, min_variance), NETWORK_SIGMA**2))
        return ScaleEstimate(log_scale, sigma, ambiguity_sigma, set(sources), fresh_labels, "; ".join(warnings))

    def _get_supporters(self, hypothesis: _Hypothesis) -> list[str]:
        """The live sources whose last two readings, or only one, agree with `hypothesis`."""
        return sorted(
            name
            for name, source in self._sources.items()
            if source.age_s < CONFIG.max_live_age_s and hypothesis.streaks.get(name, 0) >= min(2, source.total_count)
        )

    def _rank_hypotheses(self) -> None:
        """Sort them by their log odds, and drop each that duplicates a better one."""
        current = self._hypotheses[0]
        ranked = sorted(
            self._hypotheses, key=lambda one: -self._compute_log_odds(one) - CONFIG.switch_log_odds * (one is current)
        )
        self._hypotheses = [
            one
            for index, one in enumerate(ranked)
            if all(abs(one.mean[0] - better.mean[0]) > math.sqrt(better.variance) for better in ranked[:index])
        ]

    def _compute_log_odds(self, hypothesis: _Hypothesis) -> float:
        """From the fraction of each source's readings that it explains, and from the network's scale."""
        support = sum(
            count / (self._sources[name].reading_count + 1) for name, count in hypothesis.inlier_counts.items()
        )
        cost = compute_network_cost(hypothesis.mean[LOG_SCALE] - self._network_log_scale)
        return float(CONFIG.full_support_log_odds * support - cost)

    def _make_hypothesis(self, log_scale: float) -> _Hypothesis:
        """One that rests on the network alone. Its prior widens, as Student's t does, if `log_scale` is far off."""
        slow_sigma, fast_sigma = CONFIG.network_sigmas
        excess_variance = max((log_scale - self._network_log_scale) ** 2 - NETWORK_SIGMA**2, 0) / 4
        sigmas = [1e2, CONFIG.drift_rate_sigma, math.sqrt(slow_sigma**2 + excess_variance), fast_sigma]
        sigmas += [1.0] * len(self._sources)
        hypothesis = _Hypothesis(np.zeros(len(sigmas)), np.diag(np.square(sigmas)))
        hypothesis.update(NETWORK_COEFFICIENTS, self._network_log_scale, CONFIG.network_noise**2)
        return hypothesis

    def _add_source(self, measurement: ScaleMeasurement) -> _Source:
        for hypothesis in self._hypotheses:
            hypothesis.mean = np.append(hypothesis.mean, 0)
            hypothesis.covariance = np.pad(hypothesis.covariance, (0, 1))
            hypothesis.covariance[-1, -1] = 1
        return _Source(len(self._hypotheses[0].mean) - 1, measurement, measurement.scale.sigma)


def compute_network_cost(differences: Array) -> Array:
    """The negative log prior for `differences` from the network's log scale: Student's t, 4 degrees of freedom."""
    return np.asarray(2.5 * np.log1p(np.square(differences / NETWORK_SIGMA) / 4))


def to_relative_sigma(log_sigma: float) -> float:
    """The sigma, as a fraction of the estimate, whose two-sigma interval contains that of the log scale."""
    return math.expm1(2 * log_sigma) / 2
