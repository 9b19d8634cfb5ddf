"""Audio files in and out, as mono float32 samples between -1 and 1."""

import math
import re
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import soxr

from leantts.errors import LeanTTSError
from leantts.store.atomic import atomic_file

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".aiff", ".aif", ".caf"),
    *(".m4a", ".mp3", ".ogg", ".opus", ".aac", ".wma", ".webm", ".mp4"),
)

_WRITTEN_FORMATS = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_16"),
    ".mp3": ("MP3", "MPEG_LAYER_III"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
_BLOCK_FRAMES = 1 << 16
# Headers of lossy formats only estimate the length.
_LEAST_SHARE_OF_DECLARED = 0.95
# A program that writes to a pipe cannot know the size, and declares about 2 or 4 GiB.
_UNKNOWN_SIZE = 0x7F000000
_TRUNCATED = "is cut short or damaged. Copy or export it again"


class AudioError(LeanTTSError):
    """A file that cannot be used. `problem` completes a sentence that begins with its name."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}.")
        self.problem = problem


def read_audio(path: str | Path, *, max_seconds: float = math.inf) -> tuple[np.ndarray, int]:
    """The samples of a file, with its channels averaged, and their rate in Hz.

    A file longer than `max_seconds` is refused before it is all in memory.
    """
    path = Path(path)
    try:
        with path.open("rb") as file:
            empty = not file.read(1)
    except FileNotFoundError:
        raise AudioError(path, "does not exist. Check the path") from None
    except OSError as error:
        raise AudioError(path, f"cannot be opened ({error.strerror}). Check the path") from error
    if empty:
        raise AudioError(path, "is an empty file. Copy or export it again")
    try:
        sound = soundfile.SoundFile(path)
    except soundfile.LibsndfileError:
        blocks, rate = _decode_with_ffmpeg(path, max_seconds)
    else:
        with sound:
            blocks, rate = _decode_with_libsndfile(path, sound, max_seconds)
    if not blocks:
        raise AudioError(path, "holds no samples. Record or export it again")
    samples = np.concatenate(blocks)
    if not np.isfinite(samples).all():
        raise AudioError(path, "holds samples that are not finite numbers. Export it again")
    return samples, rate


def _check_length(path: Path, seconds: float, max_seconds: float) -> None:
    if seconds > max_seconds:
        raise AudioError(path, f"is longer than {max_seconds:g} s. Cut it into sentences")


def _decode_with_libsndfile(
    path: Path, sound: soundfile.SoundFile, max_seconds: float
) -> tuple[list[np.ndarray], int]:
    blocks, frames = [], 0
    try:
        while len(block := sound.read(_BLOCK_FRAMES, dtype="float32", always_2d=True)):
            blocks.append(block.mean(axis=1))
            frames += len(block)
            _check_length(path, frames / sound.samplerate, max_seconds)
    except soundfile.LibsndfileError as error:
        raise AudioError(path, _TRUNCATED) from error
    # libsndfile reads what is left of a truncated WAV or AIFF, and says so only in its log.
    sizes = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    chunk_is_short = sizes is not None and int(sizes[2]) + 64 < int(sizes[1]) < _UNKNOWN_SIZE
    if chunk_is_short or frames < _LEAST_SHARE_OF_DECLARED * sound.frames:
        raise AudioError(path, _TRUNCATED)
    return blocks, sound.samplerate


def _decode_with_ffmpeg(path: Path, max_seconds: float) -> tuple[list[np.ndarray], int]:
    import av  # Slow to load, and most files never need it.

    blocks, frames = [], 0
    try:
        with path.open("rb") as file, av.open(file, "r") as container:
            if not container.streams.audio:
                raise AudioError(path, "has no sound track. Name an audio file")
            stream = container.streams.audio[0]
            rate = stream.rate
            to_float = av.AudioResampler(format="fltp", rate=rate)
            for frame in container.decode(stream):
                for converted in to_float.resample(frame):
                    blocks.append(converted.to_ndarray().mean(axis=0))
                    frames += converted.samples
                _check_length(path, frames / rate, max_seconds)
    except (av.FFmpegError, OSError) as error:
        problem = "is damaged, or not audio in a known format. Export it as WAV or FLAC"
        raise AudioError(path, problem) from error
    return blocks, rate


def resample(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    return samples if rate == new_rate else soxr.resample(samples, rate, new_rate)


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
    path = Path(path)
    check_writable(path)
    container, encoding = _WRITTEN_FORMATS[path.suffix.lower()]
    samples = np.clip(samples, -1, 1)
    try:
        with (
            atomic_file(path) as draft,
            soundfile.SoundFile(draft, "w", rate, 1, encoding, format=container) as sound,
        ):
            # The Vorbis encoder puts each write on the stack, and crashes on a long one.
            for start in range(0, len(samples), _BLOCK_FRAMES):
                sound.write(samples[start : start + _BLOCK_FRAMES])
    except (OSError, soundfile.LibsndfileError) as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError | soundfile.LibsndfileError) -> LeanTTSError:
    cause = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
    return LeanTTSError(f"Cannot write {path}: {cause}. Choose another place or format.")
