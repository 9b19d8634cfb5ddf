"""The pitch and the mel cepstrum of voiced speech: cheap features that tell voices apart."""

import numpy as np

from leantts.audio.io import resample
from leantts.audio.spectra import audible_power, frequencies, moving_mean, stft

_RATE = 16000
_BANDS, _LOW_HZ, _HIGH_HZ = 40, 100, 7000
# The lower orders follow the microphone and the vocal effort as much as the speaker.
ORDERS = range(5, 25)
_SPEECH_RANGE_DB = 20
# Harmonics up to 1.6 kHz, and periods of 67 to 500 Hz in samples.
_HARMONIC_BINS, _SHORTEST_PERIOD, _LONGEST_PERIOD = 64, 32, 240
_LEAST_PERIODICITY = 0.45


def cosine_basis(bands: int, orders: range) -> np.ndarray:
    """The unnormalised DCT from the levels of mel bands to a cepstrum, shape (bands, orders)."""
    return np.cos(np.pi / bands * np.outer(np.arange(bands) + 0.5, orders))


def voiced_frames(samples: np.ndarray, rate: int) -> np.ndarray:
    """A row for each 20 ms of voiced speech: log2 of the pitch in Hz, then the cepstrum."""
    power = audible_power(stft(resample(samples, rate, _RATE), _RATE))[::2]
    if not len(power):
        return np.zeros((0, 1 + len(ORDERS)))
    mels = np.log1p(frequencies(_RATE) / 700)
    corners = np.linspace(np.log1p(_LOW_HZ / 700), np.log1p(_HIGH_HZ / 700), _BANDS + 2)
    filters = [np.interp(mels, corners[band : band + 3], [0, 1, 0]) for band in range(_BANDS)]
    bands = power @ np.array(filters, np.float32).T
    energy = bands.sum(axis=1)
    loud = energy >= np.quantile(energy, 0.9) * 10 ** (-_SPEECH_RANGE_DB / 10)
    cosines = cosine_basis(_BANDS, ORDERS)
    cepstra = np.log(bands[loud] + 1e-5 * bands[loud].mean() + 1e-20) @ cosines
    octaves, voiced = _pitch(power[loud])
    return np.column_stack([octaves, cepstra])[voiced]


def _pitch(power: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log2 of each frame's pitch, and whether it has one, by autocorrelation.

    Only medians of it are used, which do not repay the time that SwiftF0 takes.
    """
    compressed = np.cbrt(power[:, :_HARMONIC_BINS])
    harmonics = np.maximum(compressed - moving_mean(compressed.T, 11).T, 0)
    harmonics[:, :2] = 0
    correlation = np.fft.irfft(harmonics, 2 * power.shape[1] - 2)
    periods = correlation[:, _SHORTEST_PERIOD:_LONGEST_PERIOD]
    voiced = periods.max(axis=1) > _LEAST_PERIODICITY * correlation[:, 0]
    return np.log2(_RATE / (_SHORTEST_PERIOD + periods.argmax(axis=1))), voiced
