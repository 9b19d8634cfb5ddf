"""Weight-normalised convolutions (Salimans and Kingma, 2016)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class WeightNormed(nn.Module):
    """A weight stored as a direction and, for each slice of its first axis, a length."""

    def __init__(self, shape: tuple[int, ...], bias_size: int | None) -> None:
        super().__init__()
        bound = 1 / math.sqrt(math.prod(shape[1:]))
        self.direction = nn.Parameter(nn.init.uniform_(torch.empty(shape), -bound, bound))
        # The length that a slice of such uniform values has on average.
        self.gain = nn.Parameter(torch.full((shape[0],) + (1,) * (len(shape) - 1), 3**-0.5))
        self.bias = None
        if bias_size is not None:
            self.bias = nn.Parameter(nn.init.uniform_(torch.empty(bias_size), -bound, bound))

    @property
    def weight(self) -> Tensor:
        # What torch's own weight_norm calls: one pass each way, where plain operations take ten.
        return torch._weight_norm(self.direction, self.gain, 0)


def slice_norms(weight: Tensor) -> Tensor:
    return torch.linalg.vector_norm(weight, dim=tuple(range(1, weight.ndim)), keepdim=True)


class NormedConv1d(WeightNormed):
    """Padded so that stride 1 keeps the length."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__((outputs, inputs, kernel), outputs if bias else None)
        self.stride = stride
        self.dilation = dilation
        self.padding = dilation * (kernel - 1) // 2

    def forward(self, x: Tensor) -> Tensor:
        return F.conv1d(x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class NormedUpsample(WeightNormed):
    """A transposed convolution whose output is exactly `factor` times as long as its input."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, factor: int, groups: int = 1
    ) -> None:
        super().__init__((inputs, outputs // groups, kernel), outputs)
        self.factor = factor
        self.groups = groups
        self.padding = (kernel - factor + 1) // 2
        self.extra = (kernel - factor) % 2

    def forward(self, x: Tensor) -> Tensor:
        return F.conv_transpose1d(
            x, self.weight, self.bias, self.factor, self.padding, self.extra, self.groups
        )
