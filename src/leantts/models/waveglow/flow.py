"""One step of the flow: a mix of the channels, then an affine coupling."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.layers.conv import NormedConv1d
from leantts.models.waveglow.sizes import WaveGlowSizes
from leantts.runtime.precision import in_float32, working_dtype


class GatedLayer(nn.Module):
    def __init__(self, sizes: WaveGlowSizes, conditions: int, index: int) -> None:
        super().__init__()
        width = sizes.channels
        self.dilated = NormedConv1d(width, 2 * width, sizes.kernel, dilation=2**index)
        self.conditioning = NormedConv1d(conditions, 2 * width, 1)
        self.skip = NormedConv1d(width, width, 1)
        self.residual = NormedConv1d(width, width, 1) if index < sizes.layers - 1 else None

    def forward(self, x: Tensor, condition: Tensor, head: Tensor) -> tuple[Tensor, Tensor]:
        """The next layer's input, and this layer's skip output as the matrix `head` maps it."""
        signal, gate = (self.dilated(x) + self.conditioning(condition)).chunk(2, dim=1)
        gated = signal.tanh() * gate.sigmoid()
        share = self._skipped(gated, head)
        return x if self.residual is None else x + self.residual(gated), share

    @in_float32
    def _skipped(self, gated: Tensor, head: Tensor) -> Tensor:
        # The head is linear and narrow, so multiplying the two matrices first saves the wide
        # skip convolution.
        assert self.skip.bias is not None
        return F.conv1d(gated, (head @ self.skip.weight[..., 0])[..., None], head @ self.skip.bias)


class Coupler(nn.Module):
    """Works out from half of the channels how to shift and scale the other half."""

    def __init__(self, sizes: WaveGlowSizes, half: int, conditions: int) -> None:
        super().__init__()
        self.entry = NormedConv1d(half, sizes.channels, 1)
        self.layers = nn.ModuleList(GatedLayer(sizes, conditions, i) for i in range(sizes.layers))
        self.head = nn.Parameter(torch.zeros(2 * half, sizes.channels, 1))
        self.head_bias = nn.Parameter(torch.zeros(2 * half))

    def forward(self, kept: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and the logarithm of the scale, each shaped like `kept`."""
        # Samples go in and come out in fp32, since bf16 would leave them eight bits.
        x, total = in_float32(self.entry)(kept), self.head_bias[:, None]
        condition = condition.to(working_dtype(condition.dtype))
        for layer in self.layers:
            x, share = layer(x, condition, self.head[..., 0])
            total = total + share
        shift, log_scale = total.chunk(2, dim=1)
        return shift, log_scale


class Flow(nn.Module):
    """Tensors are (batch, channels, steps)."""

    def __init__(self, sizes: WaveGlowSizes, index: int, conditions: int) -> None:
        super().__init__()
        self.width = sizes.widths()[index]
        self._swapped = sizes.alternating and index % 2 == 1
        self.mixer = nn.Parameter(torch.empty(self.width, self.width, 1))
        self.coupler = Coupler(sizes, self.width // 2, conditions)

    def mix(self, x: Tensor) -> Tensor:
        return self.mixer[..., 0] @ x

    def unmix(self, mixed: Tensor) -> Tensor:
        return torch.linalg.inv_ex(self.mixer[..., 0]).inverse @ mixed

    def log_determinant(self) -> Tensor:
        """Of the mix, for one step."""
        return torch.linalg.slogdet(self.mixer[..., 0]).logabsdet

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The half that the coupling keeps, and the half that it changes."""
        first, second = x.chunk(2, dim=1)
        return (second, first) if self._swapped else (first, second)

    def join(self, kept: Tensor, changed: Tensor) -> Tensor:
        return torch.cat([changed, kept] if self._swapped else [kept, changed], dim=1)

    def forward(self, x: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Towards the noise. Also gives each item's sum of log scales."""
        kept, changed = self.split(self.mix(x))
        shift, log_scale = self.coupler(kept, condition)
        return self.join(kept, log_scale.exp() * changed + shift), log_scale.sum((1, 2))

    def undo(self, y: Tensor, condition: Tensor) -> Tensor:
        """Towards the audio."""
        kept, changed = self.split(y)
        shift, log_scale = self.coupler(kept, condition)
        return self.unmix(self.join(kept, (changed - shift) / log_scale.exp()))
