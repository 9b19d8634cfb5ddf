"""The cache of a vocoder's audio: short recordings whole, and long ones in pieces."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
import soxr

from leantts.audio.io import AudioError, TooLongError, read_audio, resample, stream_audio
from leantts.data.dataset import DEFAULT_SPEAKER, Clip
from leantts.store.atomic import atomic_file, atomic_folder
from leantts.store.cache import cache_folder

_MOST_UNCUT_SECONDS = 30
_PIECE_SECONDS = 10
_MOST_WHOLE_SECONDS = 3600
_ID_LENGTH = 20
_SILENT = "is silent from end to end. Record it again"


class Resampled:
    """Keeps each clip at the model's rate, in a file that a segment can be read from."""

    def __init__(self, rate: int, segment: int) -> None:
        self._rate, self._folder = rate, cache_folder("features") / f"audio-{rate}"
        # A last piece may be half as long, and must still hold a segment.
        self._piece_samples = max(_PIECE_SECONDS * rate, 2 * segment)
        self.unknown_symbols: Counter[str] = Counter()

    def features_file(self, clip: Clip) -> Path:
        is_piece = clip.audio.parent.parent == self._folder
        return clip.audio if is_piece else self._whole_file(clip.id, clip.audio)

    def whole_clip_of(self, audio: Path) -> Clip:
        digest = _digest_of(audio)
        return _clip(digest, audio, self._whole_file(digest, audio))

    def clips_of(self, audio: Path) -> list[Clip]:
        """Clips are drawn equally often and held out whole, so a long recording makes many."""
        digest = _digest_of(audio)
        folder = self._folder / f"{digest}-{self._piece_samples}"
        if not folder.exists():
            with suppress(TooLongError):
                # The resampled length decides, so that it is the same with and without the cache.
                file = self._whole_file(digest, audio, _MOST_UNCUT_SECONDS + 1)
                if (clip := _clip(digest, audio, file)).seconds <= _MOST_UNCUT_SECONDS:
                    return [clip]
            self._cut(audio, folder)
        return [_clip(_piece_id(piece), piece, piece) for piece in sorted(folder.glob("[0-9]*"))]

    def _whole_file(self, digest: str, audio: Path, seconds: float = _MOST_WHOLE_SECONDS) -> Path:
        path = self._folder / f"{digest}.flac"
        if not path.exists():
            samples = resample(*read_audio(audio, max_seconds=seconds), self._rate)
            if not samples.any():
                raise AudioError(audio, _SILENT)
            with atomic_file(path) as draft:
                self._write(draft, samples)
        return path

    def _cut(self, audio: Path, folder: Path) -> None:
        # Messages name a clip by its file, so that says where the piece came from.
        origin = re.sub(r"\W+", "_", audio.stem)[:40]
        with atomic_folder(folder) as draft:
            for index, samples in enumerate(self._pieces(audio)):
                if samples.any():
                    start = index * self._piece_samples // self._rate
                    self._write(draft / f"{start:07d}s-{origin}.flac", samples)
            if not any(draft.iterdir()):
                raise AudioError(audio, _SILENT)

    def _pieces(self, audio: Path) -> Iterator[np.ndarray]:
        size, held = self._piece_samples, np.zeros(0, np.float32)
        for samples in self._blocks(audio):
            held = np.concatenate([held, samples])
            while len(held) >= size + size // 2:
                yield held[:size]
                held = held[size:]
        yield held

    def _blocks(self, audio: Path) -> Iterator[np.ndarray]:
        stream = None
        for samples, rate in stream_audio(audio):
            if stream is None and rate != self._rate:
                stream = soxr.ResampleStream(rate, self._rate, 1)
            yield samples if stream is None else stream.resample_chunk(samples)
        if stream is not None:
            yield stream.resample_chunk(np.zeros(0, np.float32), last=True)

    def _write(self, path: Path, samples: np.ndarray) -> None:
        peak = max(1.0, np.abs(samples).max())
        soundfile.write(path, samples / peak, self._rate, "PCM_24", format="FLAC")


def _digest_of(audio: Path) -> str:
    with audio.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_ID_LENGTH]


def _piece_id(piece: Path) -> str:
    """Without the recording's name, which may change between the sittings of a run."""
    start = piece.name.partition("-")[0]
    return hashlib.sha256(f"{piece.parent.name} {start}".encode()).hexdigest()[:_ID_LENGTH]


def _clip(name: str, audio: Path, resampled: Path) -> Clip:
    seconds = soundfile.info(resampled).duration
    return Clip(name, audio, "", DEFAULT_SPEAKER, seconds, phonemized=False)
