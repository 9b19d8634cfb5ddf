"""A StyleTTS 2's `model.json`, and the model that it describes."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import torch
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from leantts.config import Settings
from leantts.models.base import AnyCard, AnyModel, Base
from leantts.models.styletts2.description_map import DescriptionMap
from leantts.models.styletts2.diffusion import DEFAULT_SIGMA_DATA
from leantts.models.styletts2.model import StyleTTS2
from leantts.models.styletts2.sizes import Architecture, SupportSizes
from leantts.models.styletts2.support import Support

KOKORO_NAME = "kokoro"
Habits = Literal["single-speaker", "multi-speaker"]


class TextSettings(Settings):
    """The espeak language of a model's text, and the phoneme alphabet that it was trained on."""

    language: str = "en-us"
    alphabet: Literal["misaki", "ipa"]


class AudioSettings(Settings):
    """The sample rate and the samples per mel frame, which are the same for every StyleTTS 2."""

    sample_rate: Literal[24000] = 24000
    hop: Literal[300] = 300


class SupportCard(Settings):
    """The names and sizes of the modules in `support.safetensors`."""

    sizes: SupportSizes
    modules: tuple[str, ...]
    # The standard deviation of the styles that the denoiser learnt.
    sigma_data: PositiveFloat = DEFAULT_SIGMA_DATA
    # The SLM whose states `wd` reads. None is a wav2vec2-style one, such as WavLM.
    slm_kind: Literal["whisper"] | None = None


class Card(AnyCard):
    """A StyleTTS 2's sizes, symbols, voices and training state.

    It has no `family` field. Its version is the oldest that can hold it: 1, or 3 with mLSTMs or
    after training against Whisper, or 4 with post-filters. So an earlier release opens all that it
    can, and asks for an upgrade for the rest.
    """

    version: int = 4
    base: Base
    architecture: Architecture
    text: TextSettings
    audio: AudioSettings = AudioSettings()
    symbols: tuple[str, ...]
    # Style vectors by name. The first is the default, unless `default_voice` names another.
    voices: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    default_voice: str | None = None
    # The voices that have a matrix in `post_filters.safetensors`.
    post_filters: tuple[str, ...] | None = None
    support: SupportCard | None = None
    # Modules that still have their random first weights, and must not feed the others.
    untrained: tuple[str, ...] = ()
    # Which of the original's notebooks it speaks like; with None, it speaks like Kokoro. This
    # is filled in from `support`, and stays when a recipe drops those modules.
    habits: Habits | None = None
    # Digests, so that a shared model does not give its transcripts away.
    trained_texts: tuple[str, ...] = ()
    # Whether Whisper was ever its SLM, which makes Whisper no fair judge of it.
    trained_against_whisper: Literal[True] | None = None

    @model_validator(mode="after")
    def _sizes_agree(self) -> Self:
        if len(self.symbols) != self.architecture.symbols:
            raise ValueError(f"the architecture needs {self.architecture.symbols} symbols")
        for name, style in self.voices.items():
            if len(style) != 2 * self.architecture.style:
                raise ValueError(f"voice {name!r} needs {2 * self.architecture.style} values")
        return self

    @model_validator(mode="after")
    def _put_default_voice_first(self) -> Self:
        if (name := self.default_voice) is not None:
            if name not in self.voices:
                raise ValueError(f"the default voice {name!r} is not among the voices")
            object.__setattr__(self, "voices", {name: self.voices[name], **self.voices})
        return self

    @model_validator(mode="after")
    def _record_version(self) -> Self:
        is_plain = self.architecture.mlstm is None and not self.trained_against_whisper
        object.__setattr__(self, "version", 4 if self.post_filters else 1 if is_plain else 3)
        return self

    @model_validator(mode="after")
    def _record_habits(self) -> Self:
        object.__setattr__(self, "habits", self.current_habits())
        return self

    def current_habits(self) -> Habits | None:
        """Which of the original's inference notebooks the model follows, or None for Kokoro's way.

        It is `habits` brought up to date, since `model_copy` runs no validator.
        """
        support = self.support
        if self.base.name == KOKORO_NAME or not support or "style_encoder" not in support.modules:
            return self.habits
        return "multi-speaker" if support.sizes.multispeaker else "single-speaker"

    def has_trained(self, *modules: str) -> bool:
        """Whether all these support modules are there, and have been trained."""
        present = self.support_modules()
        return all(name in present and name not in self.untrained for name in modules)

    def trained_on(self, text: str) -> bool:
        """Whether `text` was a training transcript, ignoring case, spacing and punctuation."""
        return text_digest(text) in self.trained_texts

    def support_modules(self) -> tuple[str, ...]:
        return self.support.modules if self.support else ()

    def build_model(self) -> "Model":
        return Model(self, StyleTTS2(self.architecture))

    def build_support(self, names: Collection[str]) -> Support:
        assert self.support is not None
        return Support(self.architecture, self.support.sizes, names)


@dataclass(frozen=True)
class Model(AnyModel):
    """A StyleTTS 2 or Kokoro with its card, and those of its support modules that were loaded."""

    card: Card
    network: StyleTTS2
    support: Support | None = None
    # What the recipe `prompt` has taught it.
    descriptions: DescriptionMap | None = None
    # By the name of the voice. They suit only these weights, so further training drops them.
    post_filters: Mapping[str, Tensor] = field(default_factory=dict)

    def fingerprint(self) -> str:
        """A hash of the network's biases, which training changes and no conversion rounds."""
        weights = self.network.state_dict()
        biases = torch.cat([weights[key] for key in sorted(weights) if key.endswith(".bias")])
        return hashlib.blake2b(biases.cpu().numpy().tobytes(), digest_size=8).hexdigest()


def text_digest(text: str) -> str:
    """A short hash that is equal for texts that differ only in case, spacing and punctuation."""
    letters = "".join(filter(str.isalnum, text.casefold()))
    return hashlib.blake2b(letters.encode(), digest_size=5).hexdigest()
