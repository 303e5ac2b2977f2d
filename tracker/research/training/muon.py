"""The Muon optimizer (K. Jordan and colleagues, 2024) for convolution kernels.

PyTorch's implementation accepts only two-dimensional parameters.
"""

from collections.abc import Iterable
from typing import Any

import torch

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5


class Muon(torch.optim.Optimizer):
    """Momentum with orthogonalized updates, scaled so that AdamW's learning rates apply.

    Parameters
    ----------
    parameters
        The kernels to optimize. Each is flattened to (output channels, the rest).
    learning_rate
        The initial learning rate.
    dtype
        The precision of the orthogonalization.
    """

    def __init__(
        self, parameters: Iterable[torch.Tensor], learning_rate: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": learning_rate})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update every parameter from its gradient. `closure` is ignored."""
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                momentum.lerp_(weight.grad, 1 - MOMENTUM)
                nesterov_update = weight.grad.lerp(momentum, MOMENTUM).flatten(1)
                update = _compute_orthogonal_factor(nesterov_update, self.dtype)
                update_scale = 0.2 * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * WEIGHT_DECAY)
                weight.sub_(update.view(weight.shape), alpha=group["lr"] * update_scale)


def _compute_orthogonal_factor(matrix: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Approximately orthogonalize `matrix` by Newton-Schulz iteration."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix
