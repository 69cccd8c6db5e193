from contextlib import closing

import numpy as np
import pytest
from scenes import make_depth_ramp, make_test_header, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.io.bags.writer import BagWriter
from underwater_depth_restore.io.images import read_depth, read_image
from underwater_depth_restore.messages.images import encode_image
from underwater_depth_restore.messages.outputs import IMAGE


def write_stereo_bag(path, depth_delay_s=0.0, period_s=1 / 30, depth_stride=1):
    """Write six images. The minimum depth of image n is 1 + n / 10 metres."""
    with closing(BagWriter(path)) as bag:
        for index in range(6):
            stamp = 1 + index * period_s
            bag.write(
                "image", IMAGE, round(stamp * 1e9), encode_image(make_test_header(stamp), make_underwater_image())
            )
            if index % depth_stride == 0:
                depth = encode_image(make_test_header(stamp + depth_delay_s), make_depth_ramp(1 + index / 10))
                bag.write("stereo/depth", IMAGE, round((stamp + 0.4) * 1e9), depth)
    return path


def test_recorded_depth_reproduces_the_restored_images(uwdr, tmp_path):
    uwdr("run", write_stereo_bag(tmp_path / "in"), "-o", tmp_path / "first.mcap")
    assert "not measured" in uwdr("run", tmp_path / "first.mcap", "-o", tmp_path / "o", "--depth-topic", "depth/image")
    pipeline = Pipeline()
    for index in range(6):
        expected = pipeline.process(make_underwater_image(), stamp=round((1 + index / 30) * 1e9) / 1e9).restored
        assert np.array_equal(read_image(tmp_path / f"o/restored/{index:06d}.png"), expected)


@pytest.mark.parametrize("depth_delay_s", [0.015, -0.015])
def test_image_is_paired_with_depth_of_nearest_stamp(uwdr, tmp_path, depth_delay_s):
    bag = write_stereo_bag(tmp_path / "in", depth_delay_s)
    assert "given (6 frames)" in uwdr("run", bag, "-o", tmp_path / "out", "--depth-topic", "stereo/depth")
    min_depths = [read_depth(path).min() for path in sorted((tmp_path / "out/depth").iterdir())]
    assert min_depths == pytest.approx(1 + np.arange(6) / 10)


def test_images_without_matching_depth_are_skipped(uwdr, tmp_path):
    command = "-o", tmp_path / "out", "--depth-topic", "stereo/depth", "--overwrite"
    delayed_bag = write_stereo_bag(tmp_path / "late", 0.04, period_s=0.1)
    assert "stamps never match" in uwdr("run", delayed_bag, *command, status=1)
    assert "given (6 frames)" in uwdr("run", delayed_bag, *command, "--stamp-tolerance", 0.05)
    output = uwdr("run", write_stereo_bag(tmp_path / "half", depth_stride=2), *command)
    assert "scale: given (3 frames)\n" in output and "000001, 000003, 000005" in output
