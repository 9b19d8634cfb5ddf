"""Shares out the text that lies beside a long recording among the clips cut from it."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise


def share_out(script: str, heard: Sequence[str]) -> list[str]:
    """For each clip, the words of `script` that stand where those heard in it do.

    Words that were not read out between two clips, a heading perhaps, go to neither.
    """
    written = script.split()
    clips = [text.split() for text in heard]
    spoken = [word for clip in clips for word in clip]
    # For each word heard, the first word of the script that it stands for and the one after.
    places: list[tuple[int, int]] = []
    matcher = SequenceMatcher(None, _plain(spoken), _plain(written))
    for _, first, last, start, end in matcher.get_opcodes():
        if count := last - first:
            places += pairwise(start + (end - start) * step // count for step in range(count + 1))
    bounds = pairwise(accumulate(map(len, clips), initial=0))
    return [
        " ".join(written[places[first][0] : places[last - 1][1]]) if last > first else ""
        for first, last in bounds
    ]


def _plain(words: Sequence[str]) -> list[str]:
    return ["".join(filter(str.isalnum, word.casefold())) for word in words]
