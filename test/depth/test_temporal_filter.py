from functools import partial

import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth.coarse import CoarseDepth
from underwater_depth_restore.depth.temporal_filter import TemporalFilter, can_warp
from underwater_depth_restore.geometry.camera import make_pixel_grid
from underwater_depth_restore.settings import DepthSettings
from underwater_depth_restore.tracking.flow import Flow, FlowEstimator


def test_depth_is_warped_between_network_runs_and_recomputed_after_a_cut():
    wide_image = make_underwater_image(z=make_depth_ramp(size=(200, 120)))
    frames = [np.ascontiguousarray(wide_image[:, offset : offset + 160]) for offset in range(4)]
    rate_limited = Pipeline()
    unlimited = Pipeline(network_rate=1000)
    for index, rgb in enumerate(frames):
        depths = [pipeline.process(rgb, stamp=index / 30).depth.clip(max=20) for pipeline in (rate_limited, unlimited)]
    assert 0 < np.abs(np.log(depths[0] / depths[1])).mean() < 0.03
    rate_limited.process(frames[-1], stamp=4 / 30)
    after_cut = np.ascontiguousarray(make_underwater_image(seed=5)[::-1])
    depths = [pipeline.process(after_cut, stamp=5 / 30).depth.clip(max=20) for pipeline in (rate_limited, Pipeline())]
    assert np.nanstd(np.log(depths[0] / depths[1])) < 0.05


@pytest.mark.parametrize(("steadiness", "confidence", "expected"), [(0.1, 1, 1 - 1 / np.e), (0.1, 0, 1), (0, 1, 1)])
def test_prediction_is_averaged_in_proportion_to_flow_confidence(steadiness, confidence, expected):
    temporal_filter = TemporalFilter()
    settings = DepthSettings(steadiness=steadiness)
    zero_flow = Flow(
        make_pixel_grid((4, 3)).reshape(3, 4, 2).astype(np.float32), np.full((3, 4), confidence, np.float32), 1.0
    )
    temporal_filter.predict(lambda: np.zeros((2, 3, 4), np.float32), None, 0, settings)
    np.testing.assert_allclose(
        temporal_filter.predict(lambda: np.ones((2, 3, 4), np.float32), zero_flow, 0.1, settings), expected, 1e-6
    )


def test_steadiness_reduces_flicker_in_noisy_video():
    def measure_flicker(**settings):
        pipeline = Pipeline(network_rate=1000, **settings)
        rng = np.random.default_rng(0)
        frames = [rng.normal(make_underwater_image(), 6).clip(0, 255).astype(np.uint8) for _ in range(10)]
        depths = [pipeline.process(rgb, stamp=index / 30).depth.clip(max=20) for index, rgb in enumerate(frames)]
        return np.abs(np.diff(np.log(depths), axis=0)).mean()

    assert measure_flicker() < 0.6 * measure_flicker(steadiness=0)


def test_changed_priors_are_fused_without_waiting_for_the_network_period():
    pipelines = Pipeline(), Pipeline(network_rate=1000)
    for index, priors in enumerate([None, [[80, 100, 2.0]], [[80, 100, 2.4]]]):
        rate_limited, unlimited = (
            pipeline.process(make_underwater_image(), priors, stamp=index / 100).depth for pipeline in pipelines
        )
        assert rate_limited[100, 80] == pytest.approx(unlimited[100, 80], rel=0.03)


def make_pan(displacement_cells):
    coordinates = make_pixel_grid((72, 48)).reshape(48, 72, 2) + np.array([displacement_cells, 0])
    return Flow(coordinates.astype(np.float32), np.ones((48, 72), np.float32))


@pytest.mark.parametrize(("cells_per_frame", "expected_period"), [(0, 10), (0.1, 8), (0.2, 4), (1, 2)])
def test_depth_is_recomputed_sooner_the_faster_the_view_changes(cells_per_frame, expected_period):
    assert make_pan(cells_per_frame).mean_displacement == pytest.approx(cells_per_frame / 72, abs=1e-6)
    is_warped = [can_warp(make_pan(index * cells_per_frame), index / 30, DepthSettings()) for index in range(1, 12)]
    assert is_warped.index(False) + 1 == expected_period

    temporal_filter = TemporalFilter()  # Priors that are fused in every frame restart the flow each time.
    predictions = [
        temporal_filter.predict(
            partial(np.full, (1, 48, 72), index, np.float32), make_pan(cells_per_frame), 1 / 30, DepthSettings()
        )
        for index in range(12)
    ]
    assert np.flatnonzero(np.mean(predictions, axis=(1, 2, 3)))[0] == expected_period


@pytest.mark.parametrize(
    ("region", "is_detected"),
    [(np.s_[:0], False), (np.s_[10:18, 70:78], True), (np.s_[:, 100:102], True), (np.s_[80:100, :6], True)],
    ids=["noise", "fish", "rope", "entering"],
)
def test_object_in_a_fixed_view_triggers_an_estimate_and_noise_does_not(region, is_detected):
    rng = np.random.default_rng(0)
    grey = make_underwater_image()[..., 1].astype(float)
    estimator = FlowEstimator((72, 48))
    estimator.estimate_flow(rng.normal(grey, 2).clip(0, 255).astype(np.uint8))
    grey[region] -= 30
    flow = estimator.estimate_flow(rng.normal(grey, 2).clip(0, 255).astype(np.uint8))
    assert can_warp(flow, 2 / 30, DepthSettings()) != is_detected


def test_warped_depth_is_nearer_by_the_distance_advanced():
    zeros = np.zeros((48, 72), np.float32)
    depth = CoarseDepth(np.full((96, 144), np.log(2), np.float32), zeros, zeros)
    np.testing.assert_allclose(np.exp(depth.warp(make_pan(0), (160, 120), 0.05).log_depth), 1.95, 1e-5)


def test_depth_is_recomputed_later_while_behind_unless_an_object_enters():
    is_warped = [can_warp(make_pan(index), index / 30, DepthSettings(), is_behind=True) for index in range(1, 12)]
    assert is_warped.index(False) + 1 == 6
    unexplained = Flow(make_pan(1).source_coordinates, np.full((48, 72), 0.8, np.float32))
    assert not can_warp(unexplained, 1 / 30, DepthSettings(), is_behind=True)
