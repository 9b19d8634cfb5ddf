"""Taking out the steady hum that a WaveGlow adds to everything."""

import torch
from torch import Tensor

from leantts.audio.slaney import MelSettings, spectrum_of, wave_of
from leantts.models.waveglow.model import WaveGlow

_BLANK_FRAMES = 88


@torch.no_grad()
def hum_of(network: WaveGlow) -> Tensor:
    """The magnitudes of what it makes from no mel and no noise, shape (1, bins, 1)."""
    mel, group = network.mel, network.sizes.group
    blank = network.upsampler.weight.new_zeros(1, mel.bands, _BLANK_FRAMES)
    noise = blank.new_zeros(1, group, _BLANK_FRAMES * mel.hop // group)
    return spectrum_of(network.synthesize(blank, noise), mel)[..., :1].abs()


def subtract_hum(wave: Tensor, hum: Tensor, mel: MelSettings) -> Tensor:
    """(batch, samples) to (batch, samples // hop * hop). The phases stay as they are."""
    spectrum = spectrum_of(wave, mel)
    return wave_of(torch.polar((spectrum.abs() - hum).clamp(min=0), spectrum.angle()), mel)
