"""Finds the text file that belongs to each recording of a folder."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from leantts.data.dataset import DEFAULT_SPEAKER

_TRANSCRIPT_SUFFIXES = (".normalized.txt", ".txt", ".lab")


class Pair(NamedTuple):
    audio: Path
    transcript: Path | None = None
    speaker: str = DEFAULT_SPEAKER
    # Why the recording is not to be used.
    problem: str | None = None


def pair_up(recordings: Sequence[Path], files: Sequence[Path]) -> list[Pair]:
    """With the text beside each recording, or else the only one of its name in another folder."""
    texts = [path for path in files if path.name.lower().endswith(_TRANSCRIPT_SUFFIXES)]
    by_path = {str(path).lower(): path for path in texts}
    pairs = [Pair(audio, _beside(audio, by_path)) for audio in recordings]
    taken = {pair.transcript for pair in pairs}
    spare = defaultdict(list)
    for path in texts:
        if path not in taken:
            spare[path.stem.lower()].append(path)
    namesakes = Counter(pair.audio.stem.lower() for pair in pairs)
    for index, pair in enumerate(pairs):
        stem = pair.audio.stem.lower()
        if pair.transcript is None and namesakes[stem] == len(spare[stem]) == 1:
            pairs[index] = pair._replace(transcript=spare[stem][0])
    return pairs


def _beside(audio: Path, by_path: dict[str, Path]) -> Path | None:
    stems = (str(audio).rpartition(".")[0], str(audio))
    names = (f"{stem}{suffix}".lower() for stem in stems for suffix in _TRANSCRIPT_SUFFIXES)
    return next(filter(None, map(by_path.get, names)), None)
