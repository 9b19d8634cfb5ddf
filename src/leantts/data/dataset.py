"""A prepared dataset on disk: checked clips and their text, for any model.

The folder holds `dataset.json` and `audio/<id>.flac`, and no path, so it can be moved.
"""

import hashlib
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from pydantic import BaseModel, Field, ValidationError

from leantts.errors import LeanTTSError

DEFAULT_SPEAKER = "default"
INDEX_NAME = "dataset.json"
AUDIO_FOLDER = "audio"
VERSION = 1
_FORMAT = "leantts-dataset"


@dataclass(frozen=True)
class Clip:
    """`id` is a digest of the samples and the text. `phonemized` says that the text is IPA."""

    id: str
    audio: Path
    text: str
    speaker: str
    seconds: float
    phonemized: bool


@dataclass(frozen=True)
class Dataset:
    clips: Sequence[Clip]
    language: str


@dataclass(frozen=True)
class Rejection:
    """A recording that was left out. `line` is its line in the list, if a list named it."""

    file: str
    line: int | None
    reason: str

    def __str__(self) -> str:
        return f"{self.file}{f' (line {self.line})' if self.line else ''}: {self.reason}"


class _Versioned(BaseModel):
    format: str
    version: int


class _StoredClip(BaseModel):
    id: str = Field(pattern="^[0-9a-f]+$")
    text: str
    speaker: str
    seconds: float
    phonemized: bool


class _Index(_Versioned):
    language: str
    clips: list[_StoredClip] = Field(min_length=1)
    rejected: list[Rejection]


def is_dataset(folder: Path) -> bool:
    """Whether leantts wrote this folder. A damaged index counts, so that it can be named."""
    try:
        with (folder / INDEX_NAME).open("rb") as index:
            return f'"{_FORMAT}"'.encode() in index.read(200)
    except OSError:
        return False


def store_audio(folder: Path, samples: np.ndarray, rate: int, text: str) -> tuple[str, Path]:
    """Write a clip's audio into a dataset folder, and return the clip's id and the file."""
    # Float and lossy files may pass full scale; turning them down loses less than clipping.
    peak = max(float(np.abs(samples).max()), 1.0)
    # 24 bits keep quiet recordings whole, and FLAC spends nothing on bits that are always zero.
    levels = np.rint(samples / peak * 2**23).clip(-(2**23), 2**23 - 1).astype("<i4")
    digest = hashlib.sha256(f"{rate}\n{text}\n".encode() + levels.tobytes()).hexdigest()[:20]
    # Encoded in memory, so that a full disk is an OSError that says so.
    encoded = io.BytesIO()
    soundfile.write(encoded, levels << 8, rate, "PCM_24", format="FLAC")
    path = _audio_path(folder, digest)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encoded.getbuffer())
    return digest, path


def write_index(folder: Path, dataset: Dataset, rejected: Sequence[Rejection]) -> None:
    index = _Index(
        format=_FORMAT,
        version=VERSION,
        language=dataset.language,
        clips=[_StoredClip.model_validate(clip, from_attributes=True) for clip in dataset.clips],
        rejected=list(rejected),
    )
    (folder / INDEX_NAME).write_text(index.model_dump_json(indent=1) + "\n", encoding="utf-8")


def read_dataset(folder: Path) -> tuple[Dataset, list[Rejection]]:
    """The dataset in a folder, and what its preparation left out."""
    content = (folder / INDEX_NAME).read_bytes()
    try:
        version = _Versioned.model_validate_json(content).version
        if version > VERSION:
            raise LeanTTSError(
                f"{folder} is a dataset of version {version}, and this leantts reads up to "
                f"{VERSION}. Upgrade leantts, or prepare the recordings again."
            )
        index = _Index.model_validate_json(content)
    except ValidationError as error:
        raise LeanTTSError(
            f"{folder / INDEX_NAME} is damaged ({error.errors()[0]['msg']}). "
            "Prepare the recordings again."
        ) from error
    folder = folder.resolve()
    clips = [Clip(audio=_audio_path(folder, clip.id), **dict(clip)) for clip in index.clips]
    if missing := [clip.audio for clip in clips if not clip.audio.is_file()]:
        raise LeanTTSError(
            f"The dataset lacks {len(missing)} of its {len(clips)} audio files, such as "
            f"{missing[0]}. Copy the whole folder, or prepare the recordings again."
        )
    return Dataset(clips, index.language), index.rejected


def _audio_path(folder: Path, clip_id: str) -> Path:
    return folder / AUDIO_FOLDER / f"{clip_id}.flac"
