"""The harmonic-plus-noise excitation of neural source-filter models (Wang et al., 2019)."""

import math

import torch
from torch import Tensor, nn

from leantts.audio.mel import HOP, SAMPLE_RATE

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
    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(HARMONICS, 1)

    def forward(self, pitch: Tensor, noise: Tensor | None = None) -> Tensor:
        """Hz, shape (batch, frames), to (batch, samples). No gradient reaches the pitch.

        `noise` is standard normal, shape (batch, samples, HARMONICS); None stands for zeros.
        """
        pitch = pitch.detach().float()
        voiced = (pitch > VOICED_ABOVE_HZ).repeat_interleave(HOP, dim=1)[..., None]
        waves = AMPLITUDE * torch.sin(2 * math.pi * _harmonic_cycles(pitch)) * voiced
        if noise is not None:
            waves = waves + noise * torch.where(voiced, VOICED_NOISE, AMPLITUDE / 3)
        return torch.tanh(self.mix(waves)).squeeze(-1)
