import subprocess
import sys

import numpy as np
import pytest
from scenes import make_underwater_image

from underwater_depth_restore import Camera, InputError, Pipeline


@pytest.fixture(scope="module")
def pipeline():
    return Pipeline()


@pytest.mark.parametrize("motion", [{"pose": np.eye(4)}, {"submersion": 3.0}])
def test_unstamped_frames_with_motion_are_restored_as_a_sequence(motion):
    unstamped = Pipeline()
    stamped = Pipeline()
    for index in range(1, 4):
        rgb = make_underwater_image() + np.uint8(index)
        expected = stamped.process(rgb, stamp=index / 30, **motion).restored
        np.testing.assert_array_equal(unstamped.process(rgb, **motion).restored, expected)


def test_pipeline_imports_neither_ros_nor_torch():
    code = "import sys, numpy, underwater_depth_restore as u; u.Pipeline().process(numpy.ones((9, 9, 3), 'u1'));"
    code += "assert not {'torch', 'rclpy', 'cv_bridge'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_output_shape_matches_input_for_any_size_and_content(pipeline):
    rng = np.random.default_rng(0)
    for index, shape in enumerate([(1, 2), (2, 300), (97, 131), (640, 360), (48, 64), (48, 64), (48, 64)]):
        rgb = rng.integers(0, 1 + (index % 3) * 127, (*shape, 3), np.uint8)
        priors = np.column_stack([rng.uniform(-2, shape[::-1], (40, 2)), rng.uniform(1, 3, 40)]) if index < 5 else None
        result = pipeline.process(rgb, priors, pose=np.eye(4), stamp=index / 30)
        assert result.depth.shape == result.sigma.shape == shape
        assert (result.depth.dtype, result.restored.dtype, result.restored.shape) == (np.float32, np.uint8, rgb.shape)
        for values in (result.depth, result.sigma):
            assert (values > 0).all() if rgb.any() else np.isnan(values).all()


def test_depth_scales_with_the_priors(pipeline):
    priors = np.array([[80, 100, 1.5], [40, 30, 4], [120, 60, 2.5]])
    near, far = (pipeline.process(make_underwater_image(), priors * (1, 1, scale)) for scale in (1, 2))
    assert near.depth[100, 80] == pytest.approx(1.5, rel=0.06)
    finite_mask = np.isfinite(near.depth)
    assert np.median(far.depth[finite_mask] / near.depth[finite_mask]) == pytest.approx(2, rel=0.1)


def test_scale_source_is_guess_without_valid_priors(pipeline):
    result = pipeline.process(
        make_underwater_image(), [[5, 5, np.nan], [np.nan, 5, 2], [5, 5, -1], [900, 5, 2], [5, 5, np.inf]]
    )
    assert (result.scale_source, result.prior_count) == ("guess", 0)
    assert (result.sigma >= 0.33 * result.depth).all()


def test_reset_discards_sequence_state(pipeline):
    first = pipeline.process(make_underwater_image()).depth
    pipeline.process(make_underwater_image(), [[80, 100, 5]], stamp=0)
    assert pipeline.process(make_underwater_image(), stamp=0.1).scale_source == "carried"
    pipeline.reset()
    assert np.array_equal(pipeline.process(make_underwater_image(), stamp=0.2).depth, first)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rgb": np.zeros((4, 4, 3))}, "uint8"),
        ({"rgb": np.zeros((0, 4, 3), np.uint8)}, "empty"),
        ({"rgb": np.broadcast_to(np.uint8(0), (9000, 9000, 3))}, "64 megapixels"),
        ({"priors": [[1, 2]]}, "priors"),
        ({"pose": 2 * np.eye(4)}, "rotation"),
        ({"depth": np.ones((4, 4), np.uint16)}, "metres"),
        ({"sigma": np.ones((4, 4))}, "no depth"),
        ({"stamp": np.nan}, "stamp"),
        ({"submersion": np.inf}, "submersion"),
        ({"gravity": [0, 0, 0]}, "gravity"),
        ({"pose": np.eye(4), "pose_sigma": -1}, "pose_sigma"),
    ],
)
def test_invalid_argument_raises_input_error(pipeline, arguments, message):
    with pytest.raises(InputError, match=message):
        pipeline.process(**{"rgb": make_underwater_image(), **arguments})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"water_type": "4C"}, "unknown water_type"),
        ({"veiling_light": (0.1, 0.2)}, "3 numbers"),
        ({"veiling_light": (10, 80, 120)}, "from 0 to 1"),
        ({"model": "best"}, "unknown model"),
        ({"model": "missing.onnx"}, "does not exist"),
        ({"device": "abacus"}, "is not available"),
    ],
)
def test_invalid_setting_raises_input_error(settings, message):
    with pytest.raises(InputError, match=message):
        Pipeline(**settings).process(make_underwater_image())


def test_extreme_intrinsics_neither_crash_nor_corrupt_later_frames():
    rng = np.random.default_rng(0)
    pipeline = Pipeline()
    rgb = make_underwater_image()
    rejected_count = 0
    for index in range(80):
        parameters = np.array([114, 114, 80, 60, 0, 0, 0, 0, 0], float)
        parameters[rng.integers(9, size=2)] = rng.choice([1e-30, 0.8, -5, 5, 1e4, 1e30], 2)
        try:
            result = pipeline.process(
                rgb, [[9, 9, 2]], Camera(160, 120, *parameters[:4], parameters[4:]), stamp=index / 10
            )
            assert (result.depth > 0).all()
        except InputError:
            rejected_count += 1
    assert 10 < rejected_count < 70
    assert (pipeline.process(rgb, stamp=8).depth > 0).all()
