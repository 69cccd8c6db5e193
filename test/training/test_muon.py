from toys import torch

from underwater_depth_restore.training.muon import Muon


def test_steps_match_torch_optim_muon():
    initial, *gradients = torch.randn(4, 24, 16, generator=torch.Generator().manual_seed(0))
    actual = initial.clone()
    reference = initial.clone()
    optimizers = (
        Muon([{"params": [actual], "lr": 0.1}], 0.05, torch.float32),
        torch.optim.Muon([reference], 0.1, 0.05, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        actual.grad = gradient.clone()
        reference.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual - reference).norm() < 0.03 * (reference - initial).norm()  # The reference rounds to bfloat16.
