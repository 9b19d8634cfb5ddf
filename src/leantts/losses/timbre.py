"""A loss for fitting a decoder to a speaker without discriminators. One value per item.

No decoder can tell where each harmonic and each burst of a recording will fall. A loss that
asks for them frame by frame is least for a blur, and a blur is what it teaches. So only the
coarse envelope is compared frame by frame. The detail is compared as a distribution: how often
each band is how loud, and how steeply it differs from its neighbours in frequency and in time.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.audio.cepstra import cosine_basis
from leantts.audio.mel import SAMPLE_RATE, USABLE_BANDWIDTH, bands_within, log_mel

_TOP_HZ = SAMPLE_RATE / 2
_FFT, _HOP, _WINDOW = 1024, 240, 960
_ENVELOPE_BANDS = 40
_DETAIL_BANDS = 80
_CEPSTRA = 40
# In speech, the cepstrum of order k has a deviation of about 5 * (k + 2) ** -0.85.
_DEVIATION, _ROLL_OFF = 5, 0.85
# In the SLM's frames of 20 ms. Durations are only roughly right, so a frame is compared with the
# best match this near.
_MOST_SHIFT = 2
_FRAME_WEIGHT, _DISTRIBUTION_WEIGHT = 0.5, 1.5
# As a share of the mean deviation, added to that of each of the SLM's channels.
_DEVIATION_FLOOR = 0.1
# A crop below this level is silence, and does not count.
_LEAST_RMS = 1e-3


def _mels(generated: Tensor, real: Tensor, bands: int) -> tuple[Tensor, ...]:
    return tuple(log_mel(wave, _FFT, _HOP, _WINDOW, bands, _TOP_HZ) for wave in (generated, real))


def _distance(generated: Tensor, real: Tensor, band_mask: Tensor) -> Tensor:
    return ((generated - real).abs().mean(-1) * band_mask).sum(-1) / band_mask.sum(-1)


def _distribution_distance(generated: Tensor, real: Tensor, band_mask: Tensor) -> Tensor:
    """The earth mover's distance between each band's values over time."""
    return _distance(generated.sort().values, real.sort().values, band_mask)


def timbre_losses(generated: Tensor, real: Tensor, bandwidth: Tensor) -> dict[str, Tensor]:
    """The four named terms of the loss, each (batch,), between waveforms (batch, samples).

    Bands above a recording's `bandwidth`, in Hz, do not count: a voice learnt from 16 kHz audio
    keeps the base's treble in place of learning that there is none.
    """
    coarse = _mels(generated, real, _ENVELOPE_BANDS)
    generated_mel, real_mel = _mels(generated, real, _DETAIL_BANDS)
    band_mask = bands_within(_DETAIL_BANDS, _TOP_HZ, bandwidth)
    return {
        "envelope": _distance(
            coarse[0], coarse[1], bands_within(_ENVELOPE_BANDS, _TOP_HZ, bandwidth)
        ),
        "levels": _distribution_distance(generated_mel, real_mel, band_mask),
        "contrast": _distribution_distance(
            generated_mel.diff(dim=1), real_mel.diff(dim=1), band_mask[:, 1:]
        ),
        "onsets": _distribution_distance(
            generated_mel.diff(dim=2), real_mel.diff(dim=2), band_mask
        ),
    }


def slm_loss(
    slm: Callable[[Tensor], Sequence[Tensor]], generated: Tensor, real: Tensor, bandwidth: Tensor
) -> Tensor:
    """The distance between the `slm`'s states of two waveforms, summed over its layers.

    The other arguments are as for `timbre_losses`.
    """
    hz = torch.fft.rfftfreq(real.shape[1], 1 / SAMPLE_RATE, device=real.device)
    passed = hz <= USABLE_BANDWIDTH * bandwidth[:, None]
    level = real.std(1)
    gains = passed / level[:, None].clamp(min=_LEAST_RMS)
    generated, real = (
        torch.fft.irfft(torch.fft.rfft(wave.float()) * gains, real.shape[1])
        for wave in (generated, real)
    )
    with torch.no_grad():
        wanted = slm(real)
    distances = torch.stack(list(map(_state_distance, slm(generated), wanted)))
    return distances.sum(0) * (level > _LEAST_RMS)


def _state_distance(generated: Tensor, real: Tensor) -> Tensor:
    """Frame by frame and as distributions, between two states of shape (batch, frames, hidden)."""
    deviations = real.std(1, keepdim=True)
    deviations = deviations + _DEVIATION_FLOOR * deviations.mean(2, keepdim=True) + 1e-6
    ours, theirs = (generated / deviations).mT, (real / deviations).mT
    nearby = F.pad(theirs, (_MOST_SHIFT, _MOST_SHIFT), "replicate").unfold(2, ours.shape[2], 1)
    by_frame = (ours[:, :, None] - nearby).abs().mean(1).amin(1).mean(1)
    by_channel = (ours.sort().values - theirs.sort().values).abs().mean((1, 2))
    return _FRAME_WEIGHT * by_frame + _DISTRIBUTION_WEIGHT * by_channel


def cepstral_loss(generated: Tensor, real: Tensor, bandwidth: float) -> Tensor:
    """The distance of two waveforms' cepstra in units of their usual deviation, as a scalar.

    That weights the formants above the tilt. Quiet frames count less, and a steady difference not
    at all, since a post-filter removes it.
    """
    bands = int(bands_within(_DETAIL_BANDS, _TOP_HZ, torch.tensor([bandwidth])).sum())
    ours, theirs = (mel[:bands, :-1].T for mel in _mels(generated, real, _DETAIL_BANDS))
    basis = torch.from_numpy(cosine_basis(bands, range(min(bands, _CEPSTRA))))
    deviations = _DEVIATION * (torch.arange(basis.shape[1]) + 2) ** -_ROLL_OFF
    difference = (ours - theirs) @ (basis / basis.norm(dim=0) / deviations).to(ours)
    loudness = real.unfold(0, _HOP, _HOP).norm(dim=1) + 1e-6
    weights = (loudness / loudness.mean()).clamp(max=1).sqrt()
    weights = weights / weights.sum()
    return weights @ (difference - weights @ difference).abs().mean(1)
