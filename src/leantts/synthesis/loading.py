"""`leantts.load`, and the table that says how each model family speaks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from leantts.catalog.families import family_of, require_family
from leantts.catalog.resolve import DEFAULT_MODEL, open_any
from leantts.errors import LeanTTSError
from leantts.models.base import AnyModel
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.support import STYLE_MODULES
from leantts.models.tacotron2.card import TacotronModel
from leantts.models.waveglow.card import WaveGlowModel
from leantts.runtime.device import choose_device
from leantts.runtime.memory import keep_no_cpu_kernels
from leantts.synthesis.speaker import Speaker
from leantts.synthesis.tacotron import TacotronSpeaker
from leantts.synthesis.vocoder import Vocoder

# The speaker class of each family that makes waveforms itself, and of each that makes mel
# spectrograms for a vocoder. A family that is in neither table does not speak.
_END_TO_END: dict[type[AnyModel], Callable[[Any, torch.device], Speaker]] = {Model: Speaker}
_WITH_VOCODER: dict[type[AnyModel], Callable[[Any, Vocoder, torch.device], Speaker]] = {
    TacotronModel: TacotronSpeaker
}


# Cloning a voice takes gradients through the weights.
@torch.inference_mode(False)
def load(
    model: str | Path = DEFAULT_MODEL, *, vocoder: str | Path | None = None, device: str = "auto"
) -> Speaker:
    """Load a run or model folder, a checkpoint, a hub id, or a published model by name.

    A Tacotron 2 needs a WaveGlow as its `vocoder`.
    """
    chosen = choose_device(device)
    if chosen.type == "cpu":
        keep_no_cpu_kernels()
    opened = open_any(model, STYLE_MODULES)
    kind = type(opened)
    title = family_of(kind).title
    if kind in _END_TO_END:
        if vocoder is not None:
            raise LeanTTSError(f"{model} is a {title} model. Leave --vocoder out.")
        return _END_TO_END[kind](opened, chosen)
    if kind in _WITH_VOCODER:
        if vocoder is None:
            raise LeanTTSError(
                f"{model} is a {title}, which makes mels and no sound. It speaks with a WaveGlow: "
                "leantts say --vocoder WAVEGLOW."
            )
        network = require_family(open_any(vocoder, ()), WaveGlowModel, vocoder).network
        return _WITH_VOCODER[kind](opened, Vocoder(network, chosen), chosen)
    cure = "It does not read text. Give another --model."
    if kind is WaveGlowModel:
        cure = "Give it as --vocoder, with a Tacotron 2 as --model, or use: leantts vocode"
    raise LeanTTSError(f"{model} is a {title} model. {cure}")
