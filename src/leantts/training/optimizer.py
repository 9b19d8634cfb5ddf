"""AdamW over named groups of parameters."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# AdamW's state by parameter, which can outlive one optimiser.
Moments = defaultdict[Tensor, Any]


@dataclass(frozen=True)
class Group:
    """`module` is the name under which its updates are counted."""

    module: str
    parameters: Sequence[nn.Parameter]
    rate: float
    betas: tuple[float, float] = (0.85, 0.99)
    weight_decay: float = 0.0


class Optimizer:
    def __init__(self, groups: Sequence[Group], moments: Moments | None = None) -> None:
        self.groups = groups
        self._traced = groups[0].parameters[0].is_meta
        settings = [
            {"params": g.parameters, "lr": g.rate, "betas": g.betas, "weight_decay": g.weight_decay}
            for g in groups
        ]
        self._adam = torch.optim.AdamW(settings, eps=1e-9, fused=not self._traced)
        if moments is not None:
            self._adam.state = moments

    def scale_rates(self, factor: float) -> None:
        for group, settings in zip(self.groups, self._adam.param_groups, strict=True):
            settings["lr"] = group.rate * factor

    def step(self) -> list[str]:
        """Apply the gradients unless one is not finite, clear them, and name what was updated."""
        gradients = [p.grad for g in self.groups for p in g.parameters if p.grad is not None]
        updated = []
        if gradients and (self._traced or nn.utils.get_total_norm(gradients).isfinite()):
            self._adam.step()
            used = (g.module for g in self.groups if any(p.grad is not None for p in g.parameters))
            updated = list(dict.fromkeys(used))
        self._adam.zero_grad()
        return updated
