"""StyleTTS 2's mel loss, in parts that add up over the items of a batch.

The loss is the mean over three resolutions of (sum of distances) / (sum of the target's
magnitudes), both sums over the whole batch.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from leantts.audio.mel import SAMPLE_RATE, log_mel

BANDS = 128
# FFT size, hop and window.
RESOLUTIONS = [(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]


def mel_pyramid(wave: Tensor) -> list[Tensor]:
    """(batch, samples) to one (batch, BANDS, frames) for each resolution."""
    return [log_mel(wave, *resolution, BANDS, SAMPLE_RATE / 2) for resolution in RESOLUTIONS]


def mel_magnitudes(pyramid: Sequence[Tensor]) -> Tensor:
    """Shape (batch, resolutions)."""
    return torch.stack([mel.abs().sum((1, 2)) for mel in pyramid], dim=1)


def mel_distances(generated: Sequence[Tensor], target: Sequence[Tensor]) -> Tensor:
    """Shape (batch, resolutions)."""
    return mel_magnitudes([a - b for a, b in zip(generated, target, strict=True)])
