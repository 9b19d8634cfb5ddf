"""Audio files in and out, as mono float32 samples between -1 and 1."""

import os
from pathlib import Path

import numpy as np
import soundfile
import soxr

from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file

_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}


def read_audio(path: str | Path) -> tuple[np.ndarray, int]:
    """The samples of a file, with its channels averaged, and their rate in Hz."""
    path = Path(path)
    if not path.is_file():
        raise LeanTTSError(f"There is no audio file at {path}. Check the path.")
    try:
        channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise LeanTTSError(f"Cannot read {path}: {error.error_string}") from error
    return channels.mean(axis=1), rate


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


def check_writable(path: str | Path) -> None:
    """Raise now what `write_audio` would raise after the work is done. Creates nothing."""
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112
        raise LeanTTSError(f"{path} is a folder. Name a file, such as {path / 'speech.wav'}.")
    if path.suffix.lower() not in _FORMATS:
        raise LeanTTSError(
            f"Cannot tell an audio format from the name {path}. "
            f"End it with one of {', '.join(_FORMATS)}."
        )


def write_audio(path: str | Path, samples: np.ndarray, rate: int) -> None:
    path = Path(path)
    check_writable(path)
    container, encoding = _FORMATS[path.suffix.lower()]
    with atomic_file(path) as draft:
        soundfile.write(draft, np.clip(samples, -1, 1), rate, encoding, format=container)
