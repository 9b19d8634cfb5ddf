"""The cached features of one clip for StyleTTS 2."""

from dataclasses import dataclass, fields
from pathlib import Path

import torch
from torch import Tensor

from leantts.audio.environment import Environment
from leantts.audio.mel import FRAME, SAMPLE_RATE
from leantts.runtime.device import to_device
from leantts.store.documents import read_tensors, write_tensors


@dataclass(frozen=True)
class Features:
    """A clip's waveform, tokens and curves. A frame is 600 samples, or two mel frames."""

    wave: Tensor  # (600 * frames,), at 24 kHz
    tokens: Tensor  # (tokens,), both boundaries included
    durations: Tensor  # (tokens,), adding up to frames; empty if the model has an aligner
    pitch: Tensor  # (2 * frames,), in Hz; 0 where unvoiced
    energy: Tensor  # (2 * frames,)
    bandwidth: Tensor  # (), in Hz: the recording holds nothing above it
    environment: Environment | None = None  # if `wave` is denoised

    @property
    def frames(self) -> int:
        return len(self.pitch) // 2

    @classmethod
    def blank(cls, frames: int, tokens: int) -> "Features":
        """Silence of a given size."""
        durations = torch.ones(tokens, dtype=torch.long)
        durations[-1] += frames - tokens
        return cls(
            wave=torch.zeros(frames * FRAME),
            tokens=torch.zeros(tokens, dtype=torch.long),
            durations=durations,
            pitch=torch.zeros(2 * frames),
            energy=torch.zeros(2 * frames),
            bandwidth=torch.tensor(SAMPLE_RATE / 2),
        )

    def crop(self, start: int, frames: int) -> tuple[Tensor, Tensor, Tensor]:
        """The pitch, the energy and the waveform of so many frames from `start` on."""
        curves = slice(2 * start, 2 * (start + frames))
        wave = self.wave[FRAME * start : FRAME * (start + frames)]
        return self.pitch[curves], self.energy[curves], wave

    def crop_environment(self, start: int, frames: int, device: torch.device) -> Environment | None:
        """The environment of a `crop`, on `device`."""
        if (whole := self.environment) is None:
            return None
        part = slice(FRAME * start, FRAME * (start + frames))
        tensors = whole.recording[part], whole.noise[part], whole.response
        return Environment(*(to_device(tensor, device) for tensor in tensors))

    def save(self, path: Path) -> None:
        tensors = vars(self) | (vars(self.environment) if self.environment else {})
        del tensors["environment"]
        write_tensors(path, tensors)

    @classmethod
    def read(cls, path: Path) -> "Features":
        tensors = read_tensors(path)
        parts = {f.name: tensors.pop(f.name) for f in fields(Environment) if f.name in tensors}
        return cls(**tensors, environment=Environment(**parts) if parts else None)
