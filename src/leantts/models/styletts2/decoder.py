"""The decoder: a waveform from aligned text features, pitch, energy and an acoustic style."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.audio.mel import HOP, SAMPLE_RATE
from leantts.layers.conv import NormedConv1d
from leantts.models.styletts2.blocks import AdaINResBlock
from leantts.models.styletts2.sizes import Architecture
from leantts.models.styletts2.vocoders import HiFiGAN, ISTFTNet
from leantts.runtime.rng import KeyedRNG

HARMONICS = 9
VOICED_ABOVE_HZ = 10.0
AMPLITUDE = 0.1
VOICED_NOISE = 0.003


def _harmonic_cycles(pitch: Tensor) -> Tensor:
    """Each harmonic's phase in cycles, shape (batch, samples, harmonics).

    The phase is summed by frame and interpolated between frame centres. Whole cycles are
    dropped first: they reach 1e4 in a few seconds, where float32 no longer resolves a sample.
    """
    frames, device = pitch.shape[-1], pitch.device
    multiples = torch.arange(1, HARMONICS + 1, device=device)
    per_frame = HOP * (pitch[..., None] * multiples / SAMPLE_RATE % 1)
    at_centres = (per_frame % 1).cumsum(1) % 1
    # Counted in half samples from the first centre, so that the position is exact.
    position = (2 * torch.arange(frames * HOP, device=device) + 1 - HOP).clamp(
        0, 2 * HOP * (frames - 1)
    )
    before = position // (2 * HOP)
    after = (before + 1).clamp(max=frames - 1)
    between = (position % (2 * HOP) / (2 * HOP))[:, None]
    return at_centres[:, before] + between * per_frame[:, after]


class HarmonicSource(nn.Module):
    """The vocoder's excitation: a learnt mix of sines at multiples of the pitch, plus noise."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(HARMONICS, 1)

    def forward(self, pitch: Tensor, noise: Tensor | None = None) -> Tensor:
        """Pitch in Hz, (batch, mel frames), to (batch, samples). No gradient reaches the pitch.

        `noise` is standard normal, shape (batch, samples, HARMONICS); None stands for zeros.
        """
        pitch = pitch.detach().float()
        voiced = (pitch > VOICED_ABOVE_HZ).repeat_interleave(HOP, dim=1)[..., None]
        waves = AMPLITUDE * torch.sin(2 * math.pi * _harmonic_cycles(pitch)) * voiced
        if noise is not None:
            waves = waves + noise * torch.where(voiced, VOICED_NOISE, AMPLITUDE / 3)
        return torch.tanh(self.mix(waves)).squeeze(-1)


_TRUNK_BLOCKS = 4


class Trunk(nn.Module):
    """The decoder's frame-rate half: AdaIN residual blocks over text, pitch and energy.

    It has most of the decoder's weights and little of its work.
    """

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width, skip = sizes.decoder.trunk, sizes.decoder.text_skip
        self.pitch_conv = NormedConv1d(1, 1, 3, stride=2)
        self.energy_conv = NormedConv1d(1, 1, 3, stride=2)
        self.text_skip = NormedConv1d(sizes.hidden, skip, 1)
        self.entry = AdaINResBlock(sizes.hidden + 2, width, sizes.style)
        inputs = width + skip + 2
        self.blocks = nn.ModuleList(
            [
                *(AdaINResBlock(inputs, width, sizes.style) for _ in range(_TRUNK_BLOCKS - 1)),
                AdaINResBlock(inputs, sizes.decoder.channels, sizes.style, double=True),
            ]
        )

    def forward(self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor) -> Tensor:
        """The vocoder's input, (batch, channels, mel frames). Arguments are as for `Decoder`."""
        curves = [self.pitch_conv(pitch[:, None]), self.energy_conv(energy[:, None])]
        x = self.entry(torch.cat([text, *curves], dim=1), style)
        skip = torch.cat([self.text_skip(text), *curves], dim=1)
        for block in self.blocks:
            x = block(torch.cat([x, skip], dim=1), style)
        return x


class Decoder(nn.Module):
    """The waveform generator: a `Trunk`, a `HarmonicSource`, and iSTFTNet or HiFi-GAN."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        self.trunk = Trunk(sizes)
        self.source = HarmonicSource()
        vocoder = ISTFTNet if sizes.decoder.kind == "istftnet" else HiFiGAN
        self.vocoder = vocoder(sizes.decoder, sizes.style)

    def forward(
        self,
        text: Tensor,
        pitch: Tensor,
        energy: Tensor,
        style: Tensor,
        rng: KeyedRNG | None = None,
    ) -> Tensor:
        """A waveform of shape (batch, 300 * mel frames).

        `text` is (batch, hidden, aligner frames); `pitch`, in Hz, and `energy` are (batch, mel
        frames), twice as many. Without `rng` the excitation has no noise.
        """
        return self.render(text, pitch, energy, style, rng)[0]

    def render(
        self, text: Tensor, pitch: Tensor, energy: Tensor, style: Tensor, rng: KeyedRNG | None
    ) -> tuple[Tensor, Tensor]:
        """The waveform, and the trunk's features that the vocoder made it from."""
        source = self.vocoder.analyse(self.excitation(pitch, rng))
        features = self.trunk(text, pitch, energy, style)
        return self.vocoder(features, source, style), features

    def excitation(self, pitch: Tensor, rng: KeyedRNG | None) -> Tensor:
        """The vocoder's source for `pitch`, shape (batch, 300 * mel frames)."""
        shape = (pitch.shape[-1] * HOP, HARMONICS)
        noise = None if rng is None else rng.fold_in("source").normal(shape, pitch.device)
        return self.source(pitch, noise)


# In mel frames. The recipe draws one of each for a whole batch, with equal odds.
PITCH_WIDTHS = (1, 3, 7)
ENERGY_WIDTHS = (1, 3, 7, 15)


def _moving_average(curve: Tensor, width: int) -> Tensor:
    if width % 2 == 0:
        raise ValueError(f"a centred average needs an odd width, not {width}")
    return F.avg_pool1d(F.pad(curve[:, None], (width // 2, width // 2)), width, stride=1)[:, 0]


def smooth_curves(
    pitch: Tensor, energy: Tensor, pitch_width: int, energy_width: int
) -> tuple[Tensor, Tensor]:
    """Centred moving averages of two (batch, frames) curves, with zeros beyond their ends."""
    return _moving_average(pitch, pitch_width), _moving_average(energy, energy_width)
