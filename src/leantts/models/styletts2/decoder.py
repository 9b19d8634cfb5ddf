"""The decoder: a waveform from aligned text features, pitch, energy and an acoustic style."""

import torch
from torch import Tensor, nn

from leantts.audio.mel import HOP
from leantts.layers.conv import NormedConv1d
from leantts.models.styletts2.architecture import Architecture
from leantts.models.styletts2.blocks import FrameBlock
from leantts.models.styletts2.source import HARMONICS, HarmonicSource
from leantts.models.styletts2.vocoders import HiFiGAN, ISTFTNet
from leantts.runtime.draws import Draws

_TRUNK_BLOCKS = 4


class Trunk(nn.Module):
    """The part that works at frame rate. It has most of the weights and little of the work."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width, skip = sizes.decoder.trunk, sizes.decoder.text_skip
        self.pitch_conv = NormedConv1d(1, 1, 3, stride=2)
        self.energy_conv = NormedConv1d(1, 1, 3, stride=2)
        self.text_skip = NormedConv1d(sizes.hidden, skip, 1)
        self.entry = FrameBlock(sizes.hidden + 2, width, sizes.style)
        inputs = width + skip + 2
        self.blocks = nn.ModuleList(
            [
                *(FrameBlock(inputs, width, sizes.style) for _ in range(_TRUNK_BLOCKS - 1)),
                FrameBlock(inputs, sizes.decoder.channels, sizes.style, double=True),
            ]
        )

    def forward(self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor) -> Tensor:
        """Features of shape (batch, channels, 2 * frames)."""
        curves = [self.pitch_conv(pitch[:, None]), self.energy_conv(energy[:, None])]
        x = self.entry(torch.cat([text, *curves], dim=1), style)
        reminder = torch.cat([self.text_skip(text), *curves], dim=1)
        for block in self.blocks:
            x = block(torch.cat([x, reminder], dim=1), style)
        return x


class Decoder(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.trunk = Trunk(sizes)
        self.source = HarmonicSource()
        vocoder = ISTFTNet if sizes.decoder.kind == "istftnet" else HiFiGAN
        self.vocoder = vocoder(sizes.decoder, sizes.style)

    def forward(
        self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, draws: Draws | None = None
    ) -> Tensor:
        """A waveform of shape (batch, 600 * frames).

        `text` is (batch, hidden, frames); `pitch`, in Hz, and `energy` are (batch, 2 * frames).
        Without `draws` the excitation has no noise.
        """
        shape = (pitch.shape[-1] * HOP, HARMONICS)
        noise = None if draws is None else draws.at("source").normal(shape, pitch.device)
        source = self.vocoder.analyse(self.source(pitch, noise))
        return self.vocoder(self.trunk(text, pitch, energy, style), source, style)
