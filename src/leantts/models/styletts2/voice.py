"""A voice: what a model needs besides its weights to speak as someone."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Voice:
    """A voice's style vectors, shape (rows, 2 * style), and the matrix of its post-filter if any.

    A stored voice has one row. Kokoro's voice files have one for each sentence length.
    `language` is None for a voice that speaks its model's.
    """

    styles: Tensor
    language: str | None = None
    post_filter: Tensor | None = None

    def style_for(self, phonemes: int) -> Tensor:
        """The style, shape (2 * style,), for a sentence of so many phonemes."""
        return self.styles[min(phonemes, len(self.styles)) - 1]


def blend(voices: Sequence[Voice], weights: Sequence[float]) -> Voice:
    """The weighted mean of voices, in the language of the heaviest."""
    shares = [(voice, weight / sum(weights)) for voice, weight in zip(voices, weights, strict=True)]
    styles = [share * voice.styles.cpu() for voice, share in shares]
    filters = [share * v.post_filter for v, share in shares if v.post_filter is not None]
    return Voice(
        sum(styles[1:], start=styles[0]),
        max(shares, key=lambda pair: pair[1])[0].language,
        sum(filters[1:], start=filters[0]) if filters else None,
    )
