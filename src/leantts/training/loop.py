"""The one training loop."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import torch

from leantts.errors import LeanTTSError
from leantts.progress import progress_bar
from leantts.runtime.memory import peak_bytes, release_unused
from leantts.runtime.plan import Plan
from leantts.training.optimizer import Moments, Optimizer
from leantts.training.phase import Phase
from leantts.training.run import Run
from leantts.training.schedule import Schedule, Stint

logger = logging.getLogger(__name__)

# A long phase validates and saves at least this often, so that a crash costs little.
_MOST_SECONDS_UNSAVED = 600.0
_MOST_SKIPS_IN_A_ROW = 20


class Trainee(Protocol):
    """The weights in training, as a model folder."""

    def save(self, folder: Path, updated: Collection[str]) -> None: ...

    def restore(self, folder: Path) -> None: ...


class Trainer:
    def __init__(
        self, trainee: Trainee, run: Run, schedule: Schedule, device: torch.device
    ) -> None:
        self._trainee = trainee
        self._run = run
        self._schedule = schedule
        self._device = device
        self._skipped_in_a_row = 0

    def train(self, phases: Sequence[Phase], plans: Sequence[Plan]) -> None:
        """Run the phases in order."""
        try:
            with progress_bar("Training") as bar:

                def show(index: int, progress: float, note: str) -> None:
                    bar.update(self._schedule.overall(index, progress), note)

                moments: Moments = defaultdict(dict)
                for index, (phase, plan) in enumerate(zip(phases, plans, strict=True)):
                    if not phase.inherits_optimizer:
                        moments.clear()
                    release_unused()
                    stint = self._schedule.begin(index)
                    phase.begin()
                    with phase.active(moments) as optimizer:
                        ended_best = self._train(
                            phase, plan, optimizer, stint, partial(show, index)
                        )
                    if phase.keeps_best and not ended_best and phase is not phases[-1]:
                        moments.clear()
                        release_unused()
                        self._trainee.restore(self._run.best)
        except KeyboardInterrupt:
            self._save(self._run.last)
            logger.warning("Interrupted. The newest weights are in %s.", self._run.last)
            raise
        except torch.OutOfMemoryError as error:
            raise LeanTTSError(
                "The device ran out of memory although the plan was to fit. A lower --memory gets "
                f"a leaner plan. The best weights so far are in {self._run.best}."
            ) from error
        finally:
            self._run.summarize(peak_bytes(self._device))

    def _train(
        self,
        phase: Phase,
        plan: Plan,
        optimizer: Optimizer,
        stint: Stint,
        show: Callable[[float, str], None],
    ) -> bool:
        """One phase. Returns whether its last weights were its best."""
        clock, run = self._schedule.clock, self._run
        at_start = self._validate(phase)
        first = score = sum(at_start.values())
        best = first if phase.keeps_best else math.inf
        if not run.best.exists():
            self._save(run.best)
        closing_seconds = longest_step = clock() - stint.start
        saved_at, checks, done, progress = clock(), 0, 0, 0.0
        while progress < 1:
            began = clock()
            optimizer.scale_rates(phase.rate_factor(done, progress))
            line = self._step(phase, plan, optimizer)
            line["seconds"] = round(clock() - began, 3)
            longest_step = max(longest_step if done else 0.0, clock() - began)
            if not done:
                line["validation_before"] = _as_json(at_start)
            done += 1
            # One more step, the last validation and its two saves must still fit.
            progress = stint.progress(done, reserve=longest_step + 1.5 * closing_seconds)
            due = int(progress * phase.validations)
            if due > checks or clock() - saved_at > _MOST_SECONDS_UNSAVED:
                began, checks = clock(), due
                terms = self._validate(phase)
                line["validation"], score = _as_json(terms), sum(terms.values())
                if not math.isfinite(score):
                    run.log(line)
                    raise self._divergence(phase, "its validation loss is not finite")
                self._save(run.last)
                if score < best:
                    best = score
                    self._save(run.best)
                run.summarize(peak_bytes(self._device))
                saved_at = clock()
                closing_seconds = max(closing_seconds, saved_at - began)
            run.log(line)
            if self._skipped_in_a_row >= _MOST_SKIPS_IN_A_ROW:
                raise self._divergence(phase, f"{_MOST_SKIPS_IN_A_ROW} steps in a row were skipped")
            show(progress, f"{phase.name}, step {run.steps}, validation loss {score:.3f}")
        if idle := {group.module for group in optimizer.groups} - run.updates[phase.name].keys():
            raise LeanTTSError(
                f"The {phase.name} phase made no update of {', '.join(sorted(idle))}: no step had "
                "a finite gradient. If you raised a learning rate, lower it again."
            )
        if self._skipped_in_a_row >= done:
            raise self._divergence(phase, "none of its steps was made in full")
        logger.info("%s: %d steps, validation loss %.3f to %.3f", phase.name, done, first, best)
        if phase.keeps_best and best == first:
            logger.warning("The %s phase did not improve the model. Give it more time.", phase.name)
        return score == best

    def _step(self, phase: Phase, plan: Plan, optimizer: Optimizer) -> dict[str, Any]:
        run = self._run
        outcome = phase.update(phase.batch(run.steps), plan, optimizer)
        run.steps += 1
        run.updates[phase.name].update(outcome.updated)
        losses = _as_json({name: loss.item() for name, loss in outcome.losses.items()})
        if outcome.skipped or not outcome.updated:
            run.skipped += 1
            self._skipped_in_a_row += 1
            logger.warning("Skipped step %d: its gradient is not finite. %s", run.steps, losses)
        else:
            self._skipped_in_a_row = 0
        return {"step": run.steps, "phase": phase.name, "losses": losses}

    def _divergence(self, phase: Phase, sign: str) -> LeanTTSError:
        return LeanTTSError(
            f"The {phase.name} phase failed at step {self._run.steps}: {sign}. Lower the learning "
            f"rates (--set rates...). The best weights so far are in {self._run.best}."
        )

    def _save(self, folder: Path) -> None:
        self._trainee.save(folder, set().union(*self._run.updates.values()))

    @staticmethod
    @torch.no_grad()
    def _validate(phase: Phase) -> dict[str, float]:
        phase.weights.eval()
        terms = phase.validate()
        phase.set_modes()
        return {name: float(term) for name, term in terms.items()}


def _as_json(losses: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in losses.items()}
