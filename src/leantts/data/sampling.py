"""Which clips make up a step."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest

import numpy as np

from leantts.data.dataset import Clip
from leantts.runtime.draws import seed_of


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng(seed_of(seed, "epoch", epoch)).permutation(count)


def batch_indices(count: int, size: int, seed: int, step: int) -> list[int]:
    """Indices below `count`. Every clip comes once in an epoch, and every batch is full."""
    places = range(step * size, (step + 1) * size)
    return [int(_epoch_order(count, seed, place // count)[place % count]) for place in places]


def speakers_in_turn(clips: Sequence[Clip]) -> list[Clip]:
    """A fixed shuffle in which the speakers take turns, so that any first part is a fair sample."""
    by_speaker = defaultdict(list)
    for clip in sorted(clips, key=lambda clip: seed_of(clip.id)):
        by_speaker[clip.speaker].append(clip)
    turns = zip_longest(*(by_speaker[name] for name in sorted(by_speaker)))
    return [clip for turn in turns for clip in turn if clip is not None]
