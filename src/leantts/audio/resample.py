"""Resampling that a gradient passes through, for the speech language model's 16 kHz input."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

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
    """(batch, samples) at 24 kHz to (batch, ceil(2 * samples / 3))."""
    padded = F.pad(wave[:, None], (_REACH, _REACH + _INPUTS))
    filters = torch.from_numpy(_filters()).to(wave, non_blocking=wave.is_cuda)
    groups = F.conv1d(padded, filters, stride=_INPUTS)
    return groups.mT.flatten(1)[:, : math.ceil(wave.shape[1] * _OUTPUTS / _INPUTS)]
