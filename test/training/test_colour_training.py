import numpy as np
import pytest
from scenes import encode_srgb_image, make_colour_patches, make_depth_ramp

from underwater_depth_restore.io.images import write_depth, write_image
from underwater_depth_restore.restoration.tone_mapping import KNOTS, ToneMapping, map_tones
from underwater_depth_restore.restoration.tone_model import load_weights

torch = pytest.importorskip("torch")

from underwater_depth_restore.training.colour_training import apply_tone_mappings  # noqa: E402


def test_differentiable_tone_mapping_matches_the_compiled_one():
    rng = np.random.default_rng(0)
    tone = ToneMapping(*(values + rng.normal(0, 0.1, values.shape) for values in vars(ToneMapping()).values()))
    colours = rng.uniform(0.3, 1, (3, len(KNOTS)))
    expected = np.float32(colours * tone.gains + tone.offsets)
    map_tones(expected, tone.pack_parameters())
    batch = ToneMapping(*(torch.tensor(values[None]) for values in vars(tone).values()))
    actual = apply_tone_mappings(batch, torch.tensor(colours[None]), torch.eye(len(KNOTS)).double()[None])
    np.testing.assert_allclose(actual[0], expected, atol=1e-4)


def test_command_writes_weights_with_the_shipped_layout_and_never_overwrites(uwdr, tmp_path):
    write_image(tmp_path / "clean/rgb/0.png", encode_srgb_image(make_colour_patches()))
    write_depth(tmp_path / "clean/depth/0.npy", make_depth_ramp())
    command = ("train-colour", tmp_path / "clean", "-o", tmp_path / "tone.npz", "--pairs", 20, "--steps", 2)
    assert "held-out pairs" in uwdr(*command)
    with np.load(tmp_path / "tone.npz", allow_pickle=False) as weights:
        assert all(np.isfinite(values).all() for values in weights.values())
        assert {name: values.shape for name, values in weights.items()} == {
            name: values.shape for name, values in load_weights().items()
        }
    assert "does not exist" in uwdr(*command, status=1)
