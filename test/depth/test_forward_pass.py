"""The stages after the network, against exact values. A fixed prediction replaces the network."""

import numpy as np
import pytest
from scenes import CAMERA, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.geometry.camera import get_ray_grid
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.scale.ground import Ground

IMAGE = make_underwater_image()


class FixedRunner:
    input_size = (288, 192)

    def __init__(self, predictions):
        self._predictions = iter(predictions)
        self._size = network_io.get_prediction_size(predictions[0])

    def get_prediction_size(self, image_size):
        return self._size

    def __call__(self, *_):
        return next(self._predictions)


def make_pipeline(monkeypatch, *predictions):
    monkeypatch.setattr("underwater_depth_restore.depth.estimator.open_model", lambda *_: FixedRunner(predictions))
    return Pipeline(steadiness=0)


def make_wall(depth_m):
    return network_io.make_heuristic_prediction(np.full((24, 32), np.log(depth_m), np.float32))


def test_downward_beam_scales_the_seabed(monkeypatch):
    up = np.array([0, -np.cos(0.8), -np.sin(0.8)])
    log_depth = -np.log(-get_ray_grid(CAMERA.resize((72, 48))) @ up)
    pipeline = make_pipeline(monkeypatch, network_io.make_heuristic_prediction(log_depth.astype(np.float32)))
    result = pipeline.process(IMAGE, ground=Ground(-3 * up[None], up))
    assert result.scale_source == "ground" and result.depth[60, 80] == pytest.approx(3 / np.sin(0.8), rel=0.02)


def test_carried_depth_ignores_a_jump_in_the_networks_scale(monkeypatch):
    pipeline = make_pipeline(monkeypatch, make_wall(1), make_wall(1.5))
    measured = pipeline.process(IMAGE, [[80, 60, 2]], stamp=0).depth
    np.testing.assert_allclose(pipeline.process(IMAGE, stamp=0.1).depth, measured, rtol=0.08)


def test_unscaled_depth_ignores_small_changes_of_the_networks_scale(monkeypatch):
    pipeline = make_pipeline(monkeypatch, make_wall(2), *[make_wall(2.8)] * 20)
    depths = [pipeline.process(IMAGE, stamp=2 * index).depth[60, 80] for index in range(21)]
    assert depths == pytest.approx([2] * 21, rel=0.01)


def test_priors_are_followed_when_all_stamps_are_equal(monkeypatch):
    pipeline = make_pipeline(monkeypatch, *[make_wall(3)] * 8)
    for depth_m in [2] * 3 + [4] * 5:
        result = pipeline.process(IMAGE, [[u, 60, depth_m] for u in (20, 60, 100, 140)], stamp=0)
    assert pipeline.process(IMAGE, stamp=0).depth[60, 80] == pytest.approx(4, rel=0.05) and not result.problems


def test_scale_is_unknown_after_a_cut(monkeypatch):
    pipeline = make_pipeline(monkeypatch, *[make_wall(3)] * 2)
    rng = np.random.default_rng(0)
    first, second = (np.kron(rng.integers(30, 220, (15, 20, 1), np.uint8), np.ones((8, 8, 3), np.uint8)) for _ in "ab")
    pipeline.process(first, [[80, 60, 2]], stamp=0)
    assert pipeline.process(second, stamp=0.03).scale_error > 0.3


def test_rope_between_two_cells_is_found_at_twice_the_predictions_resolution(monkeypatch):
    prediction = make_wall(4)
    prediction[network_io.EMBEDDING] = 0
    prediction[network_io.EMBEDDING.start, :, 16:] = 40  # Two surfaces, and a third half way between in embedding.
    prediction[network_io.CORRELATED_SIGMA] = 0.5
    prediction[network_io.INDEPENDENT_SIGMA, :, 15:17] = 0.02
    priors = [[u, v, z, 0.01] for v in range(10, 120, 20) for u, z in ((30, 4), (130, 4), (78.25, 1))]
    assert make_pipeline(monkeypatch, prediction).process(IMAGE, priors).depth[60, 70:90].min() < 2


def test_sensed_obstacle_persists_in_a_hover(monkeypatch):
    pipeline = make_pipeline(monkeypatch, *[make_wall(3)] * 12)
    priors = [[u, v, 1.5 if u < 60 else 3, 0.02] for u in range(10, 160, 20) for v in range(10, 120, 20)]
    pipeline.process(IMAGE, priors, stamp=0)
    for second in range(1, 6):
        result = pipeline.process(IMAGE, stamp=second)
    assert result.scale_source == "carried" and result.depth[60, [20, 140]] == pytest.approx([1.5, 3], rel=0.08)


def test_range_return_from_an_invisible_object_is_an_obstacle_and_not_a_new_scale(monkeypatch):
    pipeline = make_pipeline(monkeypatch, *[make_wall(3)] * 13)
    for index, range_m in enumerate([3] * 10 + [0.7] * 3):
        result = pipeline.process(IMAGE, [[80, 60, range_m]], stamp=index / 10)
    assert result.depth[[60, 20], 80] == pytest.approx([0.7, 3], rel=0.1)
    assert "priors gives 0.2" in result.problems["disagreement"]


def test_single_false_range_return_is_rejected(monkeypatch):
    pipeline = make_pipeline(monkeypatch, *[make_wall(3)] * 6)
    for index, range_m in enumerate([36, 2, 2, 36, 2]):
        result = pipeline.process(IMAGE, [[80, 60, range_m]], stamp=index / 10)
        assert result.depth[60, 80] == pytest.approx(2 if index else 3, rel=0.05)


def test_sigma_of_an_unknown_scale_covers_the_far_tail_in_a_sequence(monkeypatch):
    still, video = (make_pipeline(monkeypatch, make_wall(3)).process(IMAGE, stamp=stamp) for stamp in (None, 0))
    assert (still.scale_error, video.scale_error) == pytest.approx((0.45, 0.73), abs=0.02)


def test_prior_on_a_masked_pixel_is_ignored(monkeypatch):
    mask = np.ones(IMAGE.shape[:2], bool)
    mask[:, :40] = False
    assert make_pipeline(monkeypatch, make_wall(3)).process(IMAGE, [[20, 60, 0.3]], mask=mask).scale_source == "guess"


def test_seabed_is_fitted_to_the_corrected_depth_and_not_to_the_networks(monkeypatch):
    up = np.array([0, -np.cos(0.8), -np.sin(0.8)])
    depth_map = -1 / (get_ray_grid(CAMERA) @ up)
    log_depth = -np.log(-get_ray_grid(CAMERA.resize((72, 48))) @ up) + 1.5 * np.sin(np.arange(72) / 8)
    pipeline = make_pipeline(monkeypatch, *[network_io.make_heuristic_prediction(log_depth.astype(np.float32))] * 2)
    priors = [[u, v, depth_map[v, u], 0.01] for u in range(4, 160, 8) for v in range(4, 120, 12)]
    pipeline.process(IMAGE, priors, stamp=0)
    assert pipeline.process(IMAGE, ground=Ground(-up[None], up), stamp=0.2).scale_source == "ground"
