"""Stores a source's recordings on all cores, and passes over those that are stored already."""

import math
import os
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from leantts.audio.io import AudioError
from leantts.data.dataset import stored_sounds
from leantts.data.entries import Entry
from leantts.data.memo import Memo
from leantts.data.sounds import Sound, clip_id, store_recording
from leantts.progress import progress_bar

T = TypeVar("T")
R = TypeVar("R")

FEWEST_PER_SPEAKER = 3
_MOST_THREADS = 16

# A recording's sounds, why it cannot be used, or None if there was no time for it.
Stored = list[Sound] | str | None


def store_all(entries: Sequence[Entry], folder: Path, memo: Memo, until: float) -> list[Stored]:
    """Past `until`, only what a speaker needs to have a few recordings is read."""
    present = stored_sounds(folder)
    results: list[Stored] = [_remembered(entry, memo, present) for entry in entries]
    kept = Counter(entry.speaker for entry, got in zip(entries, results, strict=True) if got)
    waiting = [index for index, result in enumerate(results) if result is None]
    if until < math.inf:
        random.Random(0).shuffle(waiting)

    def store(index: int) -> tuple[int, tuple[object, ...], Stored]:
        # Taken first: a file that changes while it is read must not pass for read.
        key = _key(entries[index])
        try:
            return index, key, store_recording(entries[index], folder)
        except AudioError as error:
            return index, key, f"The recording {error.problem}."

    def all_stored() -> Iterator[tuple[int, tuple[object, ...], Stored]]:
        yield from _in_threads(store, (index for index in waiting if time.monotonic() < until))
        for index in waiting:
            if results[index] is None and kept[entries[index].speaker] < FEWEST_PER_SPEAKER:
                yield store(index)

    with progress_bar("Reading recordings") as bar:
        for done, (index, key, result) in enumerate(all_stored(), 1):
            results[index] = result
            if isinstance(result, list):
                memo.put(key, result)
                kept[entries[index].speaker] += 1
            bar.update(done / len(waiting))
    return results


def clip_ids(clips: Sequence[tuple[Path, str]], memo: Memo) -> list[str]:
    """The id of each stored sound with its text."""
    keys = [("id", audio.stem, text) for audio, text in clips]
    ids = [memo.get(key) for key in keys]
    new = [index for index, known in enumerate(ids) if known is None]
    for index, computed in zip(new, _in_threads(lambda i: clip_id(*clips[i]), new), strict=True):
        ids[index] = computed
        memo.put(keys[index], computed)
    return ids


def _key(entry: Entry) -> tuple[object, ...]:
    try:
        status = entry.audio.stat()
        stamp = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    except OSError:  # Reading it will name the cause.
        stamp = None
    return "sounds-2", str(entry.audio), stamp, entry.text is None, entry.line is None


def _remembered(entry: Entry, memo: Memo, present: set[str]) -> list[Sound] | None:
    sounds = [Sound(*values) for values in memo.get(_key(entry)) or ()]
    return sounds if sounds and all(sound.digest in present for sound in sounds) else None


def _in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, only a little ahead. Decoding, hashing and encoding let go of the interpreter."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = min(cores or 1, _MOST_THREADS)
    pool, ahead = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) >= 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
