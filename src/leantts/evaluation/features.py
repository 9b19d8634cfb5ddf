"""What the measuring networks listen to: 16 kHz audio and its mel spectrogram."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leantts.audio.io import resample

RATE = 16_000
HOP = 160


def at_16_khz(samples: np.ndarray, rate: int) -> np.ndarray:
    return resample(np.asarray(samples, dtype=np.float32), rate, RATE)


def mel_power(samples: np.ndarray, window: int, bands: int) -> np.ndarray:
    """Shape (frames, bands), by librosa's defaults, on which the networks were trained."""
    frames = sliding_window_view(np.pad(samples, window // 2), window)[::HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(window + 1)[:-1])) ** 2
    return (power @ _filters(window, bands)).astype(np.float32)


@cache
def _filters(window: int, bands: int) -> np.ndarray:
    """Triangles of equal area on Slaney's scale: 15 mels to 1 kHz, then 27 to a factor of 6.4."""
    mels = np.linspace(0, 15 + 27 * np.log(RATE / 2000) / np.log(6.4), bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * 6.4 ** ((mels - 15) / 27))
    bins = np.fft.rfftfreq(window, 1 / RATE)
    corners = sliding_window_view(edges, 3)
    return np.stack([np.interp(bins, hz, [0, 2 / (hz[2] - hz[0]), 0]) for hz in corners], axis=1)
