"""Resuming: whether a command matches the run in its folder, and where that run stands."""

import hashlib
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch

from leantts.config import flatten
from leantts.data.dataset import Dataset
from leantts.errors import LeanTTSError
from leantts.launch.options import RunOptions
from leantts.recipes.base import Recipe
from leantts.recipes.corpus import FeatureCache, select_corpus
from leantts.recipes.pronunciations import lexicon_words
from leantts.recipes.source import SourceReader
from leantts.runtime.distributed import DistributedContext
from leantts.training.record import RunRecord
from leantts.training.run import Run
from leantts.training.state import RunLength, TrainState

logger = logging.getLogger(__name__)


def record_of(
    recipe: Recipe,
    options: RunOptions,
    reader: SourceReader,
    phases: Sequence[str],
    length: RunLength,
) -> RunRecord:
    """The `run.json` that this command asks for, without the clips, which are chosen later."""
    corpus = hashlib.sha256()
    for clip in recipe.dataset.with_held_out():
        corpus.update(f"{clip.id} {clip.speaker}\n".encode())
    weights: dict[str, float] = defaultdict(float)
    for key, tensor in recipe.model.state_dict().items():
        weights[".".join(key.split(".")[:2])] += float(tensor.abs().sum(dtype=torch.float64))
    optimizer = options.common.optimizer.model_dump()
    return RunRecord(
        recipe=recipe.name,
        settings={**recipe.config.model_dump(mode="json"), "optimizer": optimizer},
        base=recipe.base_name,
        language=recipe.dataset.language,
        lexicon=lexicon_words(recipe.dataset),
        seed=options.seed,
        steps=length.steps,
        minutes=length.minutes,
        training_clips=(),
        validation_clips=(),
        phases=tuple(phases),
        first_weights=weights,
        corpus_clips=len(recipe.dataset.clips),
        corpus_digest=corpus.hexdigest(),
        read_clips=reader.read_clips,
        reading=reader.version,
        clip_order=tuple(clip.id for clip in recipe.dataset.clips),
        held_out_order=tuple(clip.id for clip in recipe.dataset.held_out),
    )


def require_same_run(
    stored: RunRecord | None,
    wanted: RunRecord,
    dataset: Dataset,
    dist: DistributedContext,
    folder: Path,
) -> None:
    """Refuse to resume the `stored` run with other settings, weights or recordings."""
    own = list(stored.differences(wanted, {clip.id for clip in dataset.clips})) if stored else []
    for differences in filter(None, dist.all_gather(own, patient=True)):
        raise LeanTTSError(
            f"There is already a run at {folder}, and {'; '.join(differences)}. Give "
            "the same to continue it. To go on from what it has learnt, start a new run with "
            f"--base {folder} and another folder for -o."
        )
    if len(set(dist.all_gather(wanted.corpus_digest))) > 1:
        raise LeanTTSError("The machines have different recordings. Give each the same.")
    settings = [dict(flatten(each)) for each in dist.all_gather(wanted.settings)]
    if uneven := [key for key in settings[0] if any(s[key] != settings[0][key] for s in settings)]:
        raise LeanTTSError(f"The machines differ in {uneven[0]}. Give each the same with --set.")
    if stored and stored.corpus_digest != wanted.corpus_digest:
        logger.warning(
            "An earlier leantts began this run, on %d clips. The source now reads differently, as "
            "%d, and the run goes on with those.",
            stored.corpus_clips,
            wanted.corpus_clips,
        )


def resume_point(
    run: Run, earlier: RunRecord | None, dist: DistributedContext
) -> tuple[str, TrainState] | None:
    """The name and the state of the newest whole checkpoint, or None for a new run."""

    def find() -> tuple[str, str] | None:
        found = run.checkpoints.newest()
        if found is None and earlier is not None and run.has_trained():
            raise LeanTTSError(
                f"The run at {run.folder} has lost its checkpoints, so it cannot "
                "continue. Name it as --base, and choose another folder with -o."
            )
        return found and (found[0], found[1].model_dump_json())

    found = dist.on_rank0(find)
    return found and (found[0], TrainState.model_validate_json(found[1]))


def choose_clips(
    recipe: Recipe,
    cache: FeatureCache,
    length: RunLength,
    earlier: RunRecord | None,
    until: float,
) -> tuple[Sequence[str], Sequence[str]]:
    """The ids of the clips to train and to validate on, for a new run or the `earlier` one."""
    clips, given = recipe.dataset.clips, recipe.dataset.held_out
    enough = math.inf if length.steps is None else length.steps * recipe.config.batch
    if earlier is None:
        return select_corpus(clips, cache, held_out=given, enough=enough, until=until).ids()
    present = {clip.id for clip in (*clips, *given)}
    old, validation = (
        tuple(name for name in names if name in present)
        for names in (earlier.training_clips, earlier.validation_clips)
    )
    is_whole = (old, validation) == (earlier.training_clips, earlier.validation_clips)
    if is_whole and not length.exceeds(RunLength(steps=earlier.steps, minutes=earlier.minutes)):
        return old, validation
    # A longer run has a use for more clips. Those that validate stay the same.
    validating = set(validation)
    held_out = [clip for clip in (*clips, *given) if clip.id in validating] or given
    kept_out = validating - set(old)
    pool = [clip for clip in clips if clip.id not in kept_out]
    more, chosen = select_corpus(pool, cache, held_out=held_out, enough=enough, until=until).ids()
    if not validation:
        return more, chosen
    return tuple(dict.fromkeys([*old, *more])), validation
