import pytest
import torch
from mmengine.optim import OptimWrapper

from supermarket.engine.optim.muon import Muon, orthogonalised
from supermarket.engine.optim.schedule import WarmupDecayLR


@pytest.mark.parametrize("shape", [(16, 72), (72, 16)])
def test_orthogonalising_keeps_singular_vectors_and_evens_their_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = orthogonalised((left * torch.logspace(0, -1.5, 16) @ right)[None])[0]
    core = left.T @ result @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-3, rtol=0)
    assert core.diag().min() > 0.65 and core.diag().max() < 1.25


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch's own Muon, from 2.9")
def test_muon_steps_as_pytorchs_does_on_the_flattened_kernel_and_as_adamw_elsewhere():
    torch.manual_seed(0)
    kernel, bias = torch.randn(8, 4, 3, 3).to(memory_format=torch.channels_last), torch.randn(8)
    matrix, twin = kernel.flatten(1).clone(), bias.clone()
    optimizers = [
        Muon([{"params": [kernel], "orthogonalise": True}, {"params": [bias]}], lr=0.1, weight_decay=0.2),
        torch.optim.Muon([matrix], lr=0.1, weight_decay=0.2, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([twin], lr=0.1, weight_decay=0.2),
    ]
    for _ in range(4):
        kernel.grad, bias.grad = torch.randn_like(kernel), torch.randn_like(bias)
        matrix.grad, twin.grad = kernel.grad.flatten(1).clone(), bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    # PyTorch orthogonalises in bfloat16. A step moves a weight by about 0.02.
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=4e-3, rtol=0)
    torch.testing.assert_close(bias, twin)


def test_the_schedule_by_hand():
    wrapper = OptimWrapper(torch.optim.SGD([torch.zeros(1)], lr=1))
    scheduler, rates = WarmupDecayLR(wrapper, warmup=0.2, hold=0.5, final=0.5, end=10, by_epoch=False), []
    for _ in range(10):
        rates += wrapper.get_lr()["lr"]
        wrapper.step()
        scheduler.step()
    assert rates == pytest.approx([0.5, 1, 1, 1, 1, 1, 0.9, 0.8, 0.7, 0.6])
