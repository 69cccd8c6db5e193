import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scenes import make_underwater_image
from toys import ENCODER_CONFIG, torch, transformers, write_in_air_dataset

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common.resources import get_resource_path
from underwater_depth_restore.networks import checkpoint
from underwater_depth_restore.training import loop
from underwater_depth_restore.training.frames import find_frames, split_by_scene

PRIORS = [[80, 100, 1.5], [40, 30, 4], [120, 60, 2.5], [20, 110, 1.2]]
SHIPPED_CHECKPOINT = get_resource_path("models/umdepth.safetensors")
TOY_OPTIONS = "--no-pretrained --no-bfloat16 --batch 2 --validate-every 2 --width 224 --height 160"


def test_training_and_validation_scenes_are_disjoint(tmp_path):
    training, validation = split_by_scene(find_frames([write_in_air_dataset(tmp_path)], []), 0.3)
    assert training and validation
    assert not {frame.sample.scene for frame in training} & {frame.sample.scene for frame in validation}


def test_resumed_run_matches_uninterrupted_run_and_exports(uwdr, tmp_path, monkeypatch):
    pytest.importorskip("embreex")
    uwdr("simulate", "-o", tmp_path / "views", "--scenes", 1, "--width", 272, "--height", 176)
    command = "train", "--dry", tmp_path / "views", "--steps", 4, *TOY_OPTIONS.split(), "-o"
    uwdr(*command, tmp_path / "uninterrupted")
    with monkeypatch.context() as patch:
        compute_factor = loop.compute_learning_rate_factor

        def interrupt_at_step_3(recipe, step, step_count):
            if step == 3:
                raise KeyboardInterrupt
            return compute_factor(recipe, step, step_count)

        patch.setattr(loop, "compute_learning_rate_factor", interrupt_at_step_3)
        uwdr(*command, tmp_path / "resumed", status=130)
    uwdr(*command, tmp_path / "resumed")
    uninterrupted, resumed = (
        checkpoint.load_checkpoint(tmp_path / name / "last.safetensors")[0] for name in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(uninterrupted.state_dict(), resumed.state_dict())
    uwdr("export", tmp_path / "uninterrupted/best.safetensors", "-o", tmp_path / "toy.safetensors")
    depth = Pipeline(model=tmp_path / "toy.safetensors").process(make_underwater_image(), PRIORS).depth
    assert depth[100, 80] == pytest.approx(1.5, rel=0.2)


@pytest.fixture
def frozen_command(tmp_path, capsys):
    """`uwdr train` with the light decoder on a toy encoder, without an output directory."""
    encoder = transformers.Dinov2Model(transformers.Dinov2Config(**ENCODER_CONFIG, patch_size=14))
    encoder.save_pretrained(tmp_path / "encoder")
    capsys.readouterr()  # Discard the progress bar, which is not the command's output.
    options = "--recipe depth-anything-frozen --width 70 --height 56 --batch 2 --no-bfloat16"
    return "train", "--dry", write_in_air_dataset(tmp_path / "air"), "--start", tmp_path / "encoder", *options.split()


def test_cached_features_are_reused_and_give_the_same_metrics(uwdr, tmp_path, frozen_command):
    uwdr(*frozen_command, "-o", tmp_path / "direct", "--steps", 1)
    uwdr(*frozen_command, "-o", tmp_path / "cached", "--steps", 2, "--cached-batches", 2)
    direct, cached = (
        json.loads((tmp_path / name / "log.jsonl").read_text().splitlines()[0]) for name in ("direct", "cached")
    )
    assert cached["abs_rel"] == pytest.approx(direct["abs_rel"], rel=0.001)
    uwdr(*frozen_command, "-o", tmp_path / "cached", "--steps", 6, "--cached-batches", 2)
    assert len(list((tmp_path / "cached/features").iterdir())) == 2 * 2 + 2  # The last batch is for validation.
    uwdr("export", tmp_path / "cached/last.safetensors", "-o", tmp_path / "light.safetensors")
    assert b"model.backbone" not in (tmp_path / "light.safetensors").read_bytes()
    depth = Pipeline(model=tmp_path / "light.safetensors").process(make_underwater_image(), PRIORS).depth
    assert depth.shape == (120, 160) and not np.isnan(depth).any()


@pytest.mark.parametrize(
    ("options", "expected_message"), [("--cached-batches 2 --frozen 0.5", "frozen 1"), ("--loss silog", "loss fusion")]
)
def test_frozen_recipe_rejects_incompatible_options(uwdr, tmp_path, frozen_command, options, expected_message):
    assert expected_message in uwdr(*frozen_command, "-o", tmp_path / "run", *options.split(), status=1)


def test_paper_recipe_trains_in_two_distributed_processes(tmp_path):
    options = "--recipe umdepth-paper --no-pretrained --width 256 --height 224 --batch 1 --steps 2"
    launcher = [sys.executable, *["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]]
    dataset = write_in_air_dataset(tmp_path / "data")
    train = ["-m", "underwater_depth_restore.cli", "train", dataset, "-o", tmp_path / "run"]
    subprocess.run(
        [*launcher, *train, *options.split()], check=True, timeout=240, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    )
    _, record = map(json.loads, (tmp_path / "run/log.jsonl").read_text().splitlines())
    assert record["step"] == 2 and np.isfinite(record["loss"])


def test_fine_tuning_freezes_first_half_of_encoder_and_exports(uwdr, fine_tuned_models, tmp_path):
    base, tuned = fine_tuned_models
    from transformers import AutoModelForDepthEstimation

    before = AutoModelForDepthEstimation.from_pretrained(base)
    after = checkpoint.load_checkpoint(tuned)[0].model
    pairs = zip(before.backbone.encoder.layer, after.backbone.encoder.layer, strict=True)
    unchanged = [all(map(torch.equal, old.parameters(), new.parameters())) for old, new in pairs]
    assert unchanged == [True, True, False, False]
    uwdr("export", tuned, "-o", tmp_path / "tuned.onnx")
    torch_depth, onnx_depth = (
        Pipeline(model=model).process(make_underwater_image()).depth for model in (tuned, tmp_path / "tuned.onnx")
    )
    np.testing.assert_allclose(onnx_depth, torch_depth, rtol=0.02)


@pytest.mark.parametrize("has_instructions", [False, True])
def test_bfloat16_is_used_only_if_the_device_has_instructions(
    uwdr, tmp_path, monkeypatch, frozen_command, has_instructions
):
    monkeypatch.setattr(loop, "has_fast_bfloat16", lambda _: has_instructions)
    uwdr(*frozen_command, "--bfloat16", "-o", tmp_path / "run", "--steps", 1)
    assert json.loads((tmp_path / "run/recipe.json").read_text())["bfloat16"] == has_instructions


def test_training_does_not_overwrite_unrelated_model_file(uwdr, tmp_path):
    (tmp_path / "best.safetensors").write_text("A model from another program.")
    assert "not an earlier result" in uwdr("train", write_in_air_dataset(tmp_path / "air"), "-o", tmp_path, status=1)


def test_best_checkpoint_equals_start_if_validation_does_not_improve(uwdr, tmp_path):
    options = "--steps 2 --batch 2 --learning-rate 0.5 --no-bfloat16"
    dataset = write_in_air_dataset(tmp_path / "air")
    output = uwdr("train", "--dry", dataset, "-o", tmp_path / "run", "--start", "umdepth", *options.split())
    assert "no better" in output
    torch.testing.assert_close(
        *(
            checkpoint.load_checkpoint(path)[0].state_dict()
            for path in (SHIPPED_CHECKPOINT, tmp_path / "run/best.safetensors")
        )
    )


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--recipe umdepth-paper", "network umdepth, not umdepth-paper"),
        ("--width 320", "width 288, not 320"),
        ("--no-attention", "attention True, not False"),
        ("--start umdepth.onnx", "expected a .safetensors"),
    ],
)
def test_start_checkpoint_that_mismatches_recipe_is_rejected(uwdr, tmp_path, options, expected_message):
    command = "train", write_in_air_dataset(tmp_path / "air"), "-o", tmp_path / "run", "--start", SHIPPED_CHECKPOINT
    assert expected_message in uwdr(*command, *options.split(), status=1)
