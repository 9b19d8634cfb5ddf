"""A recording, made ready for the style encoders."""

from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from leantts.audio.io import AudioError, read_audio, resample
from leantts.audio.mel import HOP, SAMPLE_RATE, model_mel
from leantts.models.styletts2.style_encoder import MIN_STYLE_FRAMES

# The original's notebooks trim a reference with these three.
_WINDOW, _STRIDE, _RANGE_DB = 2048, 512, 30
_SILENT_RMS = 1e-4
# A style is a mean over time, so more adds memory and little else.
_USED_SECONDS = 30
_LONGEST_FILE_SECONDS = 3600


def reference_mel(path: str | Path) -> Tensor:
    """The mel, (bands, frames), of a recording without the silence at its ends."""
    path = Path(path).expanduser()
    samples, rate = read_audio(path, max_seconds=_LONGEST_FILE_SECONDS)
    samples = resample(samples, rate, SAMPLE_RATE)
    squares = np.pad(np.square(samples), _WINDOW // 2)
    power = sliding_window_view(squares, _WINDOW)[::_STRIDE].mean(axis=1)
    if power.max() < _SILENT_RMS**2:
        raise AudioError(path, "is silent. Give a recording of a few seconds of speech")
    loud = np.flatnonzero(power > power.max() * 10 ** (-_RANGE_DB / 10))
    speech = samples[loud[0] * _STRIDE : (loud[-1] + 1) * _STRIDE][: _USED_SECONDS * SAMPLE_RATE]
    # A short clip is repeated, since added silence would become part of its style.
    speech = np.resize(speech, max(len(speech), MIN_STYLE_FRAMES * HOP))
    return model_mel(torch.from_numpy(speech))
