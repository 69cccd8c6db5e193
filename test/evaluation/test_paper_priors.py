import cv2
import numpy as np
import pytest

from underwater_depth_restore.evaluation.paper_priors import sample_paper_priors

TEXTURED_IMAGE = cv2.resize(np.random.default_rng(0).integers(0, 255, (200, 200, 3), np.uint8), (1200, 1200))


@pytest.mark.parametrize("rgb", [TEXTURED_IMAGE[:240, :320], np.zeros((240, 320, 3), np.uint8)])
def test_paper_protocol_returns_200_unique_valid_priors(rgb):
    truth = np.full((240, 320), 2.0)
    truth[:50] = np.nan
    priors = sample_paper_priors(np.random.default_rng(0), rgb, truth)
    assert len(np.unique(priors, axis=0)) == 200
    assert (priors[:, 2] == 2).all()
