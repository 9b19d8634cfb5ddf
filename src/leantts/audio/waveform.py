"""Waveform processing: fades, loudness normalisation, trimming, and differentiable resampling."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_FADE_SECONDS = 0.005
_WINDOW_SECONDS = 0.02
# Windows this far below the loud ones are not speech.
_SPEECH_RANGE_DB = 35
# Weak consonants at the edges of a clip lie below that threshold.
_KEPT_SECONDS = 0.08
# About what Kokoro's own speech has.
_MARGIN_SECONDS = 0.2


def fade_ends(samples: np.ndarray, rate: int) -> np.ndarray:
    """A copy that starts and ends at zero, so that joining it to another makes no click."""
    steps = np.arange(len(samples), dtype=np.float32)
    return samples * (np.minimum(steps, steps[::-1]) / (_FADE_SECONDS * rate)).clip(max=1)


def _speech_windows(samples: np.ndarray, window: int) -> tuple[np.ndarray, float]:
    """The indices of the windows that hold speech, and their RMS."""
    power = np.square(np.pad(samples, (0, -len(samples) % window))).reshape(-1, window).mean(axis=1)
    speech = np.flatnonzero(power >= np.quantile(power, 0.95) * 10 ** (-_SPEECH_RANGE_DB / 10))
    return speech, max(float(np.sqrt(power[speech].mean())), 1e-6)


def speech_level(samples: np.ndarray, rate: int) -> float:
    """The RMS level of a recording's speech in dBFS, with pauses left out."""
    _, rms = _speech_windows(samples - samples.mean(), round(_WINDOW_SECONDS * rate))
    return 20 * float(np.log10(rms))


def standardize(
    samples: np.ndarray, rate: int, level: float, like: np.ndarray | None = None
) -> np.ndarray:
    """Trim a recording's silence, scale its speech to `level` dBFS, and pad both ends equally.

    With `like`, another version of the recording, it is cut and scaled as that would be.
    """
    window, kept = round(_WINDOW_SECONDS * rate), round(_KEPT_SECONDS * rate)
    centred = samples - samples.mean()
    speech, rms = _speech_windows(centred if like is None else like - like.mean(), window)
    trimmed = centred[max(0, speech[0] * window - kept) : (speech[-1] + 1) * window + kept]
    levelled = fade_ends(trimmed * (10 ** (level / 20) / rms), rate)
    return np.pad(levelled, round(_MARGIN_SECONDS * rate)).astype(np.float32)


# Three samples at 24 kHz last as long as two at 16 kHz.
_INPUTS, _OUTPUTS = 3, 2
_ZERO_CROSSINGS = 6
# The filter's cutoff as a share of the input's Nyquist frequency.
_CUTOFF = 0.99 * _OUTPUTS / _INPUTS
_REACH = math.ceil(_ZERO_CROSSINGS / _CUTOFF)


@cache
def _filters() -> np.ndarray:
    """A Hann-windowed sinc for each output sample of a group, shape (_OUTPUTS, 1, taps)."""
    centres = np.arange(_OUTPUTS)[:, None, None] * _INPUTS / _OUTPUTS
    crossings = (np.arange(-_REACH, _REACH + _INPUTS) - centres) * _CUTOFF
    taper = np.cos(np.pi / 2 * (crossings / _ZERO_CROSSINGS).clip(-1, 1)) ** 2
    return (_CUTOFF * np.sinc(crossings) * taper).astype(np.float32)


def to_16khz(wave: Tensor) -> Tensor:
    """Differentiable resampling from 24 kHz: (batch, samples) to (batch, ceil(2 * samples / 3))."""
    padded = F.pad(wave[:, None], (_REACH, _REACH + _INPUTS))
    filters = torch.from_numpy(_filters()).to(wave, non_blocking=wave.is_cuda)
    groups = F.conv1d(padded, filters, stride=_INPUTS)
    return groups.mT.flatten(1)[:, : math.ceil(wave.shape[1] * _OUTPUTS / _INPUTS)]
