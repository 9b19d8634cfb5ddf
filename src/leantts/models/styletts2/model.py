"""The five StyleTTS 2 modules that inference needs, and the path from tokens to a waveform."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from leantts.models.styletts2.bert import PhonemeBert
from leantts.models.styletts2.decoder import Decoder
from leantts.models.styletts2.post_filter import apply_post_filter
from leantts.models.styletts2.predictor import ProsodyPredictor
from leantts.models.styletts2.sizes import Architecture
from leantts.models.styletts2.text_encoder import TextEncoder
from leantts.runtime.rng import KeyedRNG

BOUNDARY_TOKEN = 0


@dataclass(frozen=True)
class Prosody:
    """The decoder's inputs for one utterance: aligned text, pitch and energy, and the durations.

    Frames are aligner frames of 25 ms, each two mel frames.
    """

    durations: Tensor  # (tokens,), in frames
    text: Tensor  # (1, hidden, frames)
    pitch: Tensor  # (1, 2 * frames), in Hz
    energy: Tensor  # (1, 2 * frames)
    raw_durations: Tensor  # (tokens,), as predicted: before speed and rounding


class StyleTTS2(nn.Module):
    """PL-BERT, the text encoder, the prosody predictor and the decoder: all that Kokoro has.

    A style is one vector: the acoustic half, for the decoder, then the prosodic half, for the
    predictor. The modules that make styles are in `Support`.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.bert = PhonemeBert(architecture.symbols, architecture.bert)
        self.bert_encoder = nn.Linear(architecture.bert.hidden, architecture.hidden)
        self.text_encoder = TextEncoder(architecture)
        self.predictor = ProsodyPredictor(architecture)
        self.decoder = Decoder(architecture)

    def prosodic_text(self, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
        """PL-BERT's states projected to the predictor's width, shape (batch, hidden, tokens)."""
        return self.bert_encoder(self.bert(tokens, lengths)).mT

    def predict_prosody(
        self,
        tokens: Tensor,
        style: Tensor,
        speed: float | Tensor = 1.0,
        *,
        delay: int = 0,
        hold: int = 0,
    ) -> Prosody:
        """Choose the prosody of `tokens`, shape (tokens,), in a style of shape (2 * style,).

        The last token lasts `hold` frames more. Then every token comes `delay` frames later,
        within the same total length.
        """
        # The ONNX export traces this method, and would record len() as a constant.
        lengths, prosodic = [tokens.shape[0]], style.chunk(2)[1][None]
        encoded = self.predictor.encode(
            self.prosodic_text(tokens[None], lengths), prosodic, lengths
        )
        frames = self.predictor.duration_logits(encoded, lengths)[0].sigmoid().sum(-1)
        durations = (frames / speed).round().clamp(min=1).long()
        durations[-1] += hold
        token_at_frame = torch.repeat_interleave(durations)
        token_at_frame = F.pad(token_at_frame, (delay, 0))[: token_at_frame.shape[0]]
        pitch, energy = self.predictor.curves(encoded.mT[..., token_at_frame], prosodic)
        text = self.text_encoder(tokens[None], lengths)[..., token_at_frame]
        return Prosody(durations, text, pitch, energy, frames)

    def decode(
        self,
        prosody: Prosody,
        style: Tensor,
        rng: KeyedRNG | None = None,
        post_filter: Tensor | None = None,
    ) -> Tensor:
        """The waveform, shape (samples,), of `prosody` in the acoustic half of `style`."""
        acoustic = style.chunk(2)[0][None]
        rendered = self.decoder.render(prosody.text, prosody.pitch, prosody.energy, acoustic, rng)
        return apply_post_filter(*rendered, post_filter)[0]
