"""The style that each speaker starts from."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from leantts.adaptation.starting_style import TYPICAL_PHONEMES, is_low, low_style
from leantts.audio.io import read_audio, resample
from leantts.audio.mel import SAMPLE_RATE, model_mel
from leantts.catalog.voices import find_voice
from leantts.data.dataset import Clip, Dataset
from leantts.data.sampler import interleave_speakers, speakers_of
from leantts.errors import LeanTTSError
from leantts.models.styletts2.card import KOKORO_NAME, Model

_CLIPS_ANALYSED = 3


def starting_styles(base: Model, dataset: Dataset, start_voice: str | None) -> dict[str, Tensor]:
    """Each speaker's first style: `start_voice`, the base's voice of that name, or a guess."""
    if {"predictor", "decoder"} & set(base.card.untrained):
        raise LeanTTSError(
            "This base cannot speak yet, so there is nothing to fine-tune. "
            "Go on with: leantts train --recipe stage2 --base ..."
        )
    clips_of = defaultdict(list)
    for clip in interleave_speakers(dataset.clips):
        clips_of[clip.speaker].append(clip)
    return {
        name: _start(
            base,
            start_voice or (name if name in base.card.voices else None),
            clips_of[name][:_CLIPS_ANALYSED],
        )
        for name in speakers_of(dataset)
    }


def _samples(clips: Sequence[Clip]) -> np.ndarray:
    return np.concatenate([resample(*read_audio(clip.audio), SAMPLE_RATE) for clip in clips])


@torch.no_grad()
def _start(base: Model, voice: str | None, clips: Sequence[Clip]) -> Tensor:
    if voice is None and base.support is not None and "style_encoder" in base.support:
        wave = torch.from_numpy(_samples(clips))
        # Repeated if need be, since the encoders need most of a second.
        return base.support.style_of(model_mel(wave.repeat(1, math.ceil(SAMPLE_RATE / len(wave)))))[
            0
        ]
    is_kokoro = base.card.base.name == KOKORO_NAME and not base.card.trained_texts
    # The built-in voice is a woman's, and a short run from it would end less like a man.
    if voice is None and is_kokoro and is_low(_samples(clips)):
        return low_style()
    return find_voice(base, voice).style_for(TYPICAL_PHONEMES)
