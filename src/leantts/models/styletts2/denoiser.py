"""The transformer at the heart of style diffusion."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.layers.adain import AdaLayerNorm
from leantts.models.styletts2.architecture import Architecture
from leantts.models.styletts2.support_sizes import SupportSizes


class _PlainNorm(nn.LayerNorm):
    """Stands in for `AdaLayerNorm` where there is one speaker and so no reference."""

    def forward(self, x: Tensor, reference: Tensor | None = None) -> Tensor:
        return super().forward(x)


class DenoiserBlock(nn.Module):
    """Self-attention and a feed-forward layer on (batch, tokens, width)."""

    def __init__(self, sizes: SupportSizes, width: int, style_size: int) -> None:
        super().__init__()
        self.heads = sizes.denoiser_heads
        inner = self.heads * sizes.denoiser_head_size
        self.query_norm, self.key_value_norm = (
            AdaLayerNorm(style_size, width) if sizes.multispeaker else _PlainNorm(width)
            for _ in range(2)
        )
        self.query = nn.Linear(width, inner, bias=False)
        self.key_value = nn.Linear(width, 2 * inner, bias=False)
        self.merge = nn.Linear(inner, width)
        self.expand = nn.Linear(width, sizes.denoiser_expansion * width)
        self.contract = nn.Linear(sizes.denoiser_expansion * width, width)

    def forward(self, x: Tensor, reference: Tensor | None) -> Tensor:
        projected = [
            self.query(self.query_norm(x, reference)),
            *self.key_value(self.key_value_norm(x, reference)).chunk(2, dim=-1),
        ]
        query, key, value = (p.unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in projected)
        attended = F.scaled_dot_product_attention(query, key, value)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.contract(F.gelu(self.expand(x)))


class Denoiser(nn.Module):
    """The bare network. `diffusion.py` scales its input and output, and samples with it."""

    def __init__(self, architecture: Architecture, sizes: SupportSizes) -> None:
        super().__init__()
        self.style_size = 2 * architecture.style
        width = self.style_size + architecture.bert.hidden
        self.frequencies = nn.Parameter(nn.init.normal_(torch.empty(architecture.style)))
        self.time = nn.Linear(self.style_size + 1, width)
        self.reference = nn.Linear(self.style_size, width) if sizes.multispeaker else None
        self.context = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        self.no_text = nn.Embedding(architecture.bert.max_tokens, architecture.bert.hidden)
        self.blocks = nn.ModuleList(
            DenoiserBlock(sizes, width, self.style_size) for _ in range(sizes.denoiser_layers)
        )
        self.output = nn.Conv1d(width, self.style_size, 1)

    @property
    def multispeaker(self) -> bool:
        return self.reference is not None

    def recomputable(self) -> list[nn.Module]:
        return list(self.blocks)

    def blank(self, text: Tensor) -> Tensor:
        """The learned stand-in for an unknown text, in the shape of `text`."""
        return self.no_text.weight[: text.shape[1]].expand_as(text)

    def forward(self, x: Tensor, time: Tensor, text: Tensor, reference: Tensor | None) -> Tensor:
        """`x`, `reference` and the result are (batch, 2 * style); `time` is (batch,).

        `text` is PL-BERT's states, (batch, tokens, hidden). Published weights learnt to attend
        to its padding, so a part of a batch must be padded like the whole.
        """
        context = self._context(time, reference)[:, None]
        x = torch.cat([x[:, None].expand(-1, text.shape[1], -1), text], dim=-1)
        for block in self.blocks:
            x = block(x + context, reference)
        return self.output(x.mean(1)[..., None])[..., 0]

    def _context(self, time: Tensor, reference: Tensor | None) -> Tensor:
        if self.multispeaker != (reference is not None):
            raise ValueError("a denoiser takes a reference style if and only if it is multispeaker")
        angles = 2 * math.pi * time[:, None] * self.frequencies
        context = F.gelu(self.time(torch.cat([time[:, None], angles.sin(), angles.cos()], dim=1)))
        if self.reference is not None:
            context = context + F.gelu(self.reference(reference))
        for layer in self.context:
            context = F.gelu(layer(context))
        return context
