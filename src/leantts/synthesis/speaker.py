"""A loaded model that speaks."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from leantts.audio.io import write_audio
from leantts.audio.shaping import fade_ends
from leantts.catalog.folder import Model
from leantts.catalog.resolve import DEFAULT_MODEL, open_model
from leantts.catalog.voices import Voice, find_voice
from leantts.errors import LeanTTSError
from leantts.models.styletts2.model import BOUNDARY_TOKEN
from leantts.runtime.device import choose_device
from leantts.runtime.draws import Draws, seed_of
from leantts.text.phonemes import phonemize
from leantts.text.splitting import split_text
from leantts.text.symbols import SymbolTable

logger = logging.getLogger(__name__)

_SLOWEST, _FASTEST = 0.25, 4.0
# Well under the model's limit: its prosody gets hurried long before that.
_MOST_PHONEMES = 350


@dataclass(frozen=True)
class Speech:
    """Mono float32 samples between -1 and 1."""

    samples: np.ndarray
    sample_rate: int

    def save(self, path: str | Path) -> None:
        """Write an audio file in the format that the suffix names."""
        write_audio(path, self.samples, self.sample_rate)


class Speaker:
    """Made by `leantts.load`."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._card = model.card
        self._network = model.network.to(device).eval().requires_grad_(False)
        self._device = device
        self._symbols = SymbolTable(model.card.symbols)

    @property
    def voices(self) -> tuple[str, ...]:
        """The names of the model's own voices. The first is the default."""
        return tuple(self._card.voices)

    def say(
        self,
        text: str,
        *,
        voice: str | Path | None = None,
        language: str | None = None,
        phonemes: bool = False,
        speed: float = 1.0,
        seed: int = 0,
    ) -> Speech:
        """Speak `text`, of any length. With `phonemes` it is taken as the model's own symbols."""
        chunks = self.stream(
            text, voice=voice, language=language, phonemes=phonemes, speed=speed, seed=seed
        )
        samples = np.concatenate([chunk.samples for chunk in chunks])
        return Speech(samples, self._card.audio.sample_rate)

    def stream(
        self,
        text: str,
        *,
        voice: str | Path | None = None,
        language: str | None = None,
        phonemes: bool = False,
        speed: float = 1.0,
        seed: int = 0,
    ) -> Iterator[Speech]:
        """The same audio as `say`, a sentence at a time."""
        if not _SLOWEST <= speed <= _FASTEST:
            raise LeanTTSError(f"The speed must be between {_SLOWEST} and {_FASTEST}, not {speed}.")
        chosen = find_voice(self._card, voice)
        sentences = self._tokenize(text, language or self._card.text.language, phonemes)
        return (
            self._speak(tokens, chosen, speed, Draws((seed_of(seed, index),)))
            for index, tokens in enumerate(sentences)
        )

    def _tokenize(self, text: str, language: str, phonemes: bool) -> list[list[int]]:
        limit = min(_MOST_PHONEMES, self._card.architecture.bert.max_tokens - 2)
        spelt = [text]
        if not phonemes:
            spelt = [
                phonemize(part, language, self._card.text.alphabet) for part in split_text(text)
            ]
        pieces = [piece for sentence in spelt for piece in split_text(sentence, limit)]
        unknown: Counter[str] = Counter()
        sentences = []
        for piece in pieces:
            unknown += self._symbols.unknown(piece)
            tokens = self._symbols.encode(piece)
            # Punctuation alone would come out as a burst of noise.
            if any(self._card.symbols[token].isalpha() for token in tokens):
                sentences.append(tokens)
        if not sentences:
            raise LeanTTSError("There is nothing to say. Give a text with at least one word in it.")
        if unknown:
            logger.warning(
                "The model has no symbol for these, so they are left out: %s", dict(unknown)
            )
        return sentences

    @torch.no_grad()
    def _speak(self, tokens: list[int], voice: Voice, speed: float, draws: Draws) -> Speech:
        style = voice.style_for(len(tokens)).to(self._device)
        bounded = torch.tensor([BOUNDARY_TOKEN, *tokens, BOUNDARY_TOKEN], device=self._device)
        wave = self._network.render(self._network.perform(bounded, style, speed), style, draws)
        rate = self._card.audio.sample_rate
        return Speech(fade_ends(wave.clamp(-1, 1).cpu().numpy(), rate), rate)


def load(model: str | Path = DEFAULT_MODEL, *, device: str = "auto") -> Speaker:
    """Load a run folder, a model folder, one of Kokoro's files, a hub id, or `kokoro`."""
    chosen = choose_device(device)
    return Speaker(open_model(model), chosen)
