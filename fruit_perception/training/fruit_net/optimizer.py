"""Muon (Jordan et al., 2024) for the hidden weight matrices, and AdamW for the other parameters.

PyTorch's own Muon takes no convolution weights, and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections import defaultdict

import torch
from torch import Tensor, nn

MOMENTUM = 0.92
WEIGHT_DECAY = 0.04
UPDATE_RMS = 0.2
"""Of a Muon update at a learning rate of 1. It equals AdamW's, so that one learning rate serves both."""


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of (n, rows, columns) `matrices` toward 1, by a Newton-Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    wide = wide / (wide.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = wide @ wide.mT
        wide = torch.baddbmm(
            wide, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), wide, beta=3.4445
        )
    return wide.mT if is_tall else wide


class Optimizer:
    """Updates every parameter of `module`."""

    def __init__(self, module: nn.Module) -> None:
        self._module, others = module, []
        groups: defaultdict[torch.Size, list[Tensor]] = defaultdict(list)  # one batched update for each shape
        for name, weight in module.named_parameters():
            if weight.ndim > 1 and weight.shape[1] > 3 and "head" not in name:
                groups[weight.shape].append(weight)
            else:
                others.append(weight)
        self._groups = [(weights, torch.zeros_like(torch.stack(weights))) for weights in groups.values()]
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        self._adam.param_groups[0]["lr"] = learning_rate
        self._adam.step()
        for weights, momentum in self._groups:
            gradients = torch.stack([weight.grad for weight in weights if weight.grad is not None])
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = orthogonalize(gradients.lerp_(momentum, MOMENTUM).flatten(2))
            scale = UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(weights, 1 - learning_rate * WEIGHT_DECAY)
            torch._foreach_sub_(weights, list(updates.reshape(gradients.shape)), alpha=learning_rate * scale)
        self._module.zero_grad()
