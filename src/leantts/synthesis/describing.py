"""Turns a description such as "a deep, slow voice" into a delivery and a style."""

import logging
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from leantts.catalog.folder import built_in_map
from leantts.errors import LeanTTSError
from leantts.models.styletts2.description_map import MOST_LEVEL, DescriptionMap
from leantts.models.styletts2.voice import Voice
from leantts.synthesis.delivery import Delivery
from leantts.text.tagging import tag_tokens

logger = logging.getLogger(__name__)

MOST_CHARACTERS = 4096
_SENTENCE_END = re.compile(r"[.!?]\s|\n")
# A longer sentence is read in parts. A character is a token at most.
_PART_CHARACTERS = 250
_MOST_TOKENS = 256
# Of a word, for the tagger, whose time grows steeply with a word's length.
_MOST_LETTERS = 20
# Less is taken for none, so that "at a normal pace" leaves the audio as it is.
_NEUTRAL_LEVEL = 0.15

# A `SentenceEncoder`, whose module is imported only when a description is read.
Encode = Callable[[Sequence[str], int], list[Tensor]]


@dataclass(frozen=True)
class Described:
    """What a description asks for. The default asks for nothing."""

    delivery: Delivery = field(default_factory=Delivery)
    # The voice to speak in if the caller chooses none.
    voice: Voice | None = None
    # Added to the prosodic half of any voice's style, shape (style,).
    manner: Tensor | None = None

    def style_of(self, voice: Voice, phonemes: int) -> Tensor:
        """`voice`'s style for a sentence of so many phonemes, in the described manner."""
        style = voice.style_for(phonemes)
        if self.manner is None:
            return style
        return style + F.pad(self.manner, (len(self.manner), 0)).to(style.device)


class Describer:
    """Reads descriptions with a model's own map, or else the built-in one."""

    def __init__(self, own: DescriptionMap | None) -> None:
        self._own = own
        self._loaded: tuple[Encode, DescriptionMap] | None = None
        self._last: tuple[str, Described] | None = None

    def load(self) -> tuple[Encode, DescriptionMap]:
        """The encoder and the map. They load on first use, since the encoder takes seconds."""
        if self._loaded is not None:
            return self._loaded
        from leantts.synthesis.sentence_encoder import SentenceEncoder

        network = self._own or built_in_map()
        encoder = SentenceEncoder(network.card.encoder)
        if encoder.width != network.card.width:
            raise LeanTTSError(
                f"{network.card.encoder} is not the encoder that this model learnt descriptions "
                f"with: its width is {encoder.width}, not {network.card.width}."
            )
        self._loaded = encoder, network
        return self._loaded

    def read(self, description: str | None) -> Described:
        """What `description` asks for. Warns if that is nothing that the map knows."""
        if description is None:
            return Described()
        if len(description) > MOST_CHARACTERS:
            raise LeanTTSError(
                f"The description has {len(description)} characters: {MOST_CHARACTERS} at most."
            )
        # `say --lines` and a server's client give the same one again and again.
        last = self._last
        described = last[1] if last and last[0] == description else self._read(description)
        if described is None:
            logger.warning(
                "The description %r says nothing that this model knows, so it changes nothing. "
                "Try words for pitch, intonation, pace or loudness: a deep, slow voice.",
                description[:60],
            )
            return Described()
        self._last = description, described
        return described

    @torch.no_grad()
    def _read(self, description: str) -> Described | None:
        sentences = _SENTENCE_END.split(description)
        parts = (part for each in sentences for part in textwrap.wrap(each, _PART_CHARACTERS))
        texts = [_with_commas(p) for p in dict.fromkeys(parts) if any(map(str.isalnum, p))]
        if not texts:
            return None
        encoder, network = self.load()
        readings = [network(states[None], [len(states)]) for states in encoder(texts, _MOST_TOKENS)]
        known = [reading for reading in readings if (reading.mentioned > 0).any()]
        if not known:
            return None
        # Each attribute follows the sentence that speaks of it most clearly.
        mentioned, clearest = torch.cat([reading.mentioned for reading in known]).max(0)
        levels = torch.cat([reading.levels for reading in known]).gather(0, clearest[None])[0]
        counts = (mentioned > 0) & (levels.abs() > _NEUTRAL_LEVEL)
        delivery = Delivery(*(levels.clamp(-MOST_LEVEL, MOST_LEVEL) * counts).tolist())
        speakers = [reading.speaker for reading in known if reading.speaker is not None]
        manners = [reading.manner for reading in known if reading.manner is not None]
        if not speakers:
            return Described(delivery)
        voice = Voice(torch.cat(speakers).mean(0, keepdim=True))
        return Described(delivery, voice, torch.cat(manners).mean(0))


def _with_commas(text: str) -> str:
    """`text` with a comma between adjectives, as in the descriptions that a map is trained on.

    It would take the "deep" of "a deep slow voice" for a word of degree.
    """
    words = text.split()
    tags = tag_tokens([word.lower().strip(",.;:!?")[:_MOST_LETTERS] or "," for word in words])
    for index, (tag, following) in enumerate(pairwise(tags)):
        if words[index].isalpha() and tag.startswith("AJ") and following.startswith("AJ"):
            words[index] += ","
    return " ".join(words)
