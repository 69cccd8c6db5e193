"""Every release must read files of format version 1.

Release 0.1.0 wrote the files in format_1/ and their expected results. Never regenerate them with later code.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from scenes import make_depth_ramp, make_underwater_image

from underwater_depth_restore import Pipeline
from underwater_depth_restore.common import srgb

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "results.json").read_text())


def sample_depth(model):
    return Pipeline(model=model).process(make_underwater_image()).depth[20::40, 20::40].ravel()


def write_umdepth(path):
    """Write a checkpoint with 0.1.0's tensor names, shapes and metadata. A formula replaces its 3.7 MB of weights."""
    from safetensors.numpy import save_file

    layout = json.loads((FIXTURE_DIRECTORY / "umdepth_layout.json").read_text())
    tensors = {}
    for index, (name, shape) in enumerate(layout["shapes"].items()):
        wave = np.sin(index + np.arange(np.prod(shape, dtype=int), dtype=float) ** 2).reshape(shape)
        is_gain = name.endswith("running_var") or (name.endswith("weight") and len(shape) == 1)
        values = wave * np.sqrt(2 / np.prod(shape[1:])) if len(shape) > 1 else is_gain + 0.1 * wave
        tensors[name] = np.array(values, np.float32)
    tensors["errors.bias"][0] = -9  # No open water.
    save_file(tensors, path, layout["metadata"])
    return path


@pytest.mark.parametrize("name", ["tiny.onnx", "tiny.safetensors"])
def test_depth_anything_checkpoint_and_export_reproduce_stored_depth(name):
    if name.endswith("safetensors"):
        pytest.importorskip("transformers", reason="this needs the torch extra")
    np.testing.assert_allclose(sample_depth(FIXTURE_DIRECTORY / name), EXPECTED[name], rtol=1e-3)


def test_umdepth_checkpoint_reproduces_stored_depth(tmp_path):
    pytest.importorskip("timm", reason="this needs the torch extra")
    np.testing.assert_allclose(sample_depth(write_umdepth(tmp_path / "u.safetensors")), EXPECTED["umdepth"], rtol=1e-3)


def test_water_file_reproduces_stored_colours():
    pipeline = Pipeline(water_file=FIXTURE_DIRECTORY / "water.yaml", lock_exposure=True, linear_output=True)
    restored_srgb = srgb.encode_uint8(
        pipeline.process(make_underwater_image(), depth=make_depth_ramp()).restored / 65535
    )
    np.testing.assert_allclose(restored_srgb[20::40, 20::40].ravel(), EXPECTED["water.yaml"], atol=1)
