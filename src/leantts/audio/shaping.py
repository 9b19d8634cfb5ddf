"""Level and margins of a waveform."""

import numpy as np

_FADE_SECONDS = 0.005
_WINDOW_SECONDS = 0.02
# Windows this far below the loud ones are not speech.
_SPEECH_RANGE_DB = 35
# Weak consonants at the edges of a clip lie below that threshold.
_KEPT_SECONDS = 0.08
# The margin and the level are those of Kokoro's own speech.
_MARGIN_SECONDS = 0.2
_SPEECH_RMS = 0.06


def fade_ends(samples: np.ndarray, rate: int) -> np.ndarray:
    """A copy that starts and ends at zero, so that joining it to another makes no click."""
    steps = np.arange(len(samples), dtype=np.float32)
    return samples * (np.minimum(steps, steps[::-1]) / (_FADE_SECONDS * rate)).clip(max=1)


def standardize(samples: np.ndarray, rate: int) -> np.ndarray:
    """A recording at a fixed speech level, with the same silence before and after it."""
    window = round(_WINDOW_SECONDS * rate)
    centred = np.pad(samples - samples.mean(), (0, -len(samples) % window))
    power = np.square(centred).reshape(-1, window).mean(axis=1)
    speech = np.flatnonzero(power >= np.quantile(power, 0.95) * 10 ** (-_SPEECH_RANGE_DB / 10))
    kept = round(_KEPT_SECONDS * rate)
    trimmed = centred[max(0, speech[0] * window - kept) : (speech[-1] + 1) * window + kept]
    gain = _SPEECH_RMS / max(float(np.sqrt(power[speech].mean())), 1e-6)
    return np.pad(fade_ends(trimmed * gain, rate), round(_MARGIN_SECONDS * rate)).astype(np.float32)
