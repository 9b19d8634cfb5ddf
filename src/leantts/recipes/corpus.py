"""The clips that a run trains and validates on, with their cached features."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from leantts.data.dataset import Clip
from leantts.data.sampler import interleave_speakers
from leantts.errors import LeanTTSError, MismatchError
from leantts.progress import progress_bar, track

logger = logging.getLogger(__name__)

_ONE_HELD_OUT_IN = 8
# Validation is paid for with training time, so only a large corpus gets more than a few clips.
_FEW_HELD_OUT, _MOST_HELD_OUT = 4, 100


class FeatureCache(ABC):
    """Computes what a recipe needs of each clip once, and keeps it in a file."""

    def __init__(self) -> None:
        # Symbols of the transcripts that the model has no token for, with their counts.
        self.unknown_symbols: Counter[str] = Counter()
        # The clips that raised `MismatchError`, with the reason.
        self.unusable: dict[Clip, str] = {}
        self._files: dict[Clip, Path] = {}

    @abstractmethod
    def find_or_compute(self, clip: Clip) -> Path:
        """The clip's file, written now if it is missing. May raise `MismatchError`."""

    def features_file(self, clip: Clip) -> Path:
        """`find_or_compute`, once for each clip, so that unknown symbols are counted once."""
        if clip not in self._files:
            try:
                self._files[clip] = self.find_or_compute(clip)
            except MismatchError as error:
                self.unusable[clip] = str(error)
                raise
        return self._files[clip]


@dataclass(frozen=True)
class Example:
    """A clip and the file of its features."""

    clip: Clip
    features_file: Path

    @property
    def label(self) -> str:
        """The file's name and the first words, by which messages refer to the clip."""
        return f"{self.clip.audio.name} ({self.clip.text[:40]!r})"


@dataclass(frozen=True)
class Corpus:
    """A run's training and validation examples. The planner's has none."""

    training: Sequence[Example] = ()
    validation: Sequence[Example] = ()

    def ids(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The ids of the training clips, and those of the validation clips."""
        return tuple(e.clip.id for e in self.training), tuple(e.clip.id for e in self.validation)


def _example(clip: Clip, cache: FeatureCache) -> Example | None:
    try:
        return Example(clip, cache.features_file(clip))
    except MismatchError as error:
        logger.warning("Left out the clip that says %r: %s.", clip.text[:60], error)
        return None


def restore_corpus(
    clips: Sequence[Clip],
    cache: FeatureCache,
    training: Sequence[str],
    validation: Sequence[str],
) -> Corpus:
    """The corpus that `select_corpus` once chose, from the ids of its clips."""
    by_id = {clip.id: clip for clip in clips}
    if missing := {*training, *validation} - by_id.keys():
        raise LeanTTSError(
            f"The run uses {len(missing)} clips that the source no longer has, such as "
            f"{min(missing)}. Give it the same recordings, or choose another folder with -o."
        )
    examples = [
        Example(by_id[name], cache.features_file(by_id[name]))
        for name in track([*training, *validation], "Finding features")
    ]
    return Corpus(examples[: len(training)], examples[len(training) :])


def select_corpus(
    clips: Sequence[Clip],
    cache: FeatureCache,
    *,
    held_out: Sequence[Clip] = (),
    enough: float = math.inf,
    until: float = math.inf,
) -> Corpus:
    """Compute features until there are `enough` training clips or `time.monotonic()` is `until`.

    Whatever the limits, every speaker gets a clip to train on, and one is held out if it can be.
    With `held_out`, those clips validate and none of the others does.
    """
    ordered = interleave_speakers(clips)
    waiting = {clip.speaker for clip in clips}
    given = (clip for clip in interleave_speakers(held_out) if clip.speaker in waiting)
    usable = filter(None, (_example(clip, cache) for clip in given))
    training: list[Example] = []
    validation = list(islice(usable, _MOST_HELD_OUT))
    most_held_out = len(validation) or max(_FEW_HELD_OUT, min(_MOST_HELD_OUT, len(clips) // 100))
    began = time.monotonic()
    with progress_bar("Preparing features") as bar:
        for done, clip in enumerate(ordered):
            by_time = (time.monotonic() - began) / max(until - began, 1e-3)
            progress = max(done / len(ordered), len(training) / enough, by_time)
            bar.update(progress, f"{done} clips")
            if progress >= 1 and validation and clip.speaker not in waiting:
                continue
            if (example := _example(clip, cache)) is None:
                continue
            due = len(validation) < min(most_held_out, len(training) / _ONE_HELD_OUT_IN)
            (validation if due and clip.speaker not in waiting else training).append(example)
            waiting.discard(clip.speaker)
    if waiting:
        raise LeanTTSError(
            f"No recording of speaker {min(waiting)!r} fits its transcript. "
            "Check that each line's text belongs to its audio, and that --language is right."
        )
    if unknown := cache.unknown_symbols:
        logger.warning("The base has no symbol for these, so they are left out: %s", dict(unknown))
    if not validation:
        logger.warning("There is no clip to spare, so validation uses a training clip.")
    logger.info(
        "Training on %d of %d clips (%.1f minutes), and validating on %d.",
        len(training),
        len(clips),
        sum(example.clip.seconds for example in training) / 60,
        len(validation) or 1,
    )
    return Corpus(training, validation or training[:1])
