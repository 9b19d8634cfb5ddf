"""Saving one voice of a model as a `.voice` file."""

from pathlib import Path

import torch

from leantts.catalog.folder import require_new_file
from leantts.catalog.resolve import open_model
from leantts.catalog.voice_file import SUFFIX, write_voice_file
from leantts.errors import LeanTTSError
from leantts.models.styletts2.support import STYLE_MODULES
from leantts.synthesis.speaker import require_speech
from leantts.synthesis.styles import StyleSelector


def export_voice(
    name: str | Path, out: Path, like: Path | None = None, voice: str | Path | None = None
) -> str:
    """Write `voice`, or the voice of the recording `like`, to `out`. Returns a report."""
    if out.suffix.lower() != SUFFIX:
        raise LeanTTSError(f"A voice file's name ends in {SUFFIX}, as in -o me{SUFFIX}.")
    require_new_file(out)
    if like is None and voice is None:
        raise LeanTTSError("Name the voice to save, with --like or --voice.")
    model = open_model(name, STYLE_MODULES)
    require_speech(model.card)
    found = StyleSelector(model, torch.device("cpu")).voice(voice, like)
    assert found is not None
    write_voice_file(out, found, model)
    return f"Wrote {out}. Give it as --voice, with the same model."
