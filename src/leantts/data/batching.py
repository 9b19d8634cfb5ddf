"""Batches of clips of about one length, so that little of a step goes on padding."""

from collections.abc import Callable

from leantts.data.sampling import batch_indices
from leantts.runtime.draws import seed_of

_MOST_BATCHES_POOLED = 16
# A pool is at most this part of an epoch, or a small corpus would repeat the same few batches.
_POOLS_IN_EPOCH = 4


def batch_by_length(
    count: int, size: int, seed: int, step: int, length_of: Callable[[int], float]
) -> list[int]:
    """Like `batch_indices`, but the clips of neighbouring steps are regrouped by length."""
    pooled = max(1, min(_MOST_BATCHES_POOLED, count // size // _POOLS_IN_EPOCH))
    if pooled == 1 or size == 1:
        return batch_indices(count, size, seed, step)
    pool, turn = divmod(step, pooled)
    indices = sorted(batch_indices(count, size * pooled, seed, pool), key=length_of)
    place = sorted(range(pooled), key=lambda place: seed_of(seed, "pool", pool, place))[turn]
    return indices[place * size : (place + 1) * size]
