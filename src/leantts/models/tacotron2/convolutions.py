"""The stacks of convolutions in the encoder and after the decoder."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from leantts.layers.dropout import KeyedDropout
from leantts.runtime.draws import Draws

_ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh, "linear": lambda x: x}


class ConvStack(nn.Module):
    """Padding is not masked: it enters the convolutions and the statistics, as published."""

    def __init__(
        self, widths: Sequence[int], kernel: int, activations: Sequence[str], dropout: float
    ) -> None:
        super().__init__()
        self.activations = activations
        self.convs = nn.ModuleList(
            nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2)
            for inputs, outputs in pairwise(widths)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in widths[1:])
        self.dropout = KeyedDropout(dropout)

    def forward(self, x: Tensor, draws: Draws) -> Tensor:
        """(batch, widths[0], steps) to (batch, widths[-1], steps)."""
        for index, name in enumerate(self.activations):
            x = _ACTIVATIONS[name](self.norms[index](self.convs[index](x)))
            x = self.dropout(x, draws.at(index))
        return x
