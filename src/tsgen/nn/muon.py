"""Muon (Jordan et al. 2024) for a network's inner matrices, and AdamW for the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from tsgen.nn.precision import get_fast_dtype

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.AdamW):
    """Unlike torch's own, it batches matrices of one shape and avoids emulated bfloat16."""

    def __init__(self, network: nn.Module, inner: nn.Module, rate: float, decay: float) -> None:
        matrices = [layer.weight for layer in inner.modules() if isinstance(layer, nn.Linear)]
        rest = [p for p in network.parameters() if not any(p is matrix for matrix in matrices)]
        groups = [{"params": matrices, "weight_decay": decay}, {"params": rest, "weight_decay": 0.0}]
        super().__init__(groups, rate, (0.9, 0.99), fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        group, by_shape = self.param_groups[0], defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is None:
                continue
            if not self.state[matrix]:
                # AdamW expects a step count in every state that it loads.
                self.state[matrix] = {"momentum": torch.zeros_like(matrix), "step": torch.zeros(())}
            direction = matrix.grad.lerp(
                self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM
            )
            matrix.grad = None  # so that AdamW skips it
            if matrix.shape[0] > matrix.shape[1]:
                matrix, direction = matrix.T, direction.T
            by_shape[matrix.shape].append((matrix, direction))
        for (_, columns), pairs in by_shape.items():
            updates = orthogonalize_matrices(torch.stack([direction for _, direction in pairs]))
            matrices = [matrix for matrix, _ in pairs]
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            # The factor gives the update the size of a typical AdamW step.
            torch._foreach_sub_(matrices, (updates.float() * (group["lr"] * 0.2 * columns**0.5)).unbind())
        super().step()


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) matrices near 1, for rows <= columns."""
    a, b, c = NEWTON_SCHULZ
    result = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(
        get_fast_dtype(matrices.device.type)
    )
    for _ in range(5):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), result, beta=a)
    return result
