"""Dropout whose masks come from `Draws`."""

from collections.abc import Sequence

from torch import Tensor, nn

from leantts.runtime.draws import Draws


class KeyedDropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(
        self, x: Tensor, draws: Draws | None, lengths: Sequence[int] | None = None
    ) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if draws is None:
            raise ValueError("dropout in train mode needs draws")
        return draws.dropout(x, self.rate, lengths)
