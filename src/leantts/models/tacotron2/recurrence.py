"""A matrix that a loop applies at every frame, and whose gradient is taken once for them all.

Left to autograd, every frame would make a gradient the size of the matrix and add it to the
last one. That is about half the time of a training step.
"""

from typing import Any

import torch
from torch import Tensor


class Recurrence:
    """For sums of a frame of `given`, shape (batch, frames, outputs), and `weight` times an input.

    Build every frame's sum on `self.given`, with one call of `add` each and in order. The gradient
    that reaches `given` is then also that of the products, which is all that `weight`'s needs.
    """

    def __init__(self, given: Tensor, weight: Tensor) -> None:
        self._matrix, self._frames = weight.detach().T, list[Tensor]()
        self._inputs = given.new_empty(*given.shape[:2], weight.shape[1])
        self.given = _WeightGradient.apply(given, weight, self._inputs)

    def add(self, total: Tensor, x: Tensor) -> Tensor:
        self._frames.append(x.detach())
        if len(self._frames) == self._inputs.shape[1]:
            # Through `data`, since autograd has saved this tensor while it was still empty.
            self._inputs.data.copy_(torch.stack(self._frames, dim=1))
        return torch.addmm(total, x, self._matrix)


class _WeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: Tensor, weight: Tensor, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(inputs)
        return given.view_as(given)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (inputs,) = ctx.saved_tensors
        return grad, grad.flatten(0, 1).T @ inputs.flatten(0, 1), None
