"""Setting up `quick` and `voice`."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from leantts.audio.io import read_audio, resample
from leantts.audio.mel import SAMPLE_RATE, model_mel
from leantts.catalog.folder import Model
from leantts.catalog.voices import find_voice
from leantts.config import override
from leantts.data.dataset import Dataset
from leantts.errors import LeanTTSError
from leantts.recipes.corpus import Corpus
from leantts.recipes.course import Course, largest_features, speakers_of
from leantts.recipes.extraction import Extractor
from leantts.recipes.learner import Learner
from leantts.recipes.quick.extraction import WarpExtractor
from leantts.recipes.quick.prosody import ProsodyPhase
from leantts.recipes.quick.settings import RECIPES
from leantts.recipes.quick.timbre import TimbrePhase
from leantts.training.phase import Phase

_DEFAULT_STEPS = 500
# The row of a Kokoro voice for a sentence of ordinary length.
_TYPICAL_PHONEMES = 90


class QuickCourse(Course):
    def __init__(
        self, name: str, base: Model, dataset: Dataset, changes: Mapping[str, Any], seed: int
    ) -> None:
        self.name, self.dataset, self._seed = name, dataset, seed
        self.settings = self._recipe = override(RECIPES[name], changes)
        self.batch_size = self._recipe.batch
        styles = starting_styles(base, dataset, self._recipe.start_voice)
        # Support modules would no longer suit a decoder and a predictor that move without them.
        self._base = Model(
            base.card.model_copy(update={"support": None, "untrained": ()}), base.network
        )
        self.learner = Learner(self._base, list(styles), styles)
        self._largest = largest_features(dataset, base.card)

    def phases(self, learner: Learner, corpus: Corpus) -> list[Phase]:
        kinds = (ProsodyPhase, TimbrePhase)
        return [kind(learner, self._recipe, corpus, self._largest, self._seed) for kind in kinds]

    def extractor(self) -> Extractor:
        style = self.learner.learned_styles([0])[0].detach()
        return WarpExtractor(self._base, style, self.dataset)

    def default_steps(self) -> int:
        return _DEFAULT_STEPS


def starting_styles(base: Model, dataset: Dataset, start_voice: str | None) -> dict[str, Tensor]:
    """By speaker. One that the base has a voice for goes on from there."""
    if {"predictor", "decoder"} & set(base.card.untrained):
        raise LeanTTSError(
            "This base cannot speak yet, so there is nothing to fine-tune. "
            "Go on with: leantts train --recipe stage2 --base ..."
        )
    styles = {}
    for name in speakers_of(dataset):
        start = start_voice or (name if name in base.card.voices else None)
        if start is None and base.support is not None and "style_encoder" in base.support:
            clip = max((c for c in dataset.clips if c.speaker == name), key=lambda c: c.seconds)
            samples = resample(*read_audio(clip.audio), SAMPLE_RATE)
            with torch.no_grad():
                # Repeated if need be, since the encoders need most of a second.
                styles[name] = base.support.style_of(
                    model_mel(torch.from_numpy(samples).repeat(1, math.ceil(1 / clip.seconds)))
                )[0]
        else:
            styles[name] = find_voice(base.card, start).style_for(_TYPICAL_PHONEMES)
    return styles
