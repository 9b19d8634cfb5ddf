"""Tacotron 2's losses, with a value for each item. As published, the means include padding."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional as F

from leantts.layers.lstm import step_mask
from leantts.losses.alignment import diagonal_loss


def frame_loss(predicted: Tensor, mel: Tensor) -> Tensor:
    """Both are (batch, bands, frames)."""
    return (predicted - mel).square().mean((1, 2))


def stop_loss(logits: Tensor, lengths: Sequence[int]) -> Tensor:
    """`logits` is (batch, frames). The target is to stop at the last real frame."""
    going_on = step_mask([length - 1 for length in lengths], logits.shape[1], logits.device)
    target = (~going_on).to(logits.dtype)
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none").mean(1)


def guided_attention_loss(
    attention: Tensor, frames: Sequence[int], symbols: Sequence[int], width: float
) -> Tensor:
    """How far the real frames of (batch, frames, symbols) look from the diagonal, 0 to 1."""
    real = step_mask(frames, attention.shape[1], attention.device)
    return diagonal_loss(attention * real[..., None], frames, symbols, width)
