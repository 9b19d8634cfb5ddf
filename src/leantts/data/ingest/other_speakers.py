"""Finds the clips in which someone else speaks, among those whose speaker is not named.

A voice is a median pitch and a mean cepstrum, in units of the cepstrum's spread within clips. A
second voice that returns is found by clustering, and a lone one by its distance from the first.
"""

import logging
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from leantts.audio.cepstra import ORDERS, voiced_frames
from leantts.data.dataset import Clip
from leantts.data.ingest.audio_store import measure_all
from leantts.data.ingest.cache import ResultCache

logger = logging.getLogger(__name__)

FLAG = "Other speaker: the voice differs from that of most clips."

# Lengths count voiced frames, of which a second of speech has about 35.
_WINDOW, _LEAST_TURN = 40, 100
_LEAST_CLIPS, _CLIPS_FOR_SPREAD = 5, 20
# Pitch counts towards a distance between these differences in octaves. One voice spans the first.
_OCTAVES, _PITCH_WEIGHT = (0.3, 0.7), 40
# Two sessions of one speaker lay 1.5 apart, or 3 in a reverberant room; two of one sex, 3.2 to 6.
_VOICES_APART = 3.6
# A part of a clip is a second voice's turn only if it is this much nearer to that voice.
_TURN_MARGIN = 1.5
_LEAST_CLIPS_OF_VOICE, _LEAST_SHARE_OF_VOICE, _MOST_OTHERS = 3, 0.05, 3
_SEED_QUANTILES, _ROUNDS = (1, 0.97, 0.9, 0.75), 10
# A lone stretch must lie much further off, since a mood can move one that far.
_STRETCH_APART = 10
_SLACK_FRAMES = 100
# Within one recording. docs/speaking.md says how often it errs.
_PARTS_APART = 1.25


def is_other_speaker(clip: Clip) -> bool:
    return FLAG in clip.flags


def find(clips: Sequence[tuple[Path, float]], cache: ResultCache, deadline: float) -> list[int]:
    """The indices of the (file, seconds) whose voice is not the usual one.

    Those that are still unmeasured when `time.monotonic()` passes `deadline` are not among them.
    """
    if len(clips) < _LEAST_CLIPS:
        return []
    files = {file for file, _ in clips}
    windows = measure_all(files, _windows, "voice-1", cache, deadline)
    if unchecked := len(files) - len(windows):
        logger.warning("There was no time to check %d clips for other speakers.", unchecked)
    voiced = [index for index, (file, _) in enumerate(clips) if windows.get(file)]
    if len(voiced) < _LEAST_CLIPS:
        return []
    sample = sorted(clips[index][0] for index in voiced)[:_CLIPS_FOR_SPREAD]
    scatters = measure_all(sample, _scatter, "scatter-1", cache, deadline)
    tables = [np.array(windows[clips[index][0]]) for index in voiced]
    seconds = np.array([clips[index][1] for index in voiced])
    others = _other_voices(tables, seconds, np.sum(list(scatters.values()), axis=0))
    if 2 * seconds[others].sum() < seconds.sum():
        return [index for index, other in zip(voiced, others, strict=True) if other]
    logger.warning(
        "Several people seem to speak, and none most of the time, so no clip is left out. Name "
        "the speakers in a list, or give only one's recordings."
    )
    return []


def has_two_voices(samples: np.ndarray, rate: int) -> bool:
    """Whether some seconds of one recording are in another voice than the rest of it."""
    table = np.array(_windows(samples, rate))
    if len(table) < 2:
        return False
    (table,) = _whitened([table], np.array(_scatter(samples, rate)))
    for start, end in combinations(range(len(table)), 2):
        part, rest = _pooled(table[start:end]), _pooled(np.delete(table, slice(start, end), 0))
        # Pitch is left out: over a few seconds, one reader's moves as far as two voices differ.
        frames, distance = min(part[0], rest[0]), np.square(part[2:] - rest[2:]).sum()
        if frames >= _LEAST_TURN and distance > _PARTS_APART * _slack(frames):
            return True
    return False


def _whitened(tables: Sequence[np.ndarray], scatter: np.ndarray) -> list[np.ndarray]:
    """`_windows` with their cepstra in units of the spread that a `_scatter` gives."""
    covariance = scatter[1:, 1:] / scatter[0, 0] + 1e-2 * np.eye(len(ORDERS))
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    return [np.column_stack([table[:, :2], table[:, 2:] @ whitening]) for table in tables]


def _windows(samples: np.ndarray, rate: int) -> list[list[float]]:
    """For each stretch of about `_WINDOW` voiced frames: their number, pitch and cepstrum."""
    frames = voiced_frames(samples, rate)
    parts = np.array_split(frames, max(1, round(len(frames) / _WINDOW))) if len(frames) else []
    rows = ([len(part), np.median(part[:, 0]), *part[:, 1:].mean(axis=0)] for part in parts)
    return [np.round(row, 3).tolist() for row in rows]


def _scatter(samples: np.ndarray, rate: int) -> list[list[float]]:
    """The sums of products of 1 and of the centred cepstrum, over a clip's voiced frames."""
    cepstra = voiced_frames(samples, rate)[:, 1:]
    centred = np.column_stack([np.ones(len(cepstra)), cepstra - cepstra.mean(axis=0)])
    return (centred.T @ centred).round(3).tolist()


def _other_voices(
    tables: Sequence[np.ndarray], seconds: np.ndarray, scatter: np.ndarray
) -> np.ndarray:
    """For each clip's `_windows`, whether any stretch of them is in another voice than most are."""
    tables = _whitened(tables, scatter)
    main, voices = np.array([_pooled(table) for table in tables]), list[np.ndarray]()
    while len(voices) < _MOST_OTHERS and (second := _second_voice(main, seconds)) is not None:
        voices.append(_pooled(main[second]))
        main, seconds = main[~second], seconds[~second]
    # Medians, which the lone clips of others do not move.
    usual = np.median(main, axis=0)

    def is_other(table: np.ndarray) -> bool:
        stretches = _stretches(table)
        frames, own = stretches[:, 0], _distance(stretches, usual)
        turns = frames >= min(_LEAST_TURN, frames.max())
        margins = np.where(frames == frames.max(), 1, _TURN_MARGIN)
        nearer = any((margins * _distance(stretches, voice) < own)[turns].any() for voice in voices)
        return nearer or bool((own > _STRETCH_APART * _slack(frames)).any())

    return np.array([is_other(table) for table in tables])


def _second_voice(clips: np.ndarray, seconds: np.ndarray) -> np.ndarray | None:
    """Which of these pooled clips, if any, are the rarer of two distinct voices, by 2-means."""
    frames, centre = clips[:, 0], np.median(clips, axis=0)
    remoteness = _distance(clips, centre) / _slack(frames)
    for quantile in _SEED_QUANTILES:
        seed = np.argsort(remoteness)[round(quantile * (len(clips) - 1))]
        first, second = centre, clips[seed]
        for _ in range(_ROUNDS):
            chosen = _distance(clips, second) < _distance(clips, first)
            if chosen.all() or not chosen.any():
                break
            first, second = _pooled(clips[~chosen]), _pooled(clips[chosen])
        rarer = chosen if 2 * seconds[chosen].sum() < seconds.sum() else ~chosen
        if (
            rarer.sum() >= _LEAST_CLIPS_OF_VOICE
            and seconds[rarer].sum() >= _LEAST_SHARE_OF_VOICE * seconds.sum()
            and _distance(first, second) > _VOICES_APART * _slack(frames[rarer].sum())
        ):
            return rarer
    return None


def _slack(frames: np.ndarray) -> np.ndarray:
    """The factor by which so few frames raise a distance, through the words that they hold."""
    return 1 + _SLACK_FRAMES / frames


def _pooled(rows: np.ndarray) -> np.ndarray:
    """One row for all the frames of these."""
    return np.r_[rows[:, 0].sum(), np.average(rows[:, 1:], axis=0, weights=rows[:, 0])]


def _stretches(rows: np.ndarray) -> np.ndarray:
    """`_pooled` of every run of consecutive rows."""
    weighted = np.column_stack([rows[:, 0], rows[:, 1:] * rows[:, :1]])
    sums = np.pad(weighted.cumsum(axis=0), [(1, 0), (0, 0)])
    starts, ends = np.triu_indices(len(sums), 1)
    runs = sums[ends] - sums[starts]
    return np.column_stack([runs[:, 0], runs[:, 1:] / runs[:, :1]])


def _distance(rows: np.ndarray, voice: np.ndarray) -> np.ndarray:
    """The squared distance of each row's cepstrum from a `voice`'s, with a term for the pitch."""
    octaves = np.abs(rows[..., 1] - voice[1]).clip(*_OCTAVES) - _OCTAVES[0]
    return np.square(rows[..., 2:] - voice[2:]).sum(axis=-1) + _PITCH_WEIGHT * octaves
