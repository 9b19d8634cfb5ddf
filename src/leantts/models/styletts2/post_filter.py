"""The post-filter: a time-varying filter that gives the vocoder's output a voice's own envelope.

A voice's post-filter is one matrix. It maps a frame's `filter_inputs` to a gain in each mel band,
as the logarithm of a power. So zeros change nothing, and a blend of voices is a weighted mean.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.audio.mel import HOP, SAMPLE_RATE, mel_filters
from leantts.layers.inverse_stft import inverse_stft
from leantts.models.styletts2.sizes import Architecture

BANDS = 80
_FFT = 1024
_FILTERS = mel_filters(_FFT // 2 + 1, BANDS, SAMPLE_RATE / 2)
# From bands to bins. The first bin and the last lie in no band, and follow their neighbours.
_SPREAD = np.pad(
    _FILTERS.T[1:-1] / _FILTERS.T[1:-1].sum(1, keepdims=True), [(1, 1), (0, 0)], "edge"
)
_FLOOR = 1e-5
# Between these levels in dBFS the filter fades in. It was not fitted to silence.
_SILENT_DB, _AUDIBLE_DB = -70, -55
# The sum over a frame's bins for a signal at 0 dBFS, under a Hann window.
_FULL_SCALE = 3 * _FFT**2 / 16
# 60 dB, which only inputs far from any that were fitted can reach.
_LARGEST_GAIN = 6 * math.log(10)


def filter_shape(architecture: Architecture) -> tuple[int, int]:
    """The shape of a post-filter's matrix."""
    return BANDS, architecture.decoder.channels + BANDS + 1


def band_leakage() -> Tensor:
    """What a gain in one band (a column) does to the level of each band, for a flat spectrum."""
    return torch.from_numpy(_FILTERS / _FILTERS.sum(1, keepdims=True) @ _SPREAD)


def band_levels(wave: Tensor) -> Tensor:
    """The logarithm of the power in each band: (batch, samples) to (batch, BANDS, frames + 1)."""
    return _levels(_spectrum(wave))


def filter_inputs(features: Tensor, levels: Tensor) -> Tensor:
    """The trunk's `features`, the vocoder's `band_levels` and a constant, joined as channels."""
    features = F.pad(features, (0, 1), mode="replicate")
    return torch.cat([features, levels, torch.ones_like(levels[:, :1])], dim=1)


def apply_post_filter(wave: Tensor, features: Tensor, matrix: Tensor | None) -> Tensor:
    """Filter `wave`, (batch, samples), which the vocoder made from the trunk's `features`."""
    if matrix is None:
        return wave
    spectrum = _spectrum(wave)
    levels = _levels(spectrum)
    decibels = 10 / math.log(10) * (levels.exp().sum(1, keepdim=True) / _FULL_SCALE).log()
    fade = ((decibels - _SILENT_DB) / (_AUDIBLE_DB - _SILENT_DB)).clamp(0, 1)
    gains = fade * (matrix.to(wave) @ filter_inputs(features, levels))
    spread = torch.from_numpy(_SPREAD).to(wave)
    amplitudes = (spread @ gains.clamp(max=_LARGEST_GAIN) / 2).exp()
    return inverse_stft(torch.polar(spectrum.abs() * amplitudes, spectrum.angle()), _FFT, HOP)


def _spectrum(wave: Tensor) -> Tensor:
    window = torch.hann_window(_FFT, device=wave.device)
    return torch.stft(wave, _FFT, HOP, window=window, return_complex=True)


def _levels(spectrum: Tensor) -> Tensor:
    power = spectrum.abs().square()
    return (torch.from_numpy(_FILTERS).to(power) @ power + _FLOOR).log()
