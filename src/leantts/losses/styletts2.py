"""StyleTTS 2's mel, duration, pitch and energy losses, per item so that a batch can be split."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.audio.mel import SAMPLE_RATE, log_mel
from leantts.layers.lstm import step_mask

# The mel loss is the mean over three resolutions of (sum of `mel_distances`) / (sum of the
# target's `mel_magnitudes`). Both sums run over the whole batch, so they come as separate terms.
BANDS = 128
# FFT size, hop and window.
RESOLUTIONS = [(1024, 120, 600), (2048, 240, 1200), (512, 50, 240)]


def mel_pyramid(wave: Tensor) -> list[Tensor]:
    """Log mel spectrograms of (batch, samples): one (batch, BANDS, frames) for each resolution."""
    return [log_mel(wave, *resolution, BANDS, SAMPLE_RATE / 2) for resolution in RESOLUTIONS]


def mel_magnitudes(pyramid: Sequence[Tensor]) -> Tensor:
    """The L1 norm of each spectrogram of a `mel_pyramid`, shape (batch, resolutions)."""
    return torch.stack([mel.abs().sum((1, 2)) for mel in pyramid], dim=1)


def mel_distances(generated: Sequence[Tensor], target: Sequence[Tensor]) -> Tensor:
    """The L1 distances between two `mel_pyramid`s, shape (batch, resolutions)."""
    return mel_magnitudes([a - b for a, b in zip(generated, target, strict=True)])


def duration_losses(
    logits: Tensor, durations: Tensor, lengths: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The L1 error of the durations, and the cross-entropy of "this token lasts over k frames".

    `logits` is (batch, tokens, max_duration), and durations count aligner frames. The L1 error
    leaves out the two boundary tokens, whose length is just the silence around a clip.
    """
    _, steps, longest = logits.shape
    device = logits.device
    mask = step_mask(lengths, steps, device)
    inner = step_mask([n - 1 for n in lengths], steps, device)
    inner[:, 0] = False
    error = (logits.sigmoid().sum(-1) - durations).abs()
    outlasts = torch.arange(longest, device=device) < durations[..., None]
    entropy = F.binary_cross_entropy_with_logits(logits, outlasts.float(), reduction="none").mean(
        -1
    )
    return (error * inner).sum(1) / inner.sum(1).clamp(min=1), (entropy * mask).sum(1) / mask.sum(1)


def energy_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """Smooth L1 between two curves of shape (batch, mel frames)."""
    return F.smooth_l1_loss(predicted, true, reduction="none").mean(-1)


def pitch_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """Smooth L1 between two pitch curves in Hz, shape (batch, mel frames), divided by 10."""
    return energy_loss(predicted, true) / 10


def pitch_range_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """The earth mover's distance between two pitch curves' excursions, (frames,), in tens of Hz.

    Text does not tell where a speaker's pitch will peak, so `pitch_loss` is least for a curve that
    is flatter than theirs. This asks for their range, wherever the peaks fall.
    """
    usual = true.sum() / (true > 0).sum().clamp(min=1)
    voiced = (true > 0) & (predicted > usual / 2)
    count = voiced.sum().clamp(min=1)
    # Both get a zero for each other frame, which leaves their distance as it is.
    ours, theirs = (
        ((curve - (curve * voiced).sum() / count) * voiced).sort().values
        for curve in (predicted, true)
    )
    return (ours - theirs).abs().sum() / count / 10
