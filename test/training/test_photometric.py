import pytest
from toys import torch

from underwater_depth_restore.training.photometric import compress_images


def test_compression_is_lossless_at_small_step_and_flattens_blocks_at_large_step():
    images = 0.5 + 0.02 * torch.randn(2, 3, 21, 30, generator=torch.Generator().manual_seed(0))
    compressed = compress_images(images, torch.tensor([1e-6, 0.2]).view(2, 1, 1, 1))
    torch.testing.assert_close(compressed[0], images[0], atol=1e-4, rtol=0)
    assert compressed[1, :, :8, :8].std() == pytest.approx(0, abs=1e-5)
    assert compressed[1].mean() == pytest.approx(0.5, abs=0.02)
