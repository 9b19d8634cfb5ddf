"""`leantts.finetune`: from recordings to a run folder."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from leantts.catalog.card import Card, text_digest
from leantts.catalog.resolve import DEFAULT_MODEL, open_model
from leantts.catalog.voices import find_voice
from leantts.config import format_size, parse_size
from leantts.data.dataset import Dataset, is_dataset
from leantts.data.prepare import open_source
from leantts.errors import LeanTTSError
from leantts.planner.search import plan_phases
from leantts.recipes.adaptation import AdaptationPhase
from leantts.recipes.corpus import Corpus, gather
from leantts.recipes.extraction import Extractor
from leantts.recipes.learner import Learner
from leantts.recipes.prosody import ProsodyPhase
from leantts.recipes.settings import choose_recipe
from leantts.recipes.timbre import TimbrePhase
from leantts.runtime.device import choose_device
from leantts.runtime.memory import available_bytes, release_unused, resident_bytes
from leantts.runtime.plan import Plan
from leantts.training.loop import Trainer
from leantts.training.run import Run, RunRecord, require_free_folder
from leantts.training.schedule import Schedule

logger = logging.getLogger(__name__)

PHASES = (ProsodyPhase, TimbrePhase)
DEFAULT_STEPS = 500
# Of the time that is left. Aligning more would add clips that the run has no time to visit.
_ALIGNMENT_SHARE = 0.1
# Kept back from `minutes`: the interpreter's start and exit, and a slow last save.
_CLOSING_SECONDS = 5.0
_CLOSING_SHARE = 0.015
# The row of a Kokoro voice for a sentence of ordinary length.
_TYPICAL_PHONEMES = 90


def finetune(
    source: str | Path,
    out: str | Path,
    *,
    base: str | Path = DEFAULT_MODEL,
    recipe: str | None = None,
    memory: str | int | None = None,
    batch: int | None = None,
    crop: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    language: str | None = None,
    device: str = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Path:
    """Fine-tune `base` on the recordings in `source`, and return the new run folder `out`.

    `memory` is the most that the process may hold on its device, such as "4GiB". `minutes`
    covers the whole call, preparation included; with `steps` too, the run ends at whichever
    comes first. `overrides` maps dotted keys of the recipe to values, as `--set` does.
    """
    deadline = _deadline(minutes)
    if steps is None and minutes is None:
        steps = DEFAULT_STEPS
    schedule = Schedule([phase.share for phase in PHASES], steps, deadline)
    given = {key: value for key, value in [("batch", batch), ("crop", crop)] if value is not None}
    recipe_name, settings = choose_recipe(recipe, {**given, **(overrides or {})})
    target = choose_device(device)
    asked = None if memory is None else parse_size(memory)
    folder = Path(out).expanduser()
    require_free_folder(folder)

    dataset = open_source(source, language)
    model = open_model(base)
    if language is None and not is_dataset(Path(source).expanduser()):
        dataset = Dataset(dataset.clips, model.card.text.language)
    styles = _starting_styles(model.card, dataset, settings.start_voice)
    learner = Learner(model, styles)
    longest = max(clip.seconds for clip in dataset.clips)

    def phases(weights: Learner, corpus: Corpus) -> list[AdaptationPhase]:
        return [phase(weights, settings, corpus, longest, seed) for phase in PHASES]

    plans = _plan(phases(learner.shadow(), Corpus([], [])), asked, target)
    learner.to(target)
    extractor = Extractor(model, next(iter(styles.values())).to(target), dataset.language)
    now = time.monotonic()
    corpus = gather(
        dataset.clips,
        extractor,
        enough=math.inf if steps is None else steps * settings.batch,
        until=math.inf if deadline is None else now + _ALIGNMENT_SHARE * (deadline - now),
    )
    learner.card = _card_after(model.card, corpus, dataset.language)
    record = RunRecord(
        recipe=recipe_name,
        settings=settings.model_dump(),
        base=str(base),
        language=dataset.language,
        seed=seed,
        steps=steps,
        minutes=minutes,
        training_clips=tuple(example.clip.id for example in corpus.training),
        validation_clips=tuple(example.clip.id for example in corpus.validation),
    )
    Trainer(learner, Run(folder, record), schedule, target).train(phases(learner, corpus), plans)
    if deadline is not None and time.monotonic() > deadline + _closing_seconds(minutes or 0):
        logger.warning("That took longer than asked: the time allowed did not cover the least run.")
    return folder


def _closing_seconds(minutes: float) -> float:
    return _CLOSING_SECONDS + _CLOSING_SHARE * 60 * minutes


def _deadline(minutes: float | None) -> float | None:
    if minutes is None:
        return None
    if not 0 < minutes < math.inf:
        raise LeanTTSError(f"--minutes must be more than 0, not {minutes}.")
    return time.monotonic() + 60 * minutes - _closing_seconds(minutes)


def _starting_styles(card: Card, dataset: Dataset, start_voice: str | None) -> dict[str, Tensor]:
    """By speaker, the one with the most clips first. A speaker that the base knows goes on."""
    speakers = [name for name, _ in Counter(clip.speaker for clip in dataset.clips).most_common()]
    starts = {name: start_voice or (name if name in card.voices else None) for name in speakers}
    return {
        name: find_voice(card, start).style_for(_TYPICAL_PHONEMES) for name, start in starts.items()
    }


def _plan(shadows: list[AdaptationPhase], asked: int | None, device: torch.device) -> list[Plan]:
    release_unused()
    budget = available_bytes(device)
    if asked is not None and asked > budget:
        logger.warning("Only %s of memory is free, so the plan is for that.", format_size(budget))
    elif asked is not None:
        budget = asked
    weights = sum(tensor.nbytes for tensor in shadows[0].weights.state_dict().values())
    forecasts = plan_phases(shadows, budget, device, max(0, resident_bytes() - weights))
    for phase, forecast in zip(shadows, forecasts, strict=True):
        logger.info(
            "Plan for %s on %s: %d of %d clips at a time%s, predicted peak %s of %s.",
            phase.name,
            device,
            forecast.plan.micro_batch,
            phase.batch_size,
            ", recomputing" if forecast.plan.recompute else "",
            format_size(forecast.total_bytes),
            format_size(budget),
        )
    return [forecast.plan for forecast in forecasts]


def _card_after(card: Card, corpus: Corpus, language: str) -> Card:
    texts = {*card.trained_texts, *(text_digest(example.clip.text) for example in corpus.training)}
    text = card.text.model_copy(update={"language": language})
    return card.model_copy(update={"text": text, "trained_texts": tuple(sorted(texts))})
