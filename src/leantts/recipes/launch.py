"""From a course to a finished run: plan, compute features, train."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path

from leantts.catalog.card import text_digest
from leantts.config import format_size, parse_size
from leantts.data.dataset import Clip
from leantts.errors import LeanTTSError
from leantts.planner.search import NoFitError, plan_phases
from leantts.recipes.corpus import Corpus, gather
from leantts.recipes.course import Course
from leantts.runtime.device import choose_device
from leantts.runtime.memory import available_bytes, peak_bytes, release_unused, resident_bytes
from leantts.runtime.plan import Plan
from leantts.training.loop import Trainer
from leantts.training.phase import Phase
from leantts.training.run import Run, RunRecord, require_free_folder
from leantts.training.schedule import Schedule

logger = logging.getLogger(__name__)

# Of the time that is left. Aligning more would add clips that the run has no time to visit.
_FEATURES_SHARE = 0.1
_READING_SHARE = 0.1
# Kept back from `minutes`: the interpreter's start and exit, and a slow last save.
_CLOSING_SECONDS = 5.0
_CLOSING_SHARE = 0.015


class Launch:
    """Checks what can be checked at once, and starts the clock of `minutes`."""

    def __init__(
        self,
        out: str | Path,
        *,
        memory: str | int | None,
        steps: int | None,
        minutes: float | None,
        seed: int,
        device: str,
    ) -> None:
        if minutes is not None and not 0 < minutes < math.inf:
            raise LeanTTSError(f"--minutes must be more than 0, not {minutes}.")
        self._began = time.monotonic()
        self._steps, self._minutes, self._seed = steps, minutes, seed
        self._device = choose_device(device)
        self._budget = None if memory is None else parse_size(memory)
        self._folder = Path(out).expanduser()
        require_free_folder(self._folder)

    def reading_ends(self) -> float:
        """When, by `time.monotonic()`, reading the recordings has had its share of the time."""
        return time.monotonic() + _READING_SHARE * 60 * (self._minutes or math.inf)

    def run(self, course: Course, base: str, validation: Sequence[Clip] = ()) -> Path:
        """`validation` names the clips to validate on; by default a few are held out."""
        learner, dataset = course.learner, course.dataset
        shadows = course.phases(learner.shadow(), Corpus([], []))
        steps, deadline = self._steps, None
        if self._minutes is not None:
            deadline = self._began + 60 * self._minutes * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS
        elif steps is None:
            steps = max(course.default_steps(), len(shadows))
        schedule = Schedule([phase.share for phase in shadows], steps, deadline)
        plans = self._plan(shadows)

        learner.to(self._device)
        now = time.monotonic()
        corpus = gather(
            dataset.clips,
            course.extractor(),
            held_out=validation,
            enough=math.inf if steps is None else steps * course.batch_size,
            until=math.inf if deadline is None else now + _FEATURES_SHARE * (deadline - now),
        )
        texts = {*learner.card.trained_texts, *(text_digest(e.clip.text) for e in corpus.training)}
        text = learner.card.text.model_copy(update={"language": dataset.language})
        changes = {"text": text, "trained_texts": tuple(sorted(texts))}
        learner.card = learner.card.model_copy(update=changes)
        record = RunRecord(
            recipe=course.name,
            settings=course.settings.model_dump(),
            base=base,
            language=dataset.language,
            seed=self._seed,
            steps=steps,
            minutes=self._minutes and round(self._minutes, 2),
            training_clips=tuple(example.clip.id for example in corpus.training),
            validation_clips=tuple(example.clip.id for example in corpus.validation),
        )
        phases = course.phases(learner, corpus)
        Trainer(learner, Run(self._folder, record), schedule, self._device).train(phases, plans)
        if self._budget is not None and (peak := peak_bytes(self._device)) > self._budget:
            logger.warning(
                "The process held %s at its peak, which is over budget.", format_size(peak)
            )
        if self._minutes is not None and time.monotonic() > self._began + 60 * self._minutes:
            logger.warning(
                "That took longer than asked: loading, planning and a first step cannot be hurried."
            )
        return self._folder

    def _plan(self, shadows: Sequence[Phase]) -> list[Plan]:
        release_unused()
        budget = free = available_bytes(self._device)
        if self._budget is not None and self._budget > budget:
            logger.warning(
                "Only %s of memory is free, so the plan is for that.", format_size(budget)
            )
        elif self._budget is not None:
            budget = self._budget
        weights = sum(tensor.nbytes for tensor in shadows[0].weights.state_dict().values())
        held = max(0, resident_bytes() - weights)
        try:
            forecasts = plan_phases(shadows, budget, self._device, held)
        except NoFitError as error:
            cure = f"Give it --memory {format_size(error.enough_bytes)}."
            if error.enough_bytes > free:
                cure = (
                    f"Only {format_size(free)} is free: end other programs, or use another device."
                )
            raise LeanTTSError(f"{error} {cure}") from error
        for phase, forecast in zip(shadows, forecasts, strict=True):
            logger.info(
                "Plan for %s on %s: %d of %d clips at a time%s, predicted peak %s of %s.",
                phase.name,
                self._device,
                forecast.plan.micro_batch,
                phase.batch_size,
                ", recomputing" if forecast.plan.recompute else "",
                format_size(forecast.total_bytes),
                format_size(budget),
            )
        return [forecast.plan for forecast in forecasts]
