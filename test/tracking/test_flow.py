import cv2
import numpy as np
import pytest
from scenes import make_underwater_image

from underwater_depth_restore.geometry.camera import make_pixel_grid
from underwater_depth_restore.tracking.flow import FlowEstimator

GRID = make_pixel_grid((80, 60)).reshape(60, 80, 2).astype(np.float32)


def test_pan_is_smooth_and_scene_change_is_a_cut():
    estimator = FlowEstimator((80, 60))
    grey = cv2.GaussianBlur(make_underwater_image()[..., 1], (0, 0), 1.5)
    assert estimator.estimate_flow(grey) is None
    flow = estimator.estimate_flow(np.roll(grey, 2, axis=1))
    assert flow.is_smooth and not flow.is_cut
    assert np.median(flow.source_coordinates - GRID, axis=(0, 1)) == pytest.approx((-1, 0), abs=0.15)
    assert estimator.estimate_flow(255 - grey).is_cut
