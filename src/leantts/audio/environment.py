"""The noise and the room of a recording, as something to add to other speech.

A denoiser takes weak harmonics away with the noise, and a voice that learns from its output loses
them too. So a loss compares the recording as it was with generated speech in the same environment.
What the noise hides then gives no gradient, and what the room adds need not come from the voice.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leantts.audio.denoise import room_share
from leantts.audio.mel import HOP, SAMPLE_RATE
from leantts.audio.quality import noise_spectrum
from leantts.audio.spectra import audible_power, frequencies, stft

# The first reflections come this long after the direct sound.
_REFLECTION_SECONDS = 0.005
# As a share of the noise's power.
_SILENT = 0.01


@dataclass(frozen=True)
class Environment:
    """A recording at 24 kHz, with estimates of what is in it beside the speech."""

    recording: Tensor  # (samples,)
    noise: Tensor  # (samples,): steady, with the spectrum of the recording's
    response: Tensor  # (taps,): an impulse response of unit energy, with the room's decay

    @classmethod
    def of(
        cls, samples: np.ndarray, whole: np.ndarray, reverberation: float, seed: int
    ) -> "Environment | None":
        """The environment of `samples`, or None if the recording is too short to tell.

        They were cut from `whole`, whose pauses tell the noise best. `reverberation` is in seconds.
        """
        if not len(power := audible_power(stft(whole, SAMPLE_RATE))):
            return None
        rng = np.random.default_rng(seed)
        noise = _steady_noise(noise_spectrum(power), len(samples), rng)
        # Margins and noise gates leave silence, where the voice would be asked to cancel the noise.
        local = np.convolve(np.square(samples), np.ones(HOP) / HOP, "same")
        filled = samples + noise * (local < _SILENT * noise.var())
        parts = filled, noise, _impulse_response(reverberation, rng)
        return cls(*(torch.from_numpy(part).float() for part in parts))

    def around(self, speech: Tensor) -> Tensor:
        """`speech`, (samples,), as it would have been recorded here. Differentiable."""
        size = 1 << (len(speech) + len(self.response)).bit_length()
        spectrum = torch.fft.rfft(speech.float(), size) * torch.fft.rfft(self.response, size)
        return torch.fft.irfft(spectrum, size)[: len(speech)] + self.noise


def _steady_noise(spectrum: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    white = rng.normal(size=length)
    gains = np.sqrt(spectrum / audible_power(stft(white, SAMPLE_RATE)).mean())
    gains = np.interp(np.fft.rfftfreq(length, 1 / SAMPLE_RATE), frequencies(SAMPLE_RATE), gains)
    return np.fft.irfft(np.fft.rfft(white) * gains, length)


def _impulse_response(seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Polack's model: the direct sound, and noise that falls by 60 dB in `seconds`.

    The two have equal energy. A nearer microphone gives faster decays, and so fewer `seconds`.
    """
    if not (share := room_share(seconds)):
        return np.ones(1)
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    tail = rng.normal(size=len(times)) * 10 ** (-3 * times / seconds)
    tail *= times > _REFLECTION_SECONDS
    response = (times == 0) + np.sqrt(share) * tail / np.linalg.norm(tail)
    return response / np.linalg.norm(response)
