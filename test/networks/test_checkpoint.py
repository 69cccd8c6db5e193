import pytest
from toys import torch

from underwater_depth_restore import InputError
from underwater_depth_restore.networks import checkpoint


def test_pickle_file_is_rejected(tmp_path):
    torch.save({}, tmp_path / "a.safetensors")
    with pytest.raises(InputError, match="not a safetensors file"):
        checkpoint.load_checkpoint(tmp_path / "a.safetensors")


@pytest.mark.parametrize(
    ("metadata_overrides", "expected_message"),
    [
        ({"network": "ZoeDepth"}, "unknown network type 'ZoeDepth'"),
        ({"format_version": "99"}, "version 99"),
        ({}, "not a complete UMdepth"),
    ],
)
def test_invalid_checkpoint_raises_input_error(tmp_path, metadata_overrides, expected_message):
    from safetensors.torch import save_file

    metadata = {"format_version": "1", "network": "UMdepth", "config": "{}"} | metadata_overrides
    save_file({"weight": torch.zeros(1)}, tmp_path / "a.safetensors", metadata)
    with pytest.raises(InputError, match=expected_message):
        checkpoint.load_checkpoint(tmp_path / "a.safetensors")
