"""Finds a StyleTTS 2 voice: stored in the model, in a voice file, or a blend."""

import io
import math
import re
import zipfile
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from leantts.audio.io import AUDIO_SUFFIXES
from leantts.catalog.voice_file import SUFFIX, language_of_voice_file, read_voice_file
from leantts.config import parse_path
from leantts.errors import LeanTTSError
from leantts.formats.styletts2.kokoro import KOKORO, ONNX_REPO
from leantts.formats.torch_files import read_torch_file
from leantts.models.styletts2.card import Card, Model
from leantts.models.styletts2.voice import Voice, blend
from leantts.store.cache import built_in, download
from leantts.text.languages import KOKORO_LANGUAGES

_KOKORO_SHAPE = (510, 1, 256)
# A voice in 64-bit floats, with room for its header.
_MOST_NPY_BYTES = 9 * math.prod(_KOKORO_SHAPE)
# A letter for the language and one for the sex: af_heart, bm_george.
_KOKORO_NAME = re.compile(r"[a-z][fm]_[a-z]+")

# Those of v1.0, which its makers publish.
_KOKORO_VOICES = {
    "af": "alloy aoede bella heart jessica kore nicole nova river sarah sky",
    "am": "adam echo eric fenrir liam michael onyx puck santa",
    **{"bf": "alice emma isabella lily", "bm": "daniel fable george lewis"},
    **{"ef": "dora", "em": "alex santa", "ff": "siwis", "hf": "alpha beta", "hm": "omega psi"},
    **{"if": "sara", "im": "nicola", "jf": "alpha gongitsune nezumi tebukuro", "jm": "kumo"},
    **{"pf": "dora", "pm": "alex santa", "zf": "xiaobei xiaoni xiaoxiao xiaoyi"},
    "zm": "yunjian yunxi yunxia yunyang",
}


def find_voice(model: Model, wanted: str | Path | None) -> Voice:
    """The voice that `wanted` names: a name, a file, or a blend such as `af_heart:2,am_eric:1`.

    None means the model's default voice.
    """
    card = model.card
    if wanted is None and not card.voices:
        raise LeanTTSError(f"No voice was named. {_own_voices(card)}")
    wanted = next(iter(card.voices)) if wanted is None else str(wanted)
    parts = _parts(card, wanted)
    if not 0 < sum(weight for _, weight in parts) < math.inf:
        raise LeanTTSError(f"The weights in the voice {wanted!r} must add up to more than 0.")
    return blend([_single(model, name) for name, _ in parts], [weight for _, weight in parts])


def voice_language(card: Card, wanted: str | Path | None) -> str | None:
    """The language that the name of one of Kokoro's voices, or of its file, stands for.

    A `.voice` file says its own, and a blend has that of its heaviest voice. None means the
    model's language.
    """
    if wanted is None:
        return None
    name, _ = max(_parts(card, str(wanted)), key=lambda part: part[1])
    path, member = _file_and_member(name)
    if name not in card.voices and path.suffix.lower() == SUFFIX and path.is_file():
        return language_of_voice_file(path)
    stem = (member or path.stem).lower()
    is_kokoros = name not in card.voices and _KOKORO_NAME.match(stem)
    return KOKORO_LANGUAGES.get(stem[0]) if is_kokoros else None


def downloadable_voices(card: Card) -> list[str]:
    """The names of the published voices that a model can use besides its own."""
    if card.base.name != KOKORO.name:
        return []
    names = (f"{kind}_{name}" for kind, names in _KOKORO_VOICES.items() for name in names.split())
    return [name for name in names if name not in card.voices]


def _own_voices(card: Card) -> str:
    if card.voices:
        return f"This model has: {', '.join(card.voices)}."
    return "This model has no stored voice. Give a recording of one with --like AUDIO."


def _parts(card: Card, wanted: str) -> list[tuple[str, float]]:
    if wanted in card.voices or parse_path(wanted).is_file():
        return [(wanted, 1.0)]
    return [_weighted(part.strip()) for part in wanted.split(",")]


def _weighted(part: str) -> tuple[str, float]:
    match = re.fullmatch(r"(.+?)\s*:\s*(\d+\.?\d*|\.\d+)", part)
    return (match[1], float(match[2])) if match else (part, 1.0)


def _file_and_member(name: str) -> tuple[Path, str | None]:
    """The path that a name may be, and the voice that FILE:NAME chooses in an archive."""
    archive, _, member = name.rpartition(":")
    if not parse_path(name).is_file() and archive and parse_path(archive).is_file():
        return parse_path(archive), member.strip()
    return parse_path(name), None


def _single(model: Model, name: str) -> Voice:
    card = model.card
    if name in card.voices:
        return Voice(torch.tensor([card.voices[name]]), post_filter=model.post_filters.get(name))
    path, member = _file_and_member(name)
    if path.suffix.lower() in AUDIO_SUFFIXES:
        raise LeanTTSError(
            f"{name} is a recording, not a voice. To speak in its voice, with its speaker's "
            f"consent, give --like {name}."
        )
    if path.suffix.lower() == SUFFIX and path.is_file():
        return read_voice_file(path, model)
    if not path.is_file() and card.base.name == KOKORO.name and _KOKORO_NAME.fullmatch(name):
        try:
            with built_in(name) if name in downloadable_voices(card) else nullcontext():
                path = download(ONNX_REPO, f"voices/{name}.bin")
        except LeanTTSError as error:
            raise LeanTTSError(f"{error} If you have {name}.bin, give its path.") from error
    if not path.is_file():
        raise LeanTTSError(f"There is no voice or voice file {name!r}. {_own_voices(card)}")
    if card.base.name != KOKORO.name:
        raise LeanTTSError(
            f"Voice files are read as Kokoro's, but this model descends from {card.base.name}. "
            f"{_own_voices(card)}"
        )
    return Voice(_read_kokoro_voice(path, member), voice_language(card, name))


def _read_kokoro_voice(path: Path, member: str | None) -> Tensor:
    styles = None
    is_torch = path.suffix.lower() in (".pt", ".pth")
    if not is_torch and zipfile.is_zipfile(path):
        styles = _from_archive(path, member)
    elif member is not None:
        raise LeanTTSError(f"{path} is no archive of voices. Leave :{member} out.")
    elif is_torch:
        styles = read_torch_file(path)
    elif path.stat().st_size == 4 * math.prod(_KOKORO_SHAPE):
        styles = torch.from_numpy(np.fromfile(path, dtype="<f4").reshape(_KOKORO_SHAPE))
    if (
        not isinstance(styles, Tensor)
        or styles.shape != _KOKORO_SHAPE
        or not styles.isfinite().all()
    ):
        raise LeanTTSError(
            f"{path} is not a Kokoro voice, which is a .bin or .pt file of 510 x 1 x 256 numbers. "
            "A style made for another base would give noise."
        )
    return styles.detach().float().squeeze(1)


def _from_archive(path: Path, name: str | None) -> Tensor | None:
    """A voice of an npz file, such as kokoro-onnx's `voices-v1.0.bin`. None if it is unreadable."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = [each[:-4] for each in archive.namelist() if each.endswith(".npy")]
            if not names:
                return None
            if name is None and len(names) == 1:
                name = names[0]
            if name not in names:
                raise LeanTTSError(
                    f"{path} holds these voices: {', '.join(names[:200])}. "
                    f"Choose one, as in {path}:{names[0]}"
                )
            with archive.open(f"{name}.npy") as member:
                content = io.BytesIO(member.read(_MOST_NPY_BYTES))
        return torch.from_numpy(np.load(content, allow_pickle=False).astype(np.float32))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, MemoryError):
        return None
