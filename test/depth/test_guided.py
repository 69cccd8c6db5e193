import numpy as np
import pytest
from scenes import (
    CAMERA,
    compute_mean_absolute_difference,
    encode_srgb_image,
    make_colour_patches,
    make_depth_ramp,
    make_underwater_image,
)

from underwater_depth_restore import Pipeline
from underwater_depth_restore.depth.guided import GuidedRunner
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.networks.models import MODELS


def test_in_air_network_takes_scale_and_open_water_from_its_guide():
    guide_prediction, large_prediction = (
        network_io.make_heuristic_prediction(np.log(z))
        for z in (make_depth_ramp(2, 2, (36, 24)), make_depth_ramp(10, 30, (72, 48)))
    )
    guide_prediction[network_io.OPEN_WATER, :6] = 5
    input_images = []

    def run_guide(*_):
        return guide_prediction

    run_guide.input_size = (288, 192)
    runner = GuidedRunner(lambda rgb, *_: input_images.append(rgb) or large_prediction.copy(), run_guide)
    prediction = runner(make_underwater_image(), make_underwater_image(), CAMERA, np.empty((0, 4)))
    assert np.ptp(prediction[network_io.LOG_DEPTH] - large_prediction[network_io.LOG_DEPTH]) < 1e-5
    assert np.exp(np.median(prediction[network_io.LOG_DEPTH, 12:])) == pytest.approx(2, rel=0.01)
    assert (prediction[network_io.OPEN_WATER, :11] > 0).all() and (prediction[network_io.OPEN_WATER, 13:] < 0).all()
    assert compute_mean_absolute_difference(
        input_images[0], encode_srgb_image(make_colour_patches())
    ) < 0.7 * compute_mean_absolute_difference(make_underwater_image(), encode_srgb_image(make_colour_patches()))


def test_zoedepth_model_is_scaled_by_its_guide_at_any_image_size(tmp_path, monkeypatch):
    from toys import write_toy_zoedepth

    monkeypatch.setitem(MODELS, "zoedepth", MODELS["zoedepth"]._replace(weights=str(write_toy_zoedepth(tmp_path))))
    pipeline = Pipeline(model="zoedepth")
    guide_median_depth = np.median(Pipeline().process(make_underwater_image()).depth)
    for index, size in enumerate([(160, 120), (160, 120), (1300, 500)]):
        depth = pipeline.process(
            np.ascontiguousarray(make_underwater_image(z=make_depth_ramp(size=size))), stamp=index / 10
        ).depth
        assert index or np.median(depth) == pytest.approx(guide_median_depth, rel=0.1)
    assert depth.shape == (500, 1300)
