"""Level and margins of a waveform."""

import numpy as np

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
    """In dB below full scale, pauses left out."""
    _, rms = _speech_windows(samples - samples.mean(), round(_WINDOW_SECONDS * rate))
    return 20 * float(np.log10(rms))


def standardize(samples: np.ndarray, rate: int, level: float) -> np.ndarray:
    """A recording at a given `speech_level`, with the same silence before and after it."""
    window, kept = round(_WINDOW_SECONDS * rate), round(_KEPT_SECONDS * rate)
    centred = samples - samples.mean()
    speech, rms = _speech_windows(centred, window)
    trimmed = centred[max(0, speech[0] * window - kept) : (speech[-1] + 1) * window + kept]
    levelled = fade_ends(trimmed * (10 ** (level / 20) / rms), rate)
    return np.pad(levelled, round(_MARGIN_SECONDS * rate)).astype(np.float32)
