from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from planes import LEFT, compute_plane_depth, draw_marker, project_marker, render_plane

from underwater_depth_restore import Pipeline
from underwater_depth_restore.cues.markers import FAMILIES, find_markers, measure_markers
from underwater_depth_restore.depth.prior_scale import measure_prior_scale
from underwater_depth_restore.io.images import read_image
from underwater_depth_restore.networks.network_io import make_heuristic_prediction
from underwater_depth_restore.scale.measurements import PriorSet

MARKER_SIZE = 0.3


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_the_plane_depth(family):
    if not hasattr(cv2.aruco, f"DICT_{family}"):
        pytest.skip("this OpenCV lacks the family")
    corners = np.roll(project_marker(MARKER_SIZE), FAMILIES.index(family), axis=0)
    priors = measure_markers(draw_marker(render_plane(), corners, family), LEFT, MARKER_SIZE)
    errors = np.abs(priors[:, 2] - compute_plane_depth(LEFT, priors[:, :2]))
    assert len(priors) == 5
    assert errors[0] < 0.02
    assert (errors < 3 * priors[:, 3]).all()


def test_tiles_and_chessboards_are_not_markers():
    rows, columns = np.indices((240, 320))
    noise = np.random.default_rng(0).normal(0, 8, rows.shape)
    for is_white in ((rows % 24 < 5) | (columns % 24 < 5), (rows // 20 + columns // 20) % 2):
        grey = cv2.GaussianBlur(60 + 120 * is_white + noise, (0, 0), 1).astype(np.uint8)
        assert find_markers(np.dstack([grey] * 3)) == []


def test_assumed_focal_length_widens_sigma():
    rgb = draw_marker(render_plane(), project_marker(MARKER_SIZE))
    pipeline = Pipeline(marker_size=MARKER_SIZE, field_of_view=80)
    calibrated = pipeline.process(rgb, camera=LEFT)
    assumed = pipeline.process(rgb)
    u, v = project_marker(MARKER_SIZE).mean(axis=0).round().astype(int)
    (expected,) = compute_plane_depth(LEFT, [[u, v]])
    assert calibrated.scale_source == assumed.scale_source == "priors"
    assert calibrated.depth[v, u] == pytest.approx(expected, rel=0.03)
    assert calibrated.sigma[v, u] < 0.1 * expected
    assert 0.15 * expected < abs(assumed.depth[v, u] - expected) < 2 * assumed.sigma[v, u]


def test_features_on_a_suspended_marker_give_the_scale_without_the_network():
    rows = measure_markers(draw_marker(render_plane(), project_marker(MARKER_SIZE)), LEFT, MARKER_SIZE)
    priors = PriorSet("markers", rows, 0.0, surface_radius=0.3 * MARKER_SIZE * LEFT.fx)
    background = np.column_stack([np.linspace(10, 310, 40), np.full(40, 40), np.full(40, 5.0), np.full(40, 0.1)])
    features = np.concatenate([background, (rows[:2] + (2, 2, 0, 0)) * (1, 1, 0.5, 1)])
    prediction = make_heuristic_prediction(np.zeros((48, 72), np.float32))
    landmarks = SimpleNamespace(triangulated=features, features=features)
    measured = measure_prior_scale(priors, prediction, np.log(5), landmarks, LEFT.size).scale
    assert measured.log_scale == pytest.approx(np.log(2), abs=0.01)
    assert measured.sigma < 0.05


def test_missing_marker_is_reported():
    result = Pipeline(marker_size=MARKER_SIZE).process(render_plane())
    assert result.scale_source == "guess"
    assert "no ArUco or AprilTag marker" in result.problems["markers"]


def test_marker_that_contradicts_other_priors_is_named():
    pixels = np.random.default_rng(0).uniform(10, 230, (30, 2))
    priors = np.column_stack([pixels, compute_plane_depth(LEFT, pixels)])
    rgb = draw_marker(render_plane(), project_marker(MARKER_SIZE))
    result = Pipeline(marker_size=3 * MARKER_SIZE).process(rgb, priors, LEFT)
    assert "markers" in result.problems["disagreement"]


def test_real_tags_are_found_and_real_tiles_are_not(data_directory):
    assert all(find_markers(read_image(path)) for path in sorted((data_directory / "look/net").iterdir())[::4])
    assert not any(
        find_markers(read_image(data_directory / f"look/tiled_pool/{index:04d}.jpg")) for index in (3, 5, 15)
    )
