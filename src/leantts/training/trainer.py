"""The training loop, which every recipe shares."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import deepcopy
from dataclasses import asdict
from typing import Any, Generic, Self, TypeVar

from leantts.errors import LeanTTSError
from leantts.progress import Bar, progress_bar
from leantts.runtime.memory import release_unused
from leantts.runtime.plan import Plan
from leantts.runtime.signals import StopRequest, stop_requests
from leantts.training.engine import Engine, Setup, open_engine
from leantts.training.manager import CheckpointManager, first_non_finite, state_of
from leantts.training.optimizer import OptimizerState
from leantts.training.phase import Phase
from leantts.training.schedule import PhaseBudget, Schedule
from leantts.training.state import PhaseState, Plateau, RunLength, TrainState, has_diverged
from leantts.training.time_left import TimeLeft

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Reads the next step's batch in a thread while the device works on this one."""

    def __init__(self, read: Callable[[int], T]) -> None:
        self._read = read
        self._thread = ThreadPoolExecutor(1, "leantts-loader")
        self._ahead: dict[int, Future[T]] = {}

    def get(self, step: int) -> T:
        wanted = self._ahead.get(step) or self._thread.submit(self._read, step)
        self._ahead = {step + 1: self._thread.submit(self._read, step + 1)}
        return wanted.result()

    def wait_until_idle(self) -> None:
        """Wait for the thread. Reading may call espeak, which serves one thread at a time."""
        wait(self._ahead.values())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)


logger = logging.getLogger(__name__)

# By steps and never by time, so that which weights are the best does not depend on the machine.
_MOST_STEPS_UNVALIDATED = 1000
_LONGEST_BAD_STREAK = 8
_MOST_ROLLBACKS = 3
# So many steps after a rollback show that it has worked.
_STEPS_TO_RECOVER = 200


class Trainer:
    """Runs a recipe's phases in order. `clock` gives the run's seconds, the same on every rank."""

    def __init__(
        self,
        manager: CheckpointManager,
        schedule: Schedule,
        setup: Setup,
        clock: Callable[[], float],
    ) -> None:
        self.manager, self.schedule, self.setup, self.clock = manager, schedule, setup, clock
        self.state = TrainState()

    def train(
        self,
        phases: Sequence[Phase],
        plans: Sequence[Sequence[Plan]],
        length: RunLength,
        step_costs: Sequence[float],
        resume: tuple[str, TrainState] | None = None,
    ) -> None:
        """Run the phases in order, from the start or from the checkpoint `resume`.

        `step_costs` are in proportion to the time that a step of each phase is predicted to take.
        """
        time_left = TimeLeft(self.schedule, phases, step_costs)
        checkpoint, self.state = resume or (None, self.state)
        if self.state.finished is not None and length.exceeds(self.state.finished):
            # More was asked for, perhaps on more clips, so the phase gets another chance.
            self.state.phase.plateau = Plateau()
        self.state.finished = None
        optimizer_state: OptimizerState = {}
        with stop_requests() as stop, progress_bar("Training") as bar:
            for index in range(self.state.phase.index, len(phases)):
                phase, is_last = phases[index], index == len(phases) - 1
                if not phase.inherits_optimizer:
                    optimizer_state.clear()
                release_unused()
                phase.begin()
                with (
                    open_engine(phase, plans[index], self.setup, optimizer_state) as engine,
                    Prefetcher(phase.batch) as loader,
                ):
                    runner = PhaseRunner(self, phase, engine, loader)
                    if checkpoint is None:
                        runner.open(index)
                    else:
                        runner.reopen(checkpoint)
                    runner.run(stop, bar, time_left)
                    if is_last:
                        self.state.finished = length
                        runner.checkpoint()
                checkpoint, current = None, self.state.phase
                del runner, engine
                if phase.restores_best and not is_last and current.score != current.best:
                    self.manager.load_best(phase.weights)
        self.manager.summarize(self.state)


class PhaseRunner:
    """Runs one phase: steps, validation, checkpoints and rollback."""

    def __init__(self, trainer: Trainer, phase: Phase, engine: Engine, loader: Prefetcher) -> None:
        self._phase, self._engine, self._loader = phase, engine, loader
        self._manager, self._schedule = trainer.manager, trainer.schedule
        self._clock, self._state = trainer.clock, trainer.state
        self._checkpointed_at = self._began = self._clock()
        # What closing the phase will take is judged by what opening it took.
        self._closing_seconds = 0.0
        self._problem, self._patience = "", phase.patience()

    @property
    def _phase_steps(self) -> int:
        return self._state.steps - self._state.phase.began_at_step

    def _tensors(self) -> dict[str, Any]:
        return state_of(self._phase.weights, self._engine.optimizer)

    def open(self, index: int) -> None:
        """Start phase number `index`: check the weights, validate them and save them."""
        state, phase = self._state, self._phase
        if index == 0:
            self._engine.dist.broadcast(self._tensors().values())
        if not self._is_finite():
            raise LeanTTSError(
                f"The {phase.name} phase cannot start: {self._problem}. Check the base."
            )
        before = self._engine.validate()
        if broken := [name for name, value in before.items() if not math.isfinite(value)]:
            raise LeanTTSError(
                f"The {phase.name} phase cannot start: its validation loss ({', '.join(broken)}) "
                "is not finite before any training. Check that the base speaks."
            )
        state.phase = PhaseState(
            index=index,
            began_at_step=state.steps,
            began_at_seconds=self._began,
            loss_version=phase.loss_version,
            before=before,
            best=sum(before.values()) if phase.restores_best else None,
        )
        state.updates[phase.name] = {}
        self._engine.scales = state.phase.scales
        if index == 0:
            self._manager.save_models(state, best=True)
        self.checkpoint()
        self._closing_seconds = self._clock() - self._began

    def reopen(self, checkpoint: str) -> None:
        """Go on with the phase from `checkpoint`."""
        self._manager.load(checkpoint, self._tensors())
        self._engine.scales = self._state.phase.scales
        self._manager.save_models(self._state, best=False)
        if self._state.phase.loss_version != self._phase.loss_version:
            self._score_best_anew()
            self._manager.load(checkpoint, self._tensors())
        self._closing_seconds = self._clock() - self._began

    def _score_best_anew(self) -> None:
        """Load the best weights, and let their score under today's loss be the one to beat."""
        current = self._state.phase
        self._manager.load_best(self._phase.weights)
        current.before, current.loss_version = self._engine.validate(), self._phase.loss_version
        current.best, current.score, current.plateau = sum(current.before.values()), None, Plateau()

    def run(self, stop: StopRequest, bar: Bar, time_left: TimeLeft) -> None:
        """The training loop: step until the phase's steps or minutes are used up."""
        state, current, phase = self._state, self._state.phase, self._phase
        budget = self._schedule.budget(
            current.index, current.began_at_step, current.began_at_seconds
        )
        interval = int(min(_MOST_STEPS_UNVALIDATED, (self._patience or math.inf) / 2))
        progress, longest_step = self._progress(budget, self._clock(), 0.0), 0.0
        while progress < 1:
            self._stop_if_asked(stop)
            began = self._clock()
            self._engine.optimizer.lr_factor = phase.lr_factor(self._phase_steps, progress)
            line = self._step()
            now = self._clock()
            line["seconds"] = round(now - began, 3)
            # A first step is slow. One more, the last validation and its saves must still fit.
            longest_step = max(longest_step if self._phase_steps > 2 else 0.0, now - began)
            earlier, reserve = progress, longest_step + 1.5 * self._closing_seconds
            progress = max(earlier, self._progress(budget, now, reserve))
            due = int(progress * phase.validations) > int(earlier * phase.validations)
            is_soon = self._phase_steps - current.validated_at < phase.least_validation_interval
            due = (due and not is_soon) or progress == 1 or self._phase_steps % interval == 0
            self._after_step(line, due)
            progress = max(progress, self._progress(budget, now, reserve))
            later = self._clock() if due else now
            time_left.note(current.index, now - began, later - now if due else None)
            note = f"{phase.name}, step {state.steps}"
            if current.best is not None:
                note += f", best validation loss {current.best:.3f}"
            fraction = self._schedule.overall(current.index, progress)
            bar.show(fraction, note, time_left.seconds(current.began_at_step, state.steps, later))
            stop.report(deepcopy(line) | {"fraction": fraction})
        if current.plateau.ends_at == self._phase_steps:
            logger.info("%s stopped early, since its validation loss no longer fell.", phase.name)
        elif budget.is_capped and budget.progress(self._phase_steps, budget.start, 0.0) == 1:
            logger.info("%s stopped early, since more steps need more recordings.", phase.name)
        self._close()

    def _progress(self, budget: PhaseBudget, now: float, reserve: float) -> float:
        steps, plateau = self._phase_steps, self._state.phase.plateau
        return max(
            budget.progress(steps, now, reserve), plateau.progress(steps, self._patience or 1)
        )

    def _step(self) -> dict[str, Any]:
        """Make one update, and return its line of `metrics.jsonl`."""
        state, name = self._state, self._phase.name
        self._engine.updated_before = state.updates[name].keys()
        result = self._engine.update(self._loader.get(state.steps), self._phase_steps)
        state.steps, state.phase.score = state.steps + 1, None
        state.updates[name] = dict(Counter(state.updates[name]) + Counter(result.updated))
        line = {"step": state.steps, "phase": name, "losses": _as_json(result.losses)}
        if self._phase_steps == 1:
            line["validation_before"] = state.phase.before
        state.phase.health.note(None if result.fault else sum(result.losses.values()))
        if result.fault:
            state.skipped += 1
            line["skipped"], self._problem = asdict(result.fault), str(result.fault)
            logger.warning("Skipped step %d: %s.", state.steps, result.fault)
        elif state.phase.health.streak:
            term = max(result.losses, key=lambda name: result.losses[name])
            self._problem = f"loss {term} has diverged to {result.losses[term]:.3g}"
        return line

    def _after_step(self, line: dict[str, Any], validates: bool) -> None:
        """After a step: validate, roll back, log and save, as each is due."""
        state, settings = self._state, self._manager.settings
        saves = not state.phase.health.streak and (
            state.steps % (settings.every_steps or math.inf) == 0
            or self._clock() - self._checkpointed_at > 60 * settings.every_minutes
        )
        healthy = state.phase.health.streak < _LONGEST_BAD_STREAK
        if healthy and (validates or saves):
            healthy = self._is_finite() and (not validates or self._validate(line))
        try:
            if not healthy:
                line["rolled_back_to"] = self._roll_back()
        finally:
            self._manager.write(lambda: self._manager.run.log(line))
        if healthy and validates:
            self._manager.notify()
        if healthy and saves:
            if not validates:
                self._loader.wait_until_idle()
                self._manager.save_models(state, best=False)
            self.checkpoint()

    def _is_finite(self) -> bool:
        keys = self._engine.dist.all_gather(first_non_finite(self._tensors()))
        for key in filter(None, keys):
            self._problem = f"{key} not finite"
        return not any(keys)

    def _validate(self, line: dict[str, Any]) -> bool:
        """Validate the weights and save them. Returns False if they have diverged."""
        began, current = self._clock(), self._state.phase
        self._loader.wait_until_idle()
        terms = self._engine.validate()
        line["validation"] = _as_json(terms)
        current.validated_at = self._phase_steps
        if not math.isfinite(score := sum(terms.values())):
            self._problem = "validation loss not finite"
            return False
        usual = sum(current.before.values()) if current.best is None else current.best
        if current.health.streak and has_diverged(score, usual):
            self._problem = f"the validation loss has diverged to {score:.3g}"
            return False
        is_best = current.best is None or score < current.best
        current.score, current.best = score, score if is_best else current.best
        if self._patience:
            current.plateau.note(score, self._phase_steps, self._patience)
        self._manager.save_models(self._state, is_best)
        self._closing_seconds = max(self._closing_seconds, self._clock() - began)
        return True

    def _roll_back(self) -> int:
        """Restore a healthy checkpoint, and return its step.

        The step count goes on, so the weights meet other batches than those that broke them.
        """
        state, current = self._state, self._state.phase
        recovered = state.steps - current.rolled_back_at > _STEPS_TO_RECOVER
        current.rollbacks = 1 if recovered else current.rollbacks + 1
        current.rolled_back_at = state.steps
        good = None
        if current.rollbacks <= _MOST_ROLLBACKS:
            good = self._manager.roll_back(current.index, current.rollbacks > 1, self._tensors())
        if good is None:
            raise self._failure(f"going back {current.rollbacks - 1} times has not helped")
        logger.warning("Back to the weights of step %d: %s.", good.steps, self._problem)
        state.updates, current.health, current.score = good.updates, good.phase.health, None
        return good.steps

    def checkpoint(self) -> None:
        self._state.seconds = self._clock()
        self._manager.checkpoint(self._state, self._tensors(), self._phase.weights)
        self._checkpointed_at = self._clock()

    def _stop_if_asked(self, stop: StopRequest) -> None:
        asked, signals = zip(
            *self._engine.dist.all_gather((stop.is_set(), stop.signal)), strict=True
        )
        if not any(asked):
            return
        if self._is_finite():
            self.checkpoint()
            self._loader.wait_until_idle()
            self._manager.save_models(self._state, best=False)
        logger.warning(
            "Stopped after step %d. The same command continues the run.", self._state.steps
        )
        stop.signal = max(signals)
        raise stop.exception()

    def _close(self) -> None:
        """Check that the phase has trained all that it should, and validate its last weights."""
        phase, current = self._phase, self._state.phase
        trained = {group.module for group in self._engine.optimizer.groups}
        if idle := trained - self._state.updates[phase.name].keys():
            raise self._failure(f"it made no update of {', '.join(sorted(idle))}")
        if not current.health.sound_steps:
            raise self._failure("none of its steps was made in full")
        if current.score is None and not (self._is_finite() and self._validate({})):
            raise self._failure("its last weights have diverged")
        first = sum(current.before.values())
        logger.info(
            "%s: %d steps, validation loss %.3f to %.3f",
            *(phase.name, self._phase_steps, first, current.best),
        )
        if phase.restores_best and current.best == first:
            logger.warning("The %s phase did not improve the model. Give it more time.", phase.name)

    def _failure(self, sign: str) -> LeanTTSError:
        self._manager.summarize(self._state)
        cause = f" The last problem: {self._problem}." if self._problem else ""
        return LeanTTSError(
            f"The {self._phase.name} phase failed at step {self._state.steps}: {sign}.{cause} "
            "If the same clips keep failing, remove them. Otherwise try --precision fp32, or a new "
            f"run with lower learning rates from the best weights: --base {self._manager.run.best}"
        )


def _as_json(losses: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no NaN."""
    return {name: value if math.isfinite(value) else None for name, value in losses.items()}
