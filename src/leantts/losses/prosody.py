"""The predictor's losses. Each gives one value per item, so that a batch can be split."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.layers.lstm import step_mask


def duration_losses(
    logits: Tensor, durations: Tensor, lengths: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The error in frames, and the cross-entropy of "this token lasts over k frames".

    `logits` is (batch, tokens, max_duration). The first leaves out the two boundary tokens,
    whose length is just the silence around a clip.
    """
    _, steps, longest = logits.shape
    device = logits.device
    real = step_mask(lengths, steps, device)
    inner = step_mask([n - 1 for n in lengths], steps, device)
    inner[:, 0] = False
    error = (logits.sigmoid().sum(-1) - durations).abs()
    outlasts = torch.arange(longest, device=device) < durations[..., None]
    entropy = F.binary_cross_entropy_with_logits(logits, outlasts.float(), reduction="none").mean(
        -1
    )
    return (error * inner).sum(1) / inner.sum(1).clamp(min=1), (entropy * real).sum(1) / real.sum(1)


def energy_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return F.smooth_l1_loss(predicted, true, reduction="none").mean(-1)


def pitch_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """In tens of Hz."""
    return energy_loss(predicted, true) / 10
