"""The prosody predictor: durations, pitch and energy from text and a prosodic style."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from leantts.layers.adain import AdaLayerNorm
from leantts.layers.dropout import KeyedDropout
from leantts.layers.lstm import BiLSTM, step_mask
from leantts.models.styletts2.architecture import Architecture
from leantts.models.styletts2.blocks import FrameBlock
from leantts.runtime.draws import Draws, branch


class CurveHead(nn.Module):
    """One value for each mel frame, from features at half that rate."""

    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        wide, narrow = sizes.hidden, sizes.hidden // 2
        self.blocks = nn.ModuleList(
            FrameBlock(
                inputs, outputs, sizes.style, double=inputs != outputs, dropout=sizes.dropout
            )
            for inputs, outputs in [(wide, wide), (wide, narrow), (narrow, narrow)]
        )
        self.output = nn.Conv1d(narrow, 1, 1)

    def forward(self, x: Tensor, style: Tensor, draws: Draws | None) -> Tensor:
        for depth, block in enumerate(self.blocks):
            x = block(x, style, branch(draws, depth))
        return self.output(x).squeeze(1)


class ProsodyPredictor(nn.Module):
    def __init__(self, sizes: Architecture) -> None:
        super().__init__()
        width, styled = sizes.hidden, sizes.hidden + sizes.style
        self.lstms = nn.ModuleList(BiLSTM(styled, width) for _ in range(sizes.layers))
        self.norms = nn.ModuleList(AdaLayerNorm(sizes.style, width) for _ in range(sizes.layers))
        self.dropout = KeyedDropout(sizes.dropout)
        self.duration_lstm = BiLSTM(styled, width)
        self.duration_dropout = KeyedDropout(0.5)
        self.duration_output = nn.Linear(width, sizes.max_duration)
        nn.init.xavier_uniform_(self.duration_output.weight)
        self.curve_lstm = BiLSTM(styled, width)
        self.pitch = CurveHead(sizes)
        self.energy = CurveHead(sizes)

    def encode(
        self, text: Tensor, style: Tensor, lengths: Sequence[int], draws: Draws | None = None
    ) -> Tensor:
        """(batch, hidden, tokens) to (batch, tokens, hidden + style), zero on padding."""
        steps = text.shape[-1]
        real = step_mask(lengths, steps, text.device)[..., None]
        repeated = style[:, None].expand(-1, steps, -1)
        x = torch.cat([text.mT, repeated], -1) * real
        for depth, (lstm, norm) in enumerate(zip(self.lstms, self.norms, strict=True)):
            x = self.dropout(lstm(x, lengths), branch(draws, "predictor", depth), lengths)
            x = torch.cat([norm(x, style), repeated], -1) * real
        return x

    def duration_logits(
        self, encoded: Tensor, lengths: Sequence[int], draws: Draws | None = None
    ) -> Tensor:
        """Shape (batch, tokens, max_duration). Logit k says: this token lasts over k frames."""
        x = self.duration_lstm(encoded, lengths)
        return self.duration_output(self.duration_dropout(x, branch(draws, "duration"), lengths))

    def curves(
        self, aligned: Tensor, style: Tensor, draws: Draws | None = None
    ) -> tuple[Tensor, Tensor]:
        """Pitch in Hz and energy, each (batch, 2 * frames), from `encode`'s output by frame."""
        x = self.curve_lstm(aligned.mT).mT
        return (
            self.pitch(x, style, branch(draws, "pitch")),
            self.energy(x, style, branch(draws, "energy")),
        )
