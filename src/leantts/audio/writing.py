"""Writes audio files, in the format that their suffix names."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile
import soxr

from leantts.audio.io import Block
from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file

_WRITTEN_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_BLOCK_FRAMES = 1 << 16
# Its header counts bytes in 32 bits.
_MOST_WAV_FRAMES = 2**31 - 64


def check_writable(path: str | Path) -> None:
    """Raise now what `write_audio` would raise once the work is done. Leaves nothing behind."""
    path = Path(path)
    try:
        if path.is_dir():
            raise LeanTTSError(f"{path} is a folder. Name a file, such as {path / 'speech.wav'}.")
        if path.suffix.lower() not in _WRITTEN_FORMATS:
            raise LeanTTSError(
                f"The name {path} gives no audio format that leantts writes. "
                f"End it with one of {', '.join(_WRITTEN_FORMATS)}."
            )
        # Permission bits do not tell of read-only mounts, so try it.
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _cannot_write(path, error) from error


def write_audio(path: str | Path, samples: np.ndarray, rate: int) -> None:
    """Write the format that the suffix names, clipped to full scale. Makes missing folders."""
    write_blocks(path, [(samples, rate)])


def write_blocks(path: str | Path, blocks: Iterable[Block]) -> float:
    """`write_audio`, a block at a time. There must be one. Returns the length in seconds."""
    path = Path(path)
    check_writable(path)
    container, encoding = _WRITTEN_FORMATS[path.suffix.lower()]
    blocks = iter(blocks)
    first, rate = next(blocks)
    parts: Iterable[np.ndarray] = chain([first], (samples for samples, _ in blocks))
    if encoding == "OPUS" and rate not in _OPUS_RATES:
        parts, rate = _resampled(parts, rate, _OPUS_RATES[-1]), _OPUS_RATES[-1]
    frames = 0
    try:
        with (
            atomic_file(path) as draft,
            soundfile.SoundFile(draft, "w", rate, 1, encoding, format=container) as sound,
        ):
            for samples in parts:
                frames += len(samples)
                if container == "WAV" and frames > _MOST_WAV_FRAMES:
                    raise LeanTTSError(f"That is too long for a WAV file. End {path} with .flac.")
                # The Vorbis encoder puts each write on the stack, and crashes on a long one.
                for start in range(0, len(samples), _BLOCK_FRAMES):
                    sound.write(np.clip(samples[start : start + _BLOCK_FRAMES], -1, 1))
    except (OSError, soundfile.LibsndfileError) as error:
        raise _cannot_write(path, error) from error
    return frames / rate


def _resampled(parts: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    stream = soxr.ResampleStream(rate, new_rate, 1)
    for samples in parts:
        yield stream.resample_chunk(samples.astype(np.float32, copy=False))
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def _cannot_write(path: Path, error: OSError | soundfile.LibsndfileError) -> LeanTTSError:
    cause = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
    return LeanTTSError(f"Cannot write {path}: {cause}. Choose another place or format.")
