"""Recordings for a vocoder, which has no use for transcripts."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from leantts.audio.io import AudioError, read_audio, resample
from leantts.data.dataset import DEFAULT_SPEAKER, INDEX_NAME, Clip, Dataset, Rejection, is_dataset
from leantts.data.locate import AudioFinder, has_audio_suffix
from leantts.data.prepare import open_source, require_source
from leantts.data.rows import split_rows
from leantts.errors import LeanTTSError
from leantts.progress import track
from leantts.store.atomic import atomic_file
from leantts.store.cache import cache_folder
from leantts.text.files import read_text

logger = logging.getLogger(__name__)

_MOST_SECONDS = 3600
_PROBLEMS_SHOWN = 20


class Resampled:
    """Keeps each recording at the model's rate, in a file that a segment can be read from."""

    def __init__(self, rate: int) -> None:
        self._rate, self._folder = rate, cache_folder("features") / f"audio-{rate}"
        self.unknown_symbols: Counter[str] = Counter()

    def features_file(self, clip: Clip) -> Path:
        return self._file(clip.id, clip.audio)

    def clip_of(self, audio: Path) -> Clip:
        with audio.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:20]
        seconds = soundfile.info(self._file(digest, audio)).duration
        return Clip(digest, audio, "", DEFAULT_SPEAKER, seconds, phonemized=False)

    def _file(self, digest: str, audio: Path) -> Path:
        path = self._folder / f"{digest}.flac"
        if not path.exists():
            samples = resample(*read_audio(audio, max_seconds=_MOST_SECONDS), self._rate)
            if not samples.any():
                raise AudioError(audio, "is silent from end to end. Record it again")
            with atomic_file(path) as draft:
                peak = max(1.0, np.abs(samples).max())
                soundfile.write(draft, samples / peak, self._rate, "PCM_24", format="FLAC")
        return path


def open_recordings(source: str | Path, rate: int, language: str | None) -> Dataset:
    """A dataset, every recording in a folder, or those that the lines of a list name."""
    require_source(source)
    source = Path(source).expanduser()
    if is_dataset(source.parent if source.name == INDEX_NAME else source):
        return open_source(source, language)
    store, clips, problems = Resampled(rate), dict[str, Clip](), []
    for item in track(list(_named_by(source)), "Reading recordings"):
        try:
            if isinstance(item, Path):
                clip = store.clip_of(item)
                clips.setdefault(clip.id, clip)
            else:
                problems.append(str(item))
        except AudioError as error:
            problems.append(str(error))
    if (more := len(problems) - _PROBLEMS_SHOWN) > 0:
        problems[_PROBLEMS_SHOWN:] = [f"{more} more."]
    if not clips:
        advice = "Name a folder of recordings, or a list with the path of one on each line."
        raise LeanTTSError("\n  ".join([f"{source} has no usable recording. {advice}", *problems]))
    for problem in problems:
        logger.warning("Left out %s", problem)
    return Dataset(list(clips.values()), language or "en-us")


def _named_by(source: Path) -> Iterator[Path | Rejection]:
    if source.is_dir():
        for path in sorted(source.rglob("*")):
            hidden = any(part.startswith(".") for part in path.relative_to(source).parts)
            if has_audio_suffix(path.name) and path.is_file() and not hidden:
                yield path
        return
    if has_audio_suffix(source.name):
        yield source
        return
    finder, text = AudioFinder(source.parent), read_text(source, "en")
    lines = text.split("\n")
    for row in split_rows(text, lambda cell: finder.find(cell) is not None)[0]:
        # A path alone may hold what looks like a separator.
        found = filter(None, map(finder.find, [lines[row.line - 1].strip(), *row.cells]))
        missing = "No such recording. Correct the path, which starts from the list's folder."
        yield next(found, None) or Rejection(row.cell(0)[:200], row.line, missing)
