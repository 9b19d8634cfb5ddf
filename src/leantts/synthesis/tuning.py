"""A copy of a network that speaks faster. It cannot be trained, saved or moved."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.layers.conv import NormedConv1d, NormedUpsample
from leantts.models.styletts2.blocks import WaveBlock
from leantts.models.styletts2.model import StyleTTS2
from leantts.synthesis.fused import FusedWaveBlock, Scratch, worth_fusing


class _FoldedConv(nn.Module):
    def __init__(self, conv: NormedConv1d) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.stride, self.padding, self.dilation = conv.stride, conv.padding, conv.dilation

    def forward(self, x: Tensor) -> Tensor:
        return F.conv1d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class _FoldedUpsample(nn.Module):
    def __init__(self, conv: NormedUpsample) -> None:
        super().__init__()
        self.weight, self.bias = conv.weight, conv.bias
        self.geometry = (conv.factor, conv.padding, conv.extra, conv.groups)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose1d(x, self.weight, self.bias, *self.geometry)


def _find_replacements(module: nn.Module, scratch: Scratch | None, found: dict[int, Any]) -> None:
    if isinstance(module, NormedConv1d):
        found[id(module)] = _FoldedConv(module)
    elif isinstance(module, NormedUpsample):
        found[id(module)] = _FoldedUpsample(module)
    elif scratch and isinstance(module, WaveBlock) and worth_fusing(module):
        found[id(module)] = FusedWaveBlock(module, scratch)
    else:
        for child in module.children():
            _find_replacements(child, scratch, found)


@torch.no_grad()
def tuned(network: StyleTTS2, device: torch.device) -> StyleTTS2:
    """`network` with its weight norms folded and, for a CPU, its widest blocks fused.

    `network` itself moves to `device`, since the copy shares all other weights with it.
    """
    network.to(device)
    # deepcopy takes whatever is in its memo as copied already.
    memo: dict[int, Any] = {id(weight): weight for weight in network.parameters()}
    _find_replacements(network, Scratch() if device.type == "cpu" else None, memo)
    return deepcopy(network, memo).eval()
