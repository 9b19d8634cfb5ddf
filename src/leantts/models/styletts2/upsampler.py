"""The differentiable duration upsampler, by which the SLM critic's gradient reaches durations."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.layers.lstm import step_mask


def _durations(logits: Tensor, lengths: Sequence[int]) -> Tensor:
    return logits.float().sigmoid().sum(-1) * step_mask(lengths, logits.shape[1], logits.device)


def predicted_frames(logits: Tensor, lengths: Sequence[int]) -> Tensor:
    """Each item's length in frames, (batch,), from logits (batch, tokens, max_duration)."""
    return _durations(logits.detach(), lengths).sum(1).round().long()


def soft_alignment(
    logits: Tensor, lengths: Sequence[int], frames: Sequence[int], width: float = 1.5
) -> Tensor:
    """Shape (batch, tokens, max(frames)): each real frame sums to 1, and padding is 0.

    `frames` is `predicted_frames` as host integers; it is an argument because it sets a shape.
    `width` is the standard deviation, in frames, of the bell around each token's centre.
    """
    batch, tokens, longest = logits.shape
    device, total = logits.device, max(frames)
    durations = _durations(logits, lengths)
    centres = durations.cumsum(1) - durations / 2
    distance = torch.arange(1, total + 1, device=device) - centres[..., None]
    bells = torch.exp(-0.5 * (distance / width).square())
    # A token's score is its bell, causally convolved with its own logits.
    scores = F.conv1d(
        F.pad(bells, (longest - 1, 0)).reshape(1, batch * tokens, -1),
        logits.float().flip(-1).reshape(batch * tokens, 1, longest),
        groups=batch * tokens,
    ).view(batch, tokens, total)
    real_tokens = step_mask(lengths, tokens, device)[..., None]
    shares = torch.where(real_tokens, scores, -torch.inf).softmax(1)
    return shares * step_mask(frames, total, device)[:, None]
