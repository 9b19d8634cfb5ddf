"""Dynamic time warping between two renditions of one sentence."""

import numpy as np

from leantts.audio.cepstra import cosine_basis

_CEPSTRA = 16
# What it costs to move on by 0, 1, 2 or 3 reference frames, beside a distance between 0 and 2.
_MOVE_COSTS = np.array([0.1, 0.0, 0.1, 0.4])
LONGEST_MOVE = len(_MOVE_COSTS) - 1


def _frame_features(mel: np.ndarray) -> np.ndarray:
    """Unit vectors of normalised cepstra and their slopes, shape (frames, 2 * _CEPSTRA)."""
    bands = len(mel)
    # Digital silence lies far below any room's, and would dominate the normalisation.
    mel = np.maximum(mel, np.quantile(mel, 0.95) - 3.0)
    cepstra = mel.T @ cosine_basis(bands, range(_CEPSTRA))
    both = np.concatenate([cepstra, np.gradient(cepstra, axis=0)], axis=1)
    both = (both - both.mean(0)) / (both.std(0) + 1e-6)
    # Loudness tells speech from pause whoever speaks, which the finer terms do not.
    both[:, 0] *= 3
    return both / (np.linalg.norm(both, axis=1, keepdims=True) + 1e-6)


def warp(mel: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """For each frame of `mel`, the frame of `reference` that it matches. Both are (bands, frames).

    The result never falls, and runs from the first reference frame to the last. The reference
    may be up to `LONGEST_MOVE` times as long.
    """
    distances = 1 - _frame_features(mel) @ _frame_features(reference).T
    frames, targets = distances.shape
    total = np.full(targets, np.inf)
    total[0] = 0
    moves = np.zeros((frames, targets), np.int8)
    options = np.full((len(_MOVE_COSTS), targets), np.inf)
    for frame in range(1, frames):
        for move, cost in enumerate(_MOVE_COSTS):
            options[move, move:] = total[: targets - move] + cost
        moves[frame] = options.argmin(0)
        total = options.min(0) + distances[frame]
    if not np.isfinite(total[-1]):
        raise ValueError("the reference is too long to be warped onto this audio")
    path = np.full(frames, targets - 1)
    for frame in range(frames - 1, 0, -1):
        path[frame - 1] = path[frame] - moves[frame, path[frame]]
    return path


def carry_durations(durations: np.ndarray, path: np.ndarray) -> np.ndarray:
    """The reference's token durations, moved along a `warp` path. Each lasts at least 1.

    Durations count pairs of mel frames. There must be no more tokens than such pairs.
    """
    pairs, tokens = len(path) // 2, len(durations)
    ends = np.round(np.searchsorted(path, 2 * durations.cumsum()) / 2).astype(np.int64)
    # With one frame set aside for each token, what remains only has to be sorted and in range.
    reserved = np.arange(1, tokens + 1)
    spare = ends - reserved
    pushed_later = np.maximum.accumulate(spare)
    pushed_earlier = np.minimum.accumulate(spare[::-1])[::-1]
    spare = ((pushed_later + pushed_earlier) // 2).clip(0, pairs - tokens)
    spare[-1] = pairs - tokens
    return np.diff(spare + reserved, prepend=0)
