"""The decoder's vocoders: iSTFTNet (Kaneko et al., 2022) and HiFi-GAN (Kong et al., 2020)."""

import math
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.layers.conv import NormedConv1d, NormedUpsample
from leantts.layers.inverse_stft import inverse_stft
from leantts.layers.snake import snake
from leantts.models.styletts2.blocks import SnakeResBlock
from leantts.models.styletts2.sizes import DecoderSizes


class Stage(nn.Module):
    """One upsampling stage of a vocoder: it halves the channels and adds the excitation."""

    def __init__(
        self, sizes: DecoderSizes, index: int, source_channels: int, style_size: int
    ) -> None:
        super().__init__()
        inputs, channels = sizes.channels >> index, sizes.channels >> (index + 1)
        last = index == len(sizes.upsample_factors) - 1
        stride = math.prod(sizes.upsample_factors[index + 1 :])
        # A centred STFT has one frame more than its signal has hops.
        self.extra_step = last and sizes.kind == "istftnet"
        self.upsample = NormedUpsample(
            inputs, channels, sizes.upsample_kernels[index], sizes.upsample_factors[index]
        )
        kernel, padding = (1, 0) if last else (2 * stride, (stride + 1) // 2)
        self.source_conv = nn.Conv1d(source_channels, channels, kernel, stride, padding)
        self.source_block = SnakeResBlock(channels, 11 if last else 7, (1, 3, 5), style_size)
        self.blocks = nn.ModuleList(
            SnakeResBlock(channels, width, sizes.dilations, style_size) for width in sizes.kernels
        )

    def forward(self, x: Tensor, source: Tensor, style: Tensor) -> Tensor:
        x = self.upsample(x)
        if self.extra_step:
            x = F.pad(x, (1, 0), mode="reflect")
        x = self.source_block(self.source_conv(source), style) + x
        return reduce(torch.add, (block(x, style) for block in self.blocks)) / len(self.blocks)


def _stages(sizes: DecoderSizes, source_channels: int, style_size: int) -> nn.ModuleList:
    count = len(sizes.upsample_factors)
    return nn.ModuleList(Stage(sizes, index, source_channels, style_size) for index in range(count))


class HiFiGAN(nn.Module):
    """A vocoder that upsamples features from the mel frame rate all the way to a waveform."""

    def __init__(self, sizes: DecoderSizes, style_size: int) -> None:
        super().__init__()
        self.stages = _stages(sizes, 1, style_size)
        widths = [sizes.channels >> index for index in range(len(self.stages) + 1)]
        self.alphas = nn.ParameterList(torch.ones(1, width, 1) for width in widths)
        self.output = NormedConv1d(widths[-1], 1, 7)

    def analyse(self, excitation: Tensor) -> Tensor:
        """The excitation, (batch, samples), as the `source` of `forward`: (batch, 1, samples)."""
        return excitation[:, None]

    def forward(self, x: Tensor, source: Tensor, style: Tensor) -> Tensor:
        for stage, alpha in zip(self.stages, self.alphas, strict=False):
            x = stage(snake(x, alpha), source, style)
        return torch.tanh(self.output(snake(x, self.alphas[-1]))).squeeze(1)


class ISTFTNet(nn.Module):
    """A vocoder that upsamples features to a short-time spectrum, and inverts that."""

    def __init__(self, sizes: DecoderSizes, style_size: int) -> None:
        super().__init__()
        self.fft_size, self.hop = sizes.fft_size, sizes.fft_hop
        self.stages = _stages(sizes, self.fft_size + 2, style_size)
        self.output = NormedConv1d(sizes.channels >> len(self.stages), self.fft_size + 2, 7)

    def spectrum(self, excitation: Tensor) -> Tensor:
        """The complex STFT of the excitation, shape (batch, bins, steps)."""
        window = torch.hann_window(self.fft_size, device=excitation.device)
        return torch.stft(excitation, self.fft_size, self.hop, window=window, return_complex=True)

    def analyse(self, excitation: Tensor) -> Tensor:
        """The excitation as the `source` of `forward`: its STFT magnitudes, then its phases.

        It is detached, because the angle has no usable gradient.
        """
        spectrum = self.spectrum(excitation.detach())
        return torch.cat([spectrum.abs(), spectrum.angle()], dim=1)

    def forward(self, x: Tensor, source: Tensor, style: Tensor) -> Tensor:
        for stage in self.stages:
            x = stage(F.leaky_relu(x, 0.1), source, style)
        log_magnitude, phase = self.output(F.leaky_relu(x, 0.01)).float().chunk(2, dim=1)
        # Published weights learnt the sine of the output as their angle.
        spectrum = torch.polar(log_magnitude.exp(), phase.sin())
        return inverse_stft(spectrum, self.fft_size, self.hop)
