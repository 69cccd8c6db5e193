import numpy as np
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.io.images import write_depth, write_image


def test_per_metre_quantities_are_reported_only_for_metric_depth(uwdr, tmp_path):
    write_image(tmp_path / "a.png", make_underwater_image())
    write_depth(tmp_path / "d.npy", make_depth_ramp())
    command = ("run", tmp_path / "a.png", "-o", tmp_path / "out", "--overwrite")
    depth_arguments = ("--depth", tmp_path / "d.npy")
    output = uwdr(*command, "--save-water", tmp_path / "unscaled.yaml")
    assert "visibility" not in output and "Jerlov" not in output
    assert "visibility" in uwdr(*command, *depth_arguments)
    assert "visibility" not in uwdr(*command, *depth_arguments, "--water-file", tmp_path / "unscaled.yaml")


def test_water_is_metric_only_after_unscaled_estimates_decay():
    pipeline = Pipeline()
    priors = [[u, v, make_depth_ramp()[v, u]] for u in range(10, 160, 20) for v in range(10, 120, 20)]
    assert np.isnan(pipeline.process(make_underwater_image(), stamp=0).water.visibility)
    metric = [
        pipeline.process(make_underwater_image(), priors, stamp=index / 10).water.metric for index in range(1, 30)
    ]
    assert not metric[2] and metric[-1]
