import math
import re

import numpy as np
import pytest

from underwater_depth_restore.scale.filter import NETWORK_SIGMA, ScaleFilter, to_relative_sigma
from underwater_depth_restore.scale.types import Scale, ScaleMeasurement


def run_filter(frames, is_dense=False, view_change=0.0):
    """Each frame, at 10 Hz, gives each source's factor on the network's scale."""
    scale_filter = ScaleFilter()
    estimates = []
    for index, factors in enumerate(frames):
        scale_filter.predict(0.1, view_change, 0.02)
        scale_filter.update_network(0)
        for source, factor in factors.items():
            scale_filter.update(ScaleMeasurement(source, Scale(math.log(factor), 0.03), index / 10, is_dense))
        estimates.append(scale_filter.get_estimate())
    return estimates


def get_factor(estimate):
    return math.exp(estimate.log_scale)


def test_network_alone_never_gives_a_metric_scale():
    assert run_filter([{}] * 2000, view_change=0.3)[-1].sigma == pytest.approx(NETWORK_SIGMA)
    assert run_filter([{}])[0].sigma == pytest.approx(0.45, abs=0.01)


def test_agreeing_sources_reduce_sigma_but_repeated_readings_do_not():
    assert run_filter([{"a": 2}] * 600)[-1].sigma == pytest.approx(0.03)
    estimate = run_filter([{"a": 2, "b": 2}])[0]
    assert (get_factor(estimate), estimate.sigma) == pytest.approx((2, 0.03 / 2**0.5), rel=0.01)


def test_refined_measurement_replaces_the_earlier_one():
    scale_filter = ScaleFilter()
    for stamp, scale in enumerate([Scale(0.3, 0.2)] * 10 + [Scale(0, 0.02)]):
        scale_filter.update(ScaleMeasurement("odometry", scale, stamp))
    assert scale_filter.get_estimate()[:2] == pytest.approx((0, 0.02), abs=0.003)


@pytest.mark.parametrize(("is_dense", "switch_range"), [(True, (33, 35)), (False, (60, 75))])
def test_one_outlier_is_rejected_and_a_lasting_change_is_accepted(is_dense, switch_range):
    estimates = run_filter([{"a": 1}] * 30 + [{"a": 18}, {"a": 1}] + [{"a": 2}] * 45, is_dense)
    factors = np.array([get_factor(estimate) for estimate in estimates])
    assert factors[: switch_range[0]] == pytest.approx(1) and factors[switch_range[1] :] == pytest.approx(2, rel=0.01)
    assert estimates[30].ambiguity_sigma == 0 and not estimates[30].sources
    assert all(abs(get_factor(one) - 2) <= 2 * one.ambiguity_sigma + 0.02 for one in estimates[33:])


@pytest.mark.parametrize("ratio", [0.4, 2.5])
def test_two_disagreeing_sources_stay_covered_and_named(ratio):
    for estimate in run_filter([{"altimeter": 1, "odometry": ratio}] * 600)[::50]:
        assert get_factor(estimate) == pytest.approx(1) and abs(ratio - 1) < 2 * estimate.ambiguity_sigma
    match = re.match(r"odometry gives (\S+) times the depth that altimeter gives", estimate.warning)
    assert float(match[1]) == pytest.approx(ratio, rel=0.01)


def test_two_sources_outweigh_a_third():
    estimate = run_filter([{"a": 2, "b": 2, "c": 1}])[0]
    assert get_factor(estimate) == pytest.approx(2, rel=0.01) and estimate.ambiguity_sigma == 0
    assert set(estimate.sources) == {"a", "b"} and "c gives 0.50" in estimate.warning


def test_implausible_first_reading_needs_confirmation():
    factors = [get_factor(estimate) for estimate in run_filter([{"echo": 20}] * 10)]
    assert factors[0] == 1 and factors[-1] == pytest.approx(20, rel=0.02)


@pytest.mark.parametrize("seed", range(10))
def test_rejected_source_does_not_move_the_estimate(seed):
    rng = np.random.default_rng(seed)
    frames = [{"a": math.exp(rng.normal(0.2, 0.015)), "b": math.exp(rng.normal(0.2, 0.015))} for _ in range(60)]
    faulty = [frame | {"c": math.exp(rng.choice([-1, 1]) * rng.uniform(0.6, 3))} for frame in frames]
    expected, actual = ([one.log_scale for one in run_filter(part, view_change=0.02)] for part in (frames, faulty))
    assert actual == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_shifting_the_map_shifts_the_estimate_and_nothing_else(seed):
    rng = np.random.default_rng(seed)
    fixed, shifted = ScaleFilter(), ScaleFilter()
    total = 0.0
    for index in range(50):
        network, reading, change = rng.normal(0, 0.1), rng.choice([0.3, 0.32, 1.5]), rng.normal(0, 0.3)
        for scale_filter, offset in ((fixed, 0), (shifted, total)):
            scale_filter.predict(0.1, 0.03, 0.05)
            scale_filter.update_network(network - offset)
            scale_filter.update(ScaleMeasurement("a", Scale(reading - offset, 0.05), index))
        shifted.shift(change)
        total += change
        expected, actual = fixed.get_estimate(), shifted.get_estimate()
        assert (actual.log_scale + total, *actual[1:3]) == pytest.approx(expected[:3], abs=1e-6)


def test_sigma_covers_a_steady_drift_until_the_scale_is_unknown():
    """The map shrinks at a constant rate that the filter's model allows, under a network with random errors."""
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(20):
        scale_filter = ScaleFilter()
        slow_error, fast_error, rate = rng.normal(0, [0.37, 0.25, 0.04])
        scale_filter.update_network(slow_error + fast_error)
        scale_filter.update(ScaleMeasurement("a", Scale(0, 0.02), 0))
        for step in range(1, 101):
            fast_error = 0.88 * fast_error + rng.normal(0, 0.12)
            scale_filter.predict(0.5, 0.2, 0.08)
            scale_filter.update_network(0.2 * step * rate + slow_error + fast_error)
            estimate = scale_filter.get_estimate()
            covered.append(abs(estimate.log_scale - 0.2 * step * rate) < 2 * estimate.sigma)
    assert np.mean(covered) > 0.9 and estimate.sigma > 0.3


def test_sigma_covers_a_slip_of_the_map_that_only_the_network_sees():
    """As when tracking passes to a large animal and back, with no sign of drift."""
    scale_filter = ScaleFilter()
    scale_filter.update(ScaleMeasurement("a", Scale(0.3, 0.02), 0))
    for slip in np.linspace(0, -0.9, 20):
        scale_filter.predict(0.1, 0.1, 0.02)
        scale_filter.update_network(slip)
    estimate = scale_filter.get_estimate()
    assert estimate.sigma > 0.3 and abs(math.expm1(-0.6 - estimate.log_scale)) < 2 * to_relative_sigma(estimate.sigma)


def test_sigma_grows_with_the_time_without_tracking():
    sigmas = []
    for duration_s in (0.1, 3, 30):
        scale_filter = ScaleFilter()
        scale_filter.update(ScaleMeasurement("a", Scale(0.5, 0.02), 0))
        scale_filter.predict(duration_s, 0, math.inf)
        scale_filter.update_network(0)
        sigmas.append(scale_filter.get_estimate().sigma)
    assert sigmas[0] < 0.12 and 0.2 < sigmas[1] < 0.35 < sigmas[2]


@pytest.mark.parametrize("log_sigma", [0.02, 0.2, 0.45])
def test_relative_sigma_covers_a_log_normal_at_two_sigma(log_sigma):
    errors = np.expm1(np.random.default_rng(0).normal(0, log_sigma, 100_000))
    assert 0.95 < np.mean(np.abs(errors) < 2 * to_relative_sigma(log_sigma)) < 0.98


def update_filter(*scales, stamps=None):
    scale_filter = ScaleFilter()
    for stamp, scale in zip(stamps or range(len(scales)), scales, strict=True):
        scale_filter.update(ScaleMeasurement("a", scale, stamp))
    return scale_filter


def test_small_difference_between_precise_readings_is_not_a_disagreement():
    scale_filter = update_filter(Scale(0, 0.01))
    scale_filter.update(ScaleMeasurement("b", Scale(0.06, 0.01), 0))
    assert scale_filter.get_estimate().sources == {"a", "b"}


def test_uninformative_or_repeated_reading_is_ignored():
    assert not update_filter(Scale(0.3, 0.6)).get_estimate().sources
    assert update_filter(*[Scale(3, 0.03)] * 10, stamps=[0] * 10).get_estimate().log_scale == 0


def test_stills_only_reading_is_accepted_however_far_from_the_network():
    assert update_filter(Scale(math.log(20), 0.2), stamps=[None]).get_estimate().log_scale == pytest.approx(3, abs=0.12)


def test_wide_hypothesis_takes_no_support_from_one_that_fits_better():
    scale_filter = update_filter(Scale(0, 0.3))
    scale_filter.update(ScaleMeasurement("b", Scale(0.8, 0.02), 0))
    scale_filter.update(ScaleMeasurement("c", Scale(0.8, 0.3), 0))
    estimate = scale_filter.get_estimate()
    assert estimate.sources == {"b", "c"} and estimate.warning.startswith("a gives")


def test_estimate_does_not_alternate_between_equally_supported_sources():
    frames = [{"a": 0.7}, *([{"b": 1 / 0.7}] * 2 + [{"a": 0.7}] * 2) * 50]
    factors = [get_factor(estimate) for estimate in run_filter(frames)]
    assert np.ptp(factors[20:]) < 0.05


def test_disagreement_is_not_covered_if_it_is_implausible_or_has_ended():
    assert run_filter([{"a": 1, "b": 30}] * 3)[-1].ambiguity_sigma == 0
    estimates = run_filter([{"a": 1, "b": 2}] * 3 + [{"a": 1}] * 55)
    assert estimates[10].ambiguity_sigma > 0.5 and (estimates[-1].ambiguity_sigma, estimates[-1].warning) == (0, "")


def test_one_bad_prediction_of_the_network_barely_moves_the_scale():
    scale_filter = update_filter(Scale(0, 0.03))
    scale_filter.predict(0.1, 0.5, 0.1)
    scale_filter.update_network(2)
    assert abs(scale_filter.get_estimate().log_scale) < 0.03


def test_sigma_grows_faster_than_a_random_walk():
    scale_filter = update_filter(Scale(0, 0.01))
    for _ in range(20):
        scale_filter.predict(0.1, 0.5, 0.02)
    assert scale_filter.get_estimate().sigma > 1.5 * 0.02 * math.sqrt(10)


def test_converged_hypotheses_are_merged():
    scale_filter = update_filter(Scale(0, 0.02), Scale(0.3, 0.02), Scale(0.3, 0.02))
    scale_filter.predict(3, 0, math.inf)
    scale_filter.update_network(0)
    scale_filter.update(ScaleMeasurement("b", Scale(0.15, 0.02), 0))
    assert len(scale_filter._hypotheses) == 1
