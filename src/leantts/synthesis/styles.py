"""Chooses each sentence's style vector: stored, from a recording, sampled, or a mix."""

import logging
from pathlib import Path

import numpy as np
import torch
from pydantic import Field, ValidationError
from torch import Tensor

from leantts.adaptation.cloning import clone_voice
from leantts.adaptation.reference import read_reference
from leantts.audio.mel import HOP, model_mel
from leantts.catalog.voices import find_voice
from leantts.config import Settings, describe
from leantts.errors import LeanTTSError
from leantts.models.styletts2.card import Card, Model
from leantts.models.styletts2.inference import blend_with_previous, mix_styles, sample_style
from leantts.models.styletts2.style_encoder import MIN_STYLE_FRAMES
from leantts.models.styletts2.voice import Voice
from leantts.runtime.rng import KeyedRNG

logger = logging.getLogger(__name__)


class Sampling(Settings):
    """The style diffusion options of `Speaker.say`. The defaults are the original's."""

    alpha: float = Field(default=0.3, ge=0, le=1)
    beta: float = Field(default=0.7, ge=0, le=1)
    diffusion_steps: int = Field(default=5, ge=2, le=1000)
    guidance: float = Field(default=1.0, ge=0, le=1000)


def needs_reference(card: Card) -> bool:
    """Whether the model needs a reference recording: it has no voice and cannot sample one."""
    multispeaker = card.support is not None and card.support.sizes.multispeaker
    return not card.voices and (multispeaker or not card.has_trained("diffusion"))


class StyleSelector:
    """Gives a model's style vectors: from its voices, its style encoders or its diffusion."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._model, self._card, self._device = model, model.card, device
        self._support = model.support
        if self._support is not None:
            self._support.to(device).eval().requires_grad_(False)
        self._has_diffusion = self._card.has_trained("diffusion")
        if "diffusion" in self._card.untrained and self._card.current_habits():
            logger.warning(
                "This model's style diffusion was not trained, so it speaks in the stored voice "
                "or the reference as it is, and samples no styles."
            )

    def sampling(self, **options: float | None) -> Sampling:
        """Validate the user's diffusion options. Those that are None get their defaults."""
        given = {name: value for name, value in options.items() if value is not None}
        try:
            sampling = Sampling.model_validate(given)
        except ValidationError as error:
            raise LeanTTSError(f"Invalid setting. {describe(error)}.") from error
        if given and not self._has_diffusion:
            logger.warning("This model samples no styles, so it ignores %s.", ", ".join(given))
        return sampling

    @torch.no_grad()
    def voice(self, name: str | Path | None, like: str | Path | None) -> Voice | None:
        """The reference voice: the one called `name`, or that of the recording `like`.

        A model's style encoders encode it. A model without any clones it.
        None for a single-speaker model that has no stored voice and samples its styles.
        """
        if like is None:
            if name is None and not self._card.voices and not needs_reference(self._card):
                return None
            return find_voice(self._model, name)
        if name is not None:
            raise LeanTTSError("Give either --voice or --like, not both.")
        if self._support is None or not self._card.has_trained(
            "style_encoder", "predictor_encoder"
        ):
            return clone_voice(self._model, Path(like).expanduser())
        return Voice(self._support.style_of(reference_mel(like)[None].to(self._device)))

    @torch.no_grad()
    def style(
        self,
        tokens: Tensor,
        reference: Tensor | None,
        previous: Tensor | None,
        sampling: Sampling,
        rng: KeyedRNG,
    ) -> Tensor:
        """The style, shape (2 * style,), for the sentence `tokens`.

        Without diffusion it is `reference`. Otherwise a sampled style is blended with `previous`,
        the last sentence's, and then with `reference`.
        """
        if reference is not None and not (
            self._has_diffusion and (sampling.alpha or sampling.beta)
        ):
            return reference
        # `voice` gives None only for a model that samples.
        assert self._support is not None
        assert self._card.support is not None
        shape = (sampling.diffusion_steps, 2 * self._card.architecture.style)
        sampled = sample_style(
            self._model.network,
            self._support.diffusion,
            tokens,
            rng.fold_in("style").normal(shape, self._device)[0],
            reference,
            guidance=sampling.guidance,
            sigma_data=self._card.support.sigma_data,
        )
        sampled = blend_with_previous(sampled, previous)
        if reference is None:
            return sampled
        return mix_styles(sampled, reference, sampling.alpha, sampling.beta)


def reference_mel(path: str | Path) -> Tensor:
    """The mel, (bands, frames), of a recording without the silence at its ends."""
    speech = read_reference(Path(path).expanduser())
    # A short clip is repeated, since added silence would become part of its style.
    speech = np.resize(speech, max(len(speech), MIN_STYLE_FRAMES * HOP))
    return model_mel(torch.from_numpy(speech))
