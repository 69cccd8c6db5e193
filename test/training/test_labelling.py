import numpy as np
import pytest
from scenes import make_textureless_image, make_underwater_image
from toys import torch, write_toy_depth_anything, write_toy_depth_pro

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common.resources import get_resource_path
from underwater_depth_restore.io.images import read_depth, write_image
from underwater_depth_restore.networks import network_io
from underwater_depth_restore.training.data import Batch
from underwater_depth_restore.training.frames import Frame, find_frames, make_epoch_indices
from underwater_depth_restore.training.labelling import make_label
from underwater_depth_restore.training.losses import align_to_label_scale
from underwater_depth_restore.training.teachers import TeacherPrediction, is_native_model


def test_label_is_inf_in_open_water_depth_on_surfaces_and_nan_where_ambiguous():
    rgb = make_textureless_image()
    depth = np.full((240, 320), 2, np.float32)
    log_odds = np.tile(np.repeat([4.0, 1, -1, -8], 60)[:, None], (2, 1, 320))
    rgb[20:23, 100:140] = rgb[90:93, 100:140] = 0  # A rope with surface log odds, and a fish with ambiguous ones.
    log_odds[:, 20:23, 100:140] = -8
    prediction = TeacherPrediction(depth, log_odds)
    label = make_label(rgb, prediction, in_air=False, is_blurred=False)
    np.testing.assert_array_equal(label[[10, 21, 70, 91, 150, 200], 120], [np.inf, 2, np.inf, np.nan, np.nan, 2])
    label = make_label(rgb, prediction, in_air=False, is_blurred=True)
    np.testing.assert_array_equal(label[[21, 181, 200], 120], [np.nan, np.nan, 2])
    depth[:60] = 5
    np.testing.assert_array_equal(make_label(rgb, prediction, True, False)[[50, 200], 120], [np.nan, 2])


def test_native_teacher_writes_metric_labels_and_skips_unchanged_images(uwdr, tmp_path):
    write_image(tmp_path / "photos/a.png", make_underwater_image())
    command = "label", tmp_path / "photos", "-o", tmp_path / "labels", "--teacher"
    teacher = get_resource_path("models/umdepth.safetensors")
    uwdr(*command, teacher)
    label = tmp_path / "labels/shape/a.npy"
    expected = np.median(Pipeline().process(make_underwater_image()).depth)
    assert np.nanmedian(read_depth(label)) == pytest.approx(expected, rel=0.2)
    assert [frame[2:] for frame in find_frames([tmp_path / "labels"], [])] == [(False, True, False)]
    modified_at = label.stat().st_mtime_ns
    uwdr(*command, teacher)
    assert label.stat().st_mtime_ns == modified_at
    write_image(tmp_path / "photos/a.png", make_underwater_image(seed=1))
    uwdr(*command, teacher)
    assert label.stat().st_mtime_ns != modified_at


def test_only_shipped_models_and_checkpoints_are_native():
    names = "umdepth", "run/best.safetensors", "depth_anything", "zoedepth", "apple/DepthPro-hf"
    assert list(map(is_native_model, names)) == [True, True, True, False, False]


def test_depth_pro_teacher_writes_median_normalised_depth(uwdr, tmp_path):
    write_image(tmp_path / "photos/a.png", make_underwater_image())
    teachers = "--teacher", write_toy_depth_pro(tmp_path / "teacher"), "--water-teacher", "umdepth"
    uwdr("label", tmp_path / "photos", "-o", tmp_path / "labels", *teachers)
    assert np.median(read_depth(tmp_path / "labels/teacher/a.npy")) == pytest.approx(1, rel=0.01)
    assert not find_frames([tmp_path / "labels"], [])[0].is_metric


def test_labelling_resumes_reports_corrupt_files_and_produces_training_data(uwdr, tmp_path):
    for seed in range(3):
        write_image(tmp_path / f"photos/{seed}.png", make_underwater_image(seed=seed))
    teachers = "--teacher", write_toy_depth_anything(tmp_path / "teacher"), "--water-teacher", "umdepth"
    command = "label", tmp_path / "photos", "-o", tmp_path / "labels", *teachers
    assert "labelled 3 of 3" in uwdr(*command)
    teacher_depth_path = tmp_path / "labels/teacher/0.npy"
    assert np.median(read_depth(teacher_depth_path)) == pytest.approx(1, rel=0.01)
    modified_at = teacher_depth_path.stat().st_mtime_ns
    (tmp_path / "photos/broken.jpg").write_text("not an image")
    assert "broken.jpg" in uwdr(*command, status=1) and teacher_depth_path.stat().st_mtime_ns == modified_at
    assert "other options" in uwdr(*command, "--in-air", status=1)
    options = "--no-pretrained --batch 2 --steps 1 --width 224 --height 160"
    assert "best.safetensors" in uwdr("train", tmp_path / "labels", "-o", tmp_path / "run", *options.split())


def test_prediction_is_rescaled_only_for_non_metric_labels():
    prediction = torch.zeros(2, network_io.CHANNEL_COUNT, 4, 4)
    depth = torch.full((2, 4, 4), 3.0)
    batch = Batch(*[None] * 3, depth, *[None] * 3, torch.tensor([1.0, 0]), None)
    assert align_to_label_scale(prediction, batch)[:, network_io.LOG_DEPTH, 0, 0].exp().tolist() == pytest.approx(
        [1, 3]
    )


def test_balance_oversamples_smaller_dataset():
    frames = [Frame(None, root, False, True, True) for root in "aaaab"]
    assert [make_epoch_indices(frames, balance).tolist().count(4) for balance in (0, 0.5, 1)] == [1, 2, 4]
