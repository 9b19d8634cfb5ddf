"""The aligner's losses. Each gives one value per item, so that a batch can be split."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from leantts.layers.lstm import step_mask


def transcription_loss(logits: Tensor, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
    """The s2s loss: cross-entropy of (batch, tokens + 1, symbols) against (batch, tokens)."""
    steps = tokens.shape[1]
    entropy = F.cross_entropy(logits[:, :steps].float().mT, tokens, reduction="none")
    real = step_mask(lengths, steps, tokens.device)
    return (entropy * real).sum(1) / real.sum(1)


def monotonic_loss(soft: Tensor, hard: Tensor, cells: int | None = None) -> Tensor:
    """The mono loss between two alignments of shape (batch, tokens, frames).

    The mean takes in the padding. For a part of a batch that is padded less than the whole,
    give the whole batch's tokens * frames as `cells`.
    """
    return 10 * (soft - hard).abs().sum((1, 2)) / (cells or soft.shape[1] * soft.shape[2])
