"""The `.voice` file: one voice of one model, as a safetensors file with a card in its metadata."""

from pathlib import Path
from typing import Literal

from leantts.config import Settings
from leantts.errors import LeanTTSError
from leantts.models.styletts2.card import Model
from leantts.models.styletts2.post_filter import filter_shape
from leantts.models.styletts2.voice import Voice
from leantts.store.documents import read_described_tensors, write_tensors

SUFFIX = ".voice"
_MOST_BYTES = 2**24


class VoiceCard(Settings):
    """What a voice file says besides its tensors, `styles` and perhaps `post_filter`."""

    format: Literal["leantts-voice"] = "leantts-voice"
    version: int = 1
    # The `Model.fingerprint` of the weights that the voice was made for.
    model: str
    language: str | None = None


def write_voice_file(path: Path, voice: Voice, model: Model) -> None:
    tensors = {"styles": voice.styles}
    if voice.post_filter is not None:
        tensors["post_filter"] = voice.post_filter
    write_tensors(path, tensors, VoiceCard(model=model.fingerprint(), language=voice.language))


def language_of_voice_file(path: Path) -> str | None:
    return read_described_tensors(path, VoiceCard)[0].language


def read_voice_file(path: Path, model: Model) -> Voice:
    """The voice in `path`, which must have been made for `model`."""
    if path.stat().st_size > _MOST_BYTES:
        raise LeanTTSError(f"{path} is too large to be a voice file.")
    card, tensors = read_described_tensors(path, VoiceCard)
    if card.model != model.fingerprint():
        raise LeanTTSError(
            f"{path} was made for a model with other weights, and would not sound like its "
            "speaker. Give that --model, or clone the recording again with --like."
        )
    styles, post_filter = tensors.get("styles"), tensors.get("post_filter")
    sizes = model.card.architecture
    if (
        styles is None
        or styles.shape[1:] != (2 * sizes.style,)
        or not len(styles)
        or (post_filter is not None and post_filter.shape != filter_shape(sizes))
        or not all(tensor.isfinite().all() for tensor in tensors.values())
    ):
        raise LeanTTSError(f"{path} is damaged: its tensors are not those of a voice.")
    return Voice(styles.float(), card.language, post_filter)
