"""The voices that an export holds, each with a fixed style in place of encoders and diffusion."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from leantts.adaptation.starting_style import TYPICAL_PHONEMES
from leantts.catalog.voices import find_voice
from leantts.exporting.check import sample_tokens
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.voice import Voice
from leantts.runtime.rng import KeyedRNG
from leantts.synthesis.styles import Sampling, StyleSelector

logger = logging.getLogger(__name__)

# Kokoro has a style for each number of phonemes that it can speak at once.
_ROWS = 510
_SAMPLED_STYLES = 8


def fixed_voices(model: Model, like: Path | None, added: str | Path | None) -> dict[str, Voice]:
    """The voices to export, by a name safe for a file, the default first.

    These are the stored voices, and `added` or that of the recording `like`. A single-speaker model
    with none of them gets the mean of several sampled styles.
    """
    selector = StyleSelector(model, torch.device("cpu"))
    voices = [(name, find_voice(model, name)) for name in model.card.voices]
    # This refuses a model that has no voice, and was given no recording to take one from.
    default = selector.voice(added, like)
    if default is None:
        tokens = sample_tokens(model.card)[-1][:-1]
        samples = [
            selector.style(tokens, None, None, Sampling(), KeyedRNG((seed,)))
            for seed in range(_SAMPLED_STYLES)
        ]
        voices = [("sampled", Voice(torch.stack(samples).mean(0, keepdim=True)))]
    elif added in model.card.voices:
        voices.sort(key=lambda pair: pair[0] != added)
    elif given := like or added:
        is_file = Path(given).expanduser().is_file()
        voices.insert(0, (Path(given).stem if is_file else str(given), default))
    if model.card.has_trained("diffusion"):
        logger.warning("The export has no style diffusion: each voice keeps to one style.")

    named: dict[str, Voice] = {}
    for name, voice in voices:
        # A speaker's name can be any text, and some file systems ignore case.
        plain = re.sub(r"[^\w-]+", "_", name)[:60] or "voice"
        while plain.casefold() in map(str.casefold, named):
            plain += "_"
        named[plain] = replace(voice, styles=voice.style_for(TYPICAL_PHONEMES)[None])
    return named


def voice_pack(voice: Voice) -> Tensor:
    """A fixed voice's style in the shape of Kokoro's voices, (510, 1, 2 * style)."""
    return voice.styles.expand(_ROWS, 1, -1).contiguous()
