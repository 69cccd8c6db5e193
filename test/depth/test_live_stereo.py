import numpy as np
import pytest
from corridor import PINHOLE, make_lateral_poses, render_view

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth import live_stereo
from underwater_depth_restore.networks import network_io


class RippleRunner:
    """A network that adds a ripple of five cells to the true depth."""

    input_size = (160, 120)

    def get_prediction_size(self, image_size):
        return 40, 30

    def __call__(self, *_):
        rows = np.arange(30, dtype=np.float32)[:, None]
        truth = render_view(np.eye(4), PINHOLE.resize((40, 30)))[1]
        prediction = network_io.make_heuristic_prediction(np.log(truth))
        prediction[network_io.LOG_DEPTH] += 0.08 * np.sin(1.3 * rows)
        prediction[network_io.INDEPENDENT_SIGMA] = 0.06
        return prediction


def test_parallax_removes_errors_that_are_finer_than_the_features(monkeypatch):
    monkeypatch.setattr("underwater_depth_restore.depth.estimator.open_model", lambda *_: RippleRunner())
    poses = make_lateral_poses(10, yaw_step=0)
    frames = [render_view(pose) for pose in poses]
    errors = []
    sigmas = []
    for stage in (lambda depth, *_: depth, live_stereo.add_stereo_detail):
        monkeypatch.setattr("underwater_depth_restore.depth.forward_pass.add_stereo_detail", stage)
        pipeline = Pipeline()
        for index, (grey, _) in enumerate(frames):
            result = pipeline.process(np.dstack([grey] * 3), camera=PINHOLE, stamp=index / 5, pose=poses[index])
        error = np.log(result.depth / frames[-1][1])
        errors.append(np.median(np.abs(error - np.median(error))))
        sigmas.append(np.median(np.sqrt(np.square(result.sigma / result.depth) - result.scale_error**2)))
    assert errors[1] < 0.5 * errors[0] and sigmas[1] < 0.7 * sigmas[0]
    assert errors[1] < sigmas[1]


@pytest.mark.parametrize(("explained_fraction", "expected"), [(0, 0), (0.5, 0.5), (2, 1), (-1, 0)])
def test_gain_is_the_fraction_of_the_correction_that_the_features_confirm(explained_fraction, expected):
    rng = np.random.default_rng(0)
    correction = rng.normal(0, 0.02, (30, 40))
    u, v = rng.integers((40, 30), size=(200, 2)).T
    z = 3 * np.exp(explained_fraction * correction[v, u] + rng.normal(0, 0.005, 200))
    gain = live_stereo._estimate_gain(correction, np.zeros((30, 40)), np.column_stack([u, v, z, z]), (40, 30))
    assert gain == pytest.approx(expected, abs=0.05)
