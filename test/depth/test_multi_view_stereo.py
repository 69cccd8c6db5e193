import cv2
import numpy as np
import pytest
from corridor import PINHOLE, render_view

from underwater_depth_restore import Camera
from underwater_depth_restore.depth.multi_view_stereo import MAX_LOG_DEPTH, compute_parallaxes, refine_depth
from underwater_depth_restore.depth.plane_sweep import View
from underwater_depth_restore.geometry.transforms import from_mount

CELLS = (160, 120)
PRIOR_SIGMA = 0.08
PRIOR_ERROR = 0.12 * np.sin(np.arange(CELLS[0], dtype=np.float32) / 12)
DISTORTED = Camera.from_matrix(PINHOLE.matrix, PINHOLE.size, (-0.15, 0.03, 0, 0))


def make_view(translation, camera=PINHOLE):
    pose = from_mount((*translation, 0, 0.05 * translation[0], 0))
    return View(render_view(pose, camera)[0], camera, pose)


def refine_prior(reference, neighbours):
    """Return the result, its error in log depth, and its change from the prior."""
    truth = np.log(cv2.resize(render_view(reference.pose, reference.camera)[1], CELLS))
    depth = refine_depth(reference, neighbours, truth + PRIOR_ERROR, np.full_like(truth, PRIOR_SIGMA))
    return depth, np.abs(depth.log_depth - truth), np.abs(depth.log_depth - truth - PRIOR_ERROR)


@pytest.mark.parametrize(("camera", "baseline"), [(PINHOLE, 0.15), (DISTORTED, 0.15), (PINHOLE, 0.7)])
def test_wrong_relief_is_corrected_within_the_reported_sigma(camera, baseline):
    neighbours = [make_view((x, 0, 0), camera) for x in (-baseline, baseline)]
    depth, error, _ = refine_prior(make_view((0, 0, 0), camera), neighbours)
    assert np.median(error) < 0.008 and np.median(depth.sigma) < 0.03
    assert np.mean(error < 2 * depth.sigma) > 0.9
    assert np.median(depth.confidence) > 0.9


@pytest.mark.parametrize("content", ["moving", "textureless"])
def test_a_region_that_cannot_be_matched_keeps_the_prior(content):
    views = [make_view((x, 0, 0)) for x in (0, -0.15, 0.15)]
    rng = np.random.default_rng(0)
    for view in views:
        texture = cv2.resize(rng.integers(40, 215, (30, 40), np.uint8), (160, 120))
        view.image[40:160, 80:240] = texture if content == "moving" else rng.normal(128, 1, texture.shape)
    depth, _, change = refine_prior(views[0], views[1:])
    region = np.s_[30:70, 60:100]
    assert np.median(depth.confidence[region]) < 0.3
    assert np.median(change[region]) < 0.01 and np.median(depth.sigma[region]) > 0.9 * PRIOR_SIGMA


def test_the_epipole_keeps_the_prior():
    depth, error, change = refine_prior(make_view((0, 0, 0)), [make_view((0, 0, -0.3))])
    assert change[56:64, 76:84].max() < 0.005 and depth.confidence[56:64, 76:84].max() < 0.1
    assert np.median(error[:, :30]) < 0.02


@pytest.mark.parametrize("translations", [[], [(0, 0, 0)], [(50, 0, 0)]])
def test_without_parallax_or_overlap_the_result_is_the_prior(translations):
    reference = make_view((0, 0, 0))
    neighbours = [reference._replace(pose=from_mount((*translation, 0, 0, 0))) for translation in translations]
    depth, _, change = refine_prior(reference, neighbours)
    assert change.max() < 1e-5 and not depth.confidence.any()
    np.testing.assert_allclose(depth.sigma, PRIOR_SIGMA, rtol=1e-4)


def test_open_water_and_unknown_depth_give_finite_results():
    log_depth = np.log(cv2.resize(render_view(np.eye(4))[1], CELLS))
    log_depth[:40] = np.inf
    log_depth[:, :20] = np.nan
    depth = refine_depth(make_view((0, 0, 0)), [make_view((0.15, 0, 0))], log_depth, 0 * log_depth.clip(max=9) + 0.1)
    assert np.isfinite(depth).all()
    np.testing.assert_allclose(depth.log_depth[:35], MAX_LOG_DEPTH, atol=1e-3)


def test_parallax_of_a_lateral_baseline_is_its_fraction_of_the_depth():
    poses = np.array([from_mount((0.3, 0, 0, 0, 0, 0)), from_mount((0, 0, 0, 0, 0.2, 0))])
    parallaxes = compute_parallaxes(make_view((0, 0, 0)), poses, np.log(np.full((6, 8), 3, np.float32)))
    np.testing.assert_allclose(parallaxes, [0.1, 0], atol=1e-6)
