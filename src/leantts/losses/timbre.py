"""A loss for fitting a decoder to a speaker without critics. One value for each item.

No decoder can tell where each harmonic and each burst of a recording will fall. A loss that
asks for them frame by frame is least for a blur, and a blur is what it teaches. So only the
coarse envelope is compared frame by frame. The detail is compared as a distribution: how often
each band is how loud, and how steeply it differs from its neighbours in frequency and in time.
"""

import torch
from torch import Tensor

from leantts.audio.mel import SAMPLE_RATE, band_corners, log_mel

_TOP_HZ = SAMPLE_RATE / 2
_FFT, _HOP, _WINDOW = 1024, 240, 960
_ENVELOPE_BANDS = 40
_DETAIL_BANDS = 80
# Resampling filters start to cut a little below half the rate.
_USABLE_BANDWIDTH = 0.95


def _mels(generated: Tensor, real: Tensor, bands: int) -> tuple[Tensor, ...]:
    return tuple(log_mel(wave, _FFT, _HOP, _WINDOW, bands, _TOP_HZ) for wave in (generated, real))


def _recorded(bands: int, bandwidth: Tensor) -> Tensor:
    """Which bands each recording holds, shape (batch, bands)."""
    tops = torch.from_numpy(band_corners(bands, _TOP_HZ)[2:]).to(bandwidth)
    return (tops <= _USABLE_BANDWIDTH * bandwidth[:, None]) | (bandwidth[:, None] >= _TOP_HZ)


def _distance(generated: Tensor, real: Tensor, counted: Tensor) -> Tensor:
    return ((generated - real).abs().mean(-1) * counted).sum(-1) / counted.sum(-1)


def _distribution_distance(generated: Tensor, real: Tensor, counted: Tensor) -> Tensor:
    """The earth mover's distance between each band's values over time."""
    return _distance(generated.sort().values, real.sort().values, counted)


def timbre_losses(generated: Tensor, real: Tensor, bandwidth: Tensor) -> dict[str, Tensor]:
    """Terms of shape (batch,) for waveforms of shape (batch, samples).

    Bands above a recording's `bandwidth`, in Hz, do not count: a voice learnt from 16 kHz audio
    keeps the base's treble in place of learning that there is none.
    """
    coarse = _mels(generated, real, _ENVELOPE_BANDS)
    ours, theirs = _mels(generated, real, _DETAIL_BANDS)
    counted = _recorded(_DETAIL_BANDS, bandwidth)
    return {
        "envelope": _distance(coarse[0], coarse[1], _recorded(_ENVELOPE_BANDS, bandwidth)),
        "levels": _distribution_distance(ours, theirs, counted),
        "contrast": _distribution_distance(ours.diff(dim=1), theirs.diff(dim=1), counted[:, 1:]),
        "onsets": _distribution_distance(ours.diff(dim=2), theirs.diff(dim=2), counted),
    }
