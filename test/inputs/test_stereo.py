import cv2
import numpy as np
import pytest
from corridor import make_lateral_poses, render_view

from underwater_depth_restore import InputError, Pipeline
from underwater_depth_restore.inputs.stereo import detect_stereo_layout


def make_pair():
    left_pose, *_, right_pose = make_lateral_poses(4)
    return [render_view(pose)[0] for pose in (left_pose, right_pose)]


@pytest.mark.parametrize("stamp", [None, 0.0])
@pytest.mark.parametrize(("stack", "layout"), [(np.hstack, "side by side"), (np.vstack, "one above the other")])
def test_stereo_frame_is_rejected(stack, layout, stamp):
    frame = stack(make_pair())
    with pytest.raises(InputError, match=f"two views {layout}"):
        Pipeline().process(frame, stamp=stamp)
    assert Pipeline(stereo_check=False).process(frame, stamp=stamp).depth.shape == frame.shape


def test_stereo_stream_is_rejected_after_textureless_frames():
    pipeline = Pipeline()
    frame = np.hstack(make_pair())
    for index in range(6):
        pipeline.process(np.full_like(frame, 100 + index), stamp=index / 10)
    with pytest.raises(InputError, match="two views"):
        pipeline.process(frame, stamp=0.6)


def test_periodic_structures_are_not_detected_as_stereo():
    rows, columns = np.indices((240, 320))
    noise = np.random.default_rng(0).integers(0, 6, rows.shape)
    tiles = (rows % 20 < 3) | (columns % 20 < 3)
    two_piles = abs(columns % 160 - 70) < 12
    slanted_rope = abs(columns - 140 - 0.1 * rows) < 3
    for pattern in (tiles, two_piles, slanted_rope):
        assert not detect_stereo_layout(np.uint8(120 - 60 * pattern + noise))


def test_real_monocular_images_are_not_detected_as_stereo(data_directory):
    paths = [*data_directory.glob("hard/*.jpg"), *sorted(data_directory.glob("look/*/*.jpg"))[::3]]
    assert paths and not [path for path in paths if detect_stereo_layout(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))]
