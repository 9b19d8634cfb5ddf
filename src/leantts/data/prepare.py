"""Checks a user's recordings and transcripts, and writes the usable ones as a dataset."""

import hashlib
import logging
import math
import random
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leantts.audio.io import AudioError, read_audio
from leantts.data.dataset import (
    AUDIO_FOLDER,
    INDEX_NAME,
    VERSION,
    Clip,
    Dataset,
    Rejection,
    is_dataset,
    read_dataset,
    store_audio,
    write_index,
)
from leantts.data.lists import Entry
from leantts.data.sources import read_source
from leantts.errors import LeanTTSError
from leantts.progress import track
from leantts.store.atomic import atomic_folder
from leantts.store.cache import cache_folder
from leantts.text.alphabets import looks_like_ipa
from leantts.text.phonemes import DEFAULT_LANGUAGE, canonical_language

logger = logging.getLogger(__name__)

MAX_SECONDS = 30.0
MIN_SECONDS = 0.1
MAX_CHARACTERS = 600
MIN_RATE, MAX_RATE = 8_000, 192_000
_SILENT_SWING = 1e-3  # Peak to peak: -66 dBFS, below any speech that a microphone has caught.
_REJECTIONS_SHOWN = 20
_FEWEST_PER_SPEAKER = 3
_FINGERPRINT_NAME = "source.sha256"


@dataclass(frozen=True)
class Preparation:
    """How much was kept, and what was not."""

    clips: int
    seconds: float
    speakers: int
    rejected: list[Rejection]


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    language: str | None = None,
    phonemes: bool | None = None,
) -> Preparation:
    """Turn a list or a folder of recordings into a dataset at `out`, for any model.

    `language` is an espeak code, by default "en-us". `phonemes` says whether the transcripts
    are IPA already, which is otherwise detected. The originals are only read, and nothing but
    an earlier dataset is replaced.
    """
    source, out = _source_path(source), Path(out).expanduser()
    items: Sequence[Entry | Rejection]
    if is_dataset(source):
        earlier = open_source(source, language)
        language = earlier.language
        items = [Entry(c.audio.name, None, c.audio, c.text, c.speaker) for c in earlier.clips]
    else:
        language = canonical_language(language or DEFAULT_LANGUAGE)
        items = read_source(source, language)
    _check_replaceable(out, items)
    _write(source, items, out, language, phonemes)
    dataset, rejected = read_dataset(out)
    return Preparation(
        clips=len(dataset.clips),
        seconds=round(sum(clip.seconds for clip in dataset.clips), 3),
        speakers=len({clip.speaker for clip in dataset.clips}),
        rejected=rejected,
    )


def require_source(source: str | Path) -> None:
    """Refuse a missing or empty source at once, before a model is fetched for it."""
    path = _source_path(source)
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        read_source(path, DEFAULT_LANGUAGE)


def open_source(
    source: str | Path,
    language: str | None = None,
    root: Path | None = None,
    *,
    default_language: str = DEFAULT_LANGUAGE,
    until: float = math.inf,
) -> Dataset:
    """A prepared dataset, or a list or folder prepared into the cache when it has changed.

    Without `language`, a dataset keeps its own and anything else is in `default_language`. The
    paths of a list start from `root`, or else from its own folder. If `time.monotonic()` reaches
    `until`, the result is a fair sample of the clips.
    """
    source = _source_path(source)
    if is_dataset(source):
        dataset, _ = read_dataset(source)
        return replace(dataset, language=canonical_language(language)) if language else dataset

    language = canonical_language(language or default_language)
    items = read_source(source, language, root)
    # One folder for each source, so that editing a list does not fill the cache with copies.
    name = hashlib.sha256(bytes(source.resolve())).hexdigest()[:20]
    folder = cache_folder("datasets") / name
    fingerprint = _fingerprint(items)
    cached = _cached(folder, fingerprint)
    if cached is None and _write(source, items, folder, language, None, until):
        (folder / _FINGERPRINT_NAME).write_text(fingerprint)
    dataset, rejected = cached or read_dataset(folder)
    for line in _report(rejected):
        logger.warning("Left out %s", line)
    return replace(dataset, language=language)


def _source_path(source: str | Path) -> Path:
    path = Path(source).expanduser()
    return path.parent if path.name == INDEX_NAME and is_dataset(path.parent) else path


def _fingerprint(items: Sequence[Entry | Rejection]) -> str:
    digest = hashlib.sha256(f"{VERSION}".encode())
    for item in items:
        digest.update(ascii(item).encode())
        if isinstance(item, Entry) and item.audio.exists():
            status = item.audio.stat()
            digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()


def _cached(folder: Path, fingerprint: str) -> tuple[Dataset, list[Rejection]] | None:
    try:
        current = (folder / _FINGERPRINT_NAME).read_text() == fingerprint
        return read_dataset(folder) if current else None
    except (OSError, LeanTTSError):  # Never made, or partly cleaned away.
        return None


def _check_replaceable(out: Path, items: Sequence[Entry | Rejection]) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not is_dataset(out):
        raise LeanTTSError(f"{out} exists and is not a leantts dataset. Choose a new folder.")
    ours = re.compile(rf"{re.escape(INDEX_NAME)}|{AUDIO_FOLDER}(/[0-9a-f]{{20}}\.flac)?|\.DS_Store")
    for path in out.rglob("*"):
        if not ours.fullmatch(path.relative_to(out).as_posix()):
            raise LeanTTSError(
                f"Replacing the dataset {out} would delete {path}, which leantts did not write. "
                "Move it, or choose a new folder."
            )
    inside = out.resolve()
    if any(isinstance(item, Entry) and item.audio.is_relative_to(inside) for item in items):
        raise LeanTTSError(f"{out} holds the recordings to be read. Choose a new folder.")


def _write(
    source: Path,
    items: Sequence[Entry | Rejection],
    out: Path,
    language: str,
    phonemized: bool | None,
    until: float = math.inf,
) -> bool:
    """Returns whether there was time for every item."""
    texts = [item.text for item in items if isinstance(item, Entry)]
    # A short line may show no sign of being IPA, so its neighbours speak for it.
    mostly_ipa = 2 * sum(map(looks_like_ipa, texts)) > len(texts)

    def is_ipa(text: str) -> bool:
        if phonemized is not None:
            return phonemized
        return looks_like_ipa(text) or (mostly_ipa and text.islower())

    clips: dict[str, Clip] = {}
    rejected: list[Rejection] = []
    kept: Counter[str] = Counter()
    passed_over = 0
    if until < math.inf:
        items = random.Random(0).sample(items, len(items))
    try:
        with atomic_folder(out) as draft:
            for item in track(items, "Preparing clips"):
                if isinstance(item, Rejection):
                    rejected.append(item)
                elif kept[item.speaker] >= _FEWEST_PER_SPEAKER and time.monotonic() > until:
                    passed_over += 1
                elif isinstance(clip := _store(item, draft, is_ipa(item.text)), str):
                    rejected.append(Rejection(item.file, item.line, clip))
                elif clips.setdefault(clip.id, clip) is not clip:
                    reason = "It repeats an earlier clip and its text. Remove one of them."
                    rejected.append(Rejection(item.file, item.line, reason))
                else:
                    kept[clip.speaker] += 1
            if not clips:
                problems = "\n  ".join(_report(rejected))
                raise LeanTTSError(f"No clip in {source} can be used:\n  {problems}")
            write_index(draft, Dataset(list(clips.values()), language), rejected)
    except OSError as error:
        raise LeanTTSError(
            f"Cannot write the dataset {out}: {error.strerror}. Make room or choose another place."
        ) from error
    if in_ipa := sum(clip.phonemized for clip in clips.values()):
        logger.info("%d of %d transcripts are taken to be IPA already.", in_ipa, len(clips))
    if passed_over:
        logger.warning(
            "There was no time to read %d of the recordings. Run `leantts prepare` first, and "
            "train on its dataset, to draw on all of them.",
            passed_over,
        )
    return not passed_over


def _store(entry: Entry, folder: Path, phonemized: bool) -> Clip | str:
    """The stored clip, or the reason why it cannot be used."""
    if not any(map(str.isalnum, entry.text)):
        return "The transcript has no words. Write down what is said."
    try:
        samples, rate = read_audio(entry.audio, max_seconds=MAX_SECONDS)
    except AudioError as error:
        return f"The recording {error.problem}."
    seconds = len(samples) / rate
    if len(entry.text) > MAX_CHARACTERS:
        return (
            f"The transcript has {len(entry.text)} characters, and the limit is "
            f"{MAX_CHARACTERS}. Cut the clip into sentences."
        )
    if not MIN_RATE <= rate <= MAX_RATE:
        return f"The rate is {rate} Hz. Export the recording at {MIN_RATE} to {MAX_RATE} Hz."
    if seconds < MIN_SECONDS:
        return f"The recording is shorter than {MIN_SECONDS} s. Record it again."
    if np.ptp(samples) < _SILENT_SWING:
        return "The recording is silent. Record it again."
    clip_id, audio = store_audio(folder, samples, rate, entry.text)
    return Clip(clip_id, audio, entry.text, entry.speaker, seconds, phonemized)


def _report(rejected: Sequence[Rejection]) -> list[str]:
    lines = [str(rejection) for rejection in rejected[:_REJECTIONS_SHOWN]]
    if more := len(rejected) - len(lines):
        lines.append(f"{more} more.")
    return lines
