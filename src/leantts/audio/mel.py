"""Mel spectrograms as StyleTTS 2 defines them."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

SAMPLE_RATE = 24000
HOP = 300
# Durations, alignments and the decoder's text features run at half the mel rate.
FRAME = 2 * HOP
# How far a pause's `frame_energy`, the logarithm of a power, lies below the loudest: 35 dB.
PAUSE_DEPTH = 8.0
# Resampling filters start to cut a little below half the rate.
USABLE_BANDWIDTH = 0.95

_FLOOR = 1e-5


@cache
def _constants(
    fft: int, window: int, bands: int, top_hz: float, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """A mel spectrogram's window and filters, uploaded to each device once."""
    filters = torch.from_numpy(mel_filters(fft // 2 + 1, bands, top_hz))
    taper = torch.hann_window(window, device=device, dtype=dtype)
    return taper, filters.to(device, dtype, non_blocking=device.type == "cuda")


def mel_filters(bins: int, bands: int, top_hz: float) -> np.ndarray:
    """Unnormalised HTK filters over `bins` that span 0 to `top_hz`, shape (bands, bins)."""
    corners = band_corners(bands, top_hz)[:, None]
    hz = np.linspace(0, top_hz, bins)
    rising = (hz - corners[:-2]) / (corners[1:-1] - corners[:-2])
    falling = (corners[2:] - hz) / (corners[2:] - corners[1:-1])
    return np.minimum(rising, falling).clip(min=0).astype(np.float32)


def band_corners(bands: int, top_hz: float) -> np.ndarray:
    """The edges of HTK mel bands in Hz. Band b rises from edge b, peaks at b + 1, ends at b + 2."""
    return 700 * np.expm1(np.linspace(0, np.log1p(top_hz / 700), bands + 2))


def bands_within(bands: int, top_hz: float, bandwidth: Tensor) -> Tensor:
    """Which mel bands a recording of each `bandwidth` in Hz holds, shape (batch, bands)."""
    tops = torch.from_numpy(band_corners(bands, top_hz)[2:])
    tops = tops.to(bandwidth.device, bandwidth.dtype, non_blocking=bandwidth.is_cuda)
    return (tops <= USABLE_BANDWIDTH * bandwidth[:, None]) | (bandwidth[:, None] >= top_hz)


def log_mel(wave: Tensor, fft: int, hop: int, window: int, bands: int, top_hz: float) -> Tensor:
    """Normalised log-mel spectrogram: (..., samples) to (..., bands, samples // hop + 1)."""
    wave = wave.float()
    taper, filters = _constants(fft, window, bands, top_hz, wave.device, wave.dtype)
    spectrum = torch.stft(wave, fft, hop, window, taper, return_complex=True)
    power = spectrum.real.square() + spectrum.imag.square()
    return (torch.log(filters @ power + _FLOOR) + 4) / 4


def model_mel(wave: Tensor) -> Tensor:
    """The 80-band mel that the networks read."""
    # The filters are laid out for 16 kHz audio although this is 24 kHz. Published weights
    # depend on that.
    return log_mel(wave, 2048, HOP, 1200, 80, top_hz=8000)


def frame_energy(mel: Tensor) -> Tensor:
    """The energy curve of a `model_mel`: (..., bands, frames) to (..., frames)."""
    return torch.linalg.vector_norm(torch.exp(4 * mel - 4), dim=-2).log()
