"""Muon (Jordan et al., 2024) for convolution kernels. PyTorch's own takes only matrices."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from supermarket.registry import OPTIMIZERS

# The paper's quintic, which takes every singular value to about 1 in five steps.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_STEPS = 5
# The size of AdamW's typical update, so that one learning rate serves both (Liu et al., 2025).
_UPDATE_RMS = 0.2


def orthogonalised(matrices: Tensor, bfloat16: bool = False) -> Tensor:
    """Return ``(batch, rows, columns)`` matrices with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, bfloat16).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if bfloat16 else x
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@OPTIMIZERS.register_module()
class Muon(torch.optim.AdamW):
    """Groups marked ``orthogonalise`` step along their orthogonalised momentum; the others take AdamW's step.

    In a group marked ``mixed``, orthogonalising is done in bfloat16.
    """

    def __init__(self, params: Iterable[Any], lr: float, weight_decay: float = 0.0, momentum: float = 0.9) -> None:
        super().__init__(params, lr, betas=(momentum, 0.999), weight_decay=weight_decay, foreach=True)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient. The kernels' gradients are used up."""
        for group in self.param_groups:
            if group.get("orthogonalise"):
                self._step_kernels(group)
        super().step()

    def _step_kernels(self, group: dict[str, Any]) -> None:
        momentum = group["betas"][0]
        by_shape = defaultdict(list)  # Kernels of one shape are orthogonalised as one batch.
        for kernel in group["params"]:
            if kernel.grad is not None:
                state = self.state[kernel]
                if not state:
                    state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(kernel))
                state["exp_avg"].lerp_(kernel.grad, 1 - momentum)
                direction = kernel.grad.lerp(state["exp_avg"], momentum)  # Nesterov's momentum.
                # With channels last, this view of a kernel as a matrix copies nothing.
                by_shape[kernel.shape].append((kernel, direction.movedim(1, -1).flatten(1)))
                kernel.grad = None  # AdamW passes over it.
        for pairs in by_shape.values():
            updates = orthogonalised(torch.stack([direction for _, direction in pairs]), group.get("mixed", False))
            rate = group["lr"] * _UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for (kernel, _), update in zip(pairs, updates, strict=True):
                weights = kernel.movedim(1, -1).mul_(1 - group["lr"] * group["weight_decay"])
                weights.add_(update.reshape(weights.shape), alpha=-rate)
