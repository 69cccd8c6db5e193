import numpy as np
from corridor import TEXTURE

from underwater_depth_restore.tracking.features import FlowTracker, SiftTracker

IMAGE = np.ascontiguousarray(TEXTURE[:120, :160])


def test_faint_noise_is_not_tracked():
    tracker = FlowTracker()
    first, second = np.random.default_rng(0).normal(128, 2, (2, 240, 320)).astype(np.uint8)
    tracker.set_image(first)
    pixels = tracker.detect_features(np.empty((0, 2)))
    tracker.set_image(second)
    assert len(pixels) > 100 and tracker.track_features(pixels, pixels)[1].mean() < 0.1


def test_only_the_oldest_of_converged_tracks_survives():
    for tracker in (FlowTracker(), SiftTracker()):
        tracker.set_image(IMAGE)
        pixels = tracker.detect_features(np.empty((0, 2)))[[0, 0]]
        tracker.set_image(IMAGE)
        assert tracker.track_features(pixels, pixels)[1].tolist() == [True, False]
