"""Where the aligner's attention should be, according to its own frame classifier.

Attention that starts out flat takes thousands of steps to find the diagonal, even when straying
is penalised. So it is shown a target, which is the bare diagonal at first and follows the sounds
as the classifier learns them (after Badlani et al., 2022).
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.layers.lstm import step_mask
from leantts.losses.alignment import diagonal_distance

# Token 0 is also CTC's blank, so the silence at the boundaries goes by a pause mark's logit.
_PAUSE_TOKEN = 1
_NEVER = -1e4
_FIRST_ROW = 0.1


def find_guide(
    logits: Tensor,
    frame_lengths: Sequence[int],
    tokens: Tensor,
    lengths: Sequence[int],
    width: float,
) -> tuple[Tensor, Tensor]:
    """The forward-sum loss of each item, and the target attention (batch, tokens, frames)."""
    batch, frames, _ = logits.shape
    device, steps = logits.device, tokens.shape[1]
    real_frames = step_mask(frame_lengths, frames, device)[..., None]
    counts = real_frames.sum(1, keepdim=True)
    chances = logits[..., 1:].float().log_softmax(-1)
    # Without this division by their frequency, common symbols would take most frames.
    usual = chances.detach().masked_fill(~real_frames, _NEVER).logsumexp(1, True) - counts.log()
    columns = (tokens.clamp(min=_PAUSE_TOKEN) - 1)[:, None].expand(-1, frames, -1)
    scores = (chances - usual).gather(2, columns)
    scores = scores - diagonal_distance(steps, frames, lengths, frame_lengths, device).mT / width**2
    scores = scores.masked_fill(~step_mask(lengths, steps, device)[:, None], _NEVER)
    # CTC over token positions with an impossible blank sums over the monotonic paths.
    lattice = F.pad(scores, (1, 0), value=_NEVER).log_softmax(-1)
    if lattice.is_meta:
        return lattice.sum((1, 2)), lattice.detach()[..., 1:].mT.clone()

    positions = torch.arange(1, steps + 1, device=device).expand(batch, -1)
    with torch.enable_grad():
        probe = lattice.detach().requires_grad_()
        sizes = torch.tensor(frame_lengths), torch.tensor(lengths)
        losses = F.ctc_loss(probe.transpose(0, 1), positions, *sizes, reduction="none")
        (slope,) = torch.autograd.grad(losses.sum(), probe)
    # torch gives the gradient behind the softmax: each chance less its share of the paths.
    shares = ((lattice.detach().exp() - slope) * real_frames).clamp(min=0)
    moving = (slope * (lattice - lattice.detach())).sum((1, 2))
    guide = F.normalize(shares[..., 1:].mT, p=1, dim=2, eps=0.5)
    return (losses.detach() + moving) / counts[:, 0, 0], guide


def guide_loss(attention: Tensor, guide: Tensor, lengths: Sequence[int]) -> Tensor:
    """Cross-entropy per row between two (batch, rows, frames), of which `lengths` rows count."""
    real = step_mask(lengths, guide.shape[1], guide.device)
    entropy = -(guide * (attention + 1e-9).log()).sum(2)
    # Alone, the attention is lost unless its first step finds the start, and not the end.
    return (entropy * real).sum(1) / real.sum(1) + _FIRST_ROW * entropy[:, 0]
