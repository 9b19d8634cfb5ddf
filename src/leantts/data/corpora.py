"""Published corpora whose layout says more than their files do: VCTK and LibriTTS."""

import re
from collections.abc import Sequence
from pathlib import Path

from leantts.data.pairing import Pair, pair_up

# wav48/p225/p225_001.wav or .../p225_001_mic1.flac, with txt/p225/p225_001.txt
_VCTK = re.compile(r"(?P<utterance>(?P<speaker>[ps]\d+)_\d{3})(?:_mic[12])?")
# 19/198/19_198_000000_000000.wav, with its .normalized.txt
_LIBRITTS = re.compile(r"(?P<utterance>(?P<speaker>\d+)_\d+_\d{6}_\d{6})")
_TRANSCRIPT_NAMES = ("{}.normalized.txt", "{}.txt", "{}.lab", "{}.original.txt")


def read_corpus(recordings: Sequence[Path], files: Sequence[Path]) -> list[Pair]:
    """Each recording with its transcript and speaker, or nothing if this is no such corpus.

    A stray recording among them has a `problem` instead.
    """
    for pattern in (_VCTK, _LIBRITTS):
        named = [(path, match) for path in recordings if (match := pattern.fullmatch(path.stem))]
        if 2 * len(named) <= len(recordings):
            continue
        by_name = {path.name: path for path in files}
        utterances: dict[str, Pair] = {}
        for path, match in named:
            names = (name.format(match["utterance"]) for name in _TRANSCRIPT_NAMES)
            transcript = next(filter(None, map(by_name.get, names)), None)
            # Of VCTK's two microphones the first has less hum, and it sorts first.
            utterances.setdefault(match["utterance"], Pair(path, transcript, match["speaker"]))
        if any(pair.transcript for pair in utterances.values()):
            stray = "It is not named as the corpus's clips are. Rename it, or move it out."
            strays = [path for path in recordings if not pattern.fullmatch(path.stem)]
            # With words of their own they are no strays, and the names were only alike.
            if not any(pair.transcript for pair in pair_up(strays, files)):
                return [*utterances.values(), *(Pair(path, problem=stray) for path in strays)]
    return []
