"""Lowers steady noise and late reverberation in speech, at any sample rate.

The gain is the log-spectral amplitude estimator of Ephraim and Malah (1985). Reverberation counts
as noise that is a delayed and decayed copy of the signal, after Lebart, Boucher and Denbigh (2001).
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from leantts.audio.quality import (
    REVERBERANT_SECONDS,
    noise_spectrum,
    reverberation_time,
)
from leantts.audio.spectra import (
    FRAMES_A_SECOND,
    audible_power,
    frequencies,
    istft,
    moving_mean,
    stft,
)

# Deeper cuts take weak harmonics away with the noise, and the voice becomes less like itself.
_LEAST_GAIN_DB = -18
_MEMORY = 0.9
# Pauses hold nothing to harm, so they are lowered further. A frame is in one if no band of 500 Hz
# near it has a gain above these.
_PAUSE_GAIN_DB, _PAUSE_GAINS, _BAND_BINS, _NEAR_FRAMES = -15, (0.4, 0.6), 21, 9
_LATE_FRAMES, _LATE_SHARE = 5, 0.5
_ROOM_SECONDS = (REVERBERANT_SECONDS - 0.05, REVERBERANT_SECONDS + 0.05)

# exp(E1(v) / 2), with the exponential integral summed over a logarithmic grid.
_V = np.geomspace(1e-6, 30, 2000)
_BOOST = np.exp(np.cumsum(np.exp(-_V[::-1]))[::-1] * np.log(_V[1] / _V[0]) / 2)


def denoise(samples: np.ndarray, rate: int) -> np.ndarray:
    """A copy of the same length and timing. The noise is estimated once for all of it."""
    spectra = stft(samples - samples.mean(), rate)
    if not len(audible := audible_power(spectra)):
        return samples.copy()
    power, noise = np.square(np.abs(spectra)), noise_spectrum(audible)
    if seconds := reverberation_time(audible, noise, frequencies(rate)):
        earlier = np.pad(moving_mean(power, 3), [(_LATE_FRAMES, 0), (0, 0)])[:-_LATE_FRAMES]
        decay = 10 ** (-6 * _LATE_FRAMES / FRAMES_A_SECOND / seconds)
        noise = noise + _LATE_SHARE * room_share(seconds) * decay * earlier
    ratios = power / noise
    # One direction alone lags, and blunts the onsets of sounds.
    gains = np.sqrt(_gains(ratios) * _gains(ratios[::-1])[::-1])
    gains = gains.clip(min=10 ** (_LEAST_GAIN_DB / 20)) * _pause_gains(gains)[:, None]
    return istft(spectra * gains, rate, len(samples))


def room_share(seconds: float) -> float:
    """How far a reverberation time counts as a room's, from 0 to 1.

    It rises gradually, so that clips of one room on either side of the limit come out alike.
    """
    return float(np.interp(seconds, _ROOM_SECONDS, (0, 1)))


def _gains(ratios: np.ndarray) -> np.ndarray:
    """The gain of each frame and bin from its power over the noise's, by decision-directed SNRs."""
    gains, speech = np.empty_like(ratios), np.zeros(ratios.shape[1])
    for frame, ratio in enumerate(ratios):
        snr = _MEMORY * speech + (1 - _MEMORY) * np.maximum(ratio - 1, 1e-3)
        wiener = snr / (1 + snr)
        gains[frame] = np.minimum(wiener * np.interp(wiener * ratio, _V, _BOOST), 1)
        speech = np.square(gains[frame]) * ratio
    return gains


def _pause_gains(gains: np.ndarray) -> np.ndarray:
    """A further gain for each frame: 1 near speech, and less in pauses."""
    strongest = moving_mean(moving_mean(gains, 5).T, _BAND_BINS)[_BAND_BINS // 2 :].max(axis=0)
    near = sliding_window_view(np.pad(strongest, _NEAR_FRAMES // 2), _NEAR_FRAMES).max(axis=1)
    return 10 ** (moving_mean(np.interp(near, _PAUSE_GAINS, (_PAUSE_GAIN_DB, 0)), 5) / 20)
