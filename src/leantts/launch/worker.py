"""One rank's part of a run: build the recipe, plan its memory, compute features, and train.

`--gpus` runs this module as a program, once for each rank.
"""

import logging
import math
import os
import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from leantts.config import format_size
from leantts.errors import LeanTTSError
from leantts.launch.memory_plan import (
    RecipePlanner,
    as_json,
    budget_of,
    describe,
    free_bytes,
    speeds_of,
)
from leantts.launch.options import RunOptions
from leantts.launch.resume import choose_clips, record_of, require_same_run, resume_point
from leantts.planner.footprint import Target
from leantts.planner.search import PlanEstimate
from leantts.progress import log_to_stderr
from leantts.recipes.base import Recipe
from leantts.recipes.corpus import Corpus, restore_corpus
from leantts.recipes.registry import build_recipe
from leantts.recipes.source import SourceReader
from leantts.report.reporter import Reporter
from leantts.runtime.device import choose_device, require_any_gpu
from leantts.runtime.distributed import (
    RENDEZVOUS_FILE,
    init_distributed,
    launched_world_size,
    local_rank,
)
from leantts.runtime.memory import peak_bytes, release_unused, within_budget
from leantts.runtime.precision import DTYPES, choose_precision
from leantts.runtime.spawning import run_rank
from leantts.training.engine import Setup, dry_run
from leantts.training.manager import CheckpointManager, mutable_state
from leantts.training.record import RunRecord
from leantts.training.run import Run
from leantts.training.schedule import Schedule
from leantts.training.state import RunLength
from leantts.training.trainer import Trainer

# Not `__name__`, which is `__main__` in the processes of `--gpus`.
logger = logging.getLogger("leantts")

# Of the time that is left. Aligning more would add clips that the run has no time to visit.
_FEATURES_SHARE = 0.1
# Of `minutes`, the most that is kept for `Recipe.finish`, and of that, what its saving leaves.
_FINISHING_SHARE, _BEFORE_SAVING = 0.1, 0.85
_PLAN_FILE = "plan.json"
# Kept back from `minutes`: the interpreter's start and exit, and a slow last save.
_CLOSING_SECONDS = 5.0
_CLOSING_SHARE = 0.015


def work(options: RunOptions, folder: Path) -> None:
    """Join the other ranks, if there are any, and start or resume the run in `folder`."""
    device = _own_device(options.device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with init_distributed(device) as dist, closing(Run(folder)) as run:
        bits = options.common.optimizer.bits
        setup = Setup(device, dist=dist, optimizer_bits=bits, compiles=device.type == "cuda")
        Worker(run, options, setup).train()


def _own_device(name: str) -> torch.device:
    """Under torchrun or accelerate, a rank takes the GPU of its local rank."""
    if launched_world_size() == 1 or name == "cpu" or RENDEZVOUS_FILE in os.environ:
        return choose_device(name)
    require_any_gpu(name)
    return choose_device(f"cuda:{local_rank()}" if torch.cuda.is_available() else name)


class Worker:
    """Takes a new or resumed run from its options to its last step. Every rank has one."""

    def __init__(self, run: Run, options: RunOptions, setup: Setup) -> None:
        self._run, self._options, self._setup, self._dist = run, options, setup, setup.dist
        stored = self._dist.on_rank0(lambda: (found := run.claim()) and found.model_dump_json())
        self._earlier = RunRecord.model_validate_json(stored) if stored else None
        self._earlier_seconds = 0.0
        self._reporter = Reporter(run.folder, self._seconds, options.minutes)

    def train(self) -> None:
        options, setup, dist, run = self._options, self._setup, self._dist, self._run
        reader = SourceReader(options.minutes, self._earlier, str(setup.device), options.denoise)
        recipe = self._build_recipe(reader)
        setup = self._setup = replace(setup, precision=self._precision(recipe))
        target = Target(setup.device.type, dist.world_size, setup.optimizer_bits, setup.precision)
        planner = RecipePlanner(recipe, target, speeds_of(setup.device, options.budget))

        steps, deadline, finishing = options.steps, None, math.inf
        if options.minutes is not None:
            finishing = min(recipe.finishing_seconds(), _FINISHING_SHARE * 60 * options.minutes)
            deadline = 60 * options.minutes * (1 - _CLOSING_SHARE) - _CLOSING_SECONDS - finishing
        elif steps is None:
            steps = max(recipe.default_steps(), len(planner.phases))
        schedule = Schedule([phase.share for phase in planner.phases], steps, deadline)
        length = RunLength(steps=steps, minutes=options.minutes)
        record = record_of(recipe, options, reader, [p.name for p in planner.phases], length)
        require_same_run(self._earlier, record, recipe.dataset, dist, run.folder)

        if (resume := resume_point(run, self._earlier, dist)) is not None:
            done, self._earlier_seconds = resume[1].finished, resume[1].seconds
            if done is not None and not length.exceeds(done) and not run.unfinished.exists():
                logger.warning(
                    "There is already a run at %s, and it is finished, so nothing was changed. "
                    "More --steps or --minutes would continue it.",
                    run.folder,
                )
                return
            logger.info("Continuing from step %d.", resume[1].steps)

        asked = {"memory": options.budget, "device": setup.device.type, "ranks": dist.world_size}
        stored = dist.on_rank0(lambda: run.read(_PLAN_FILE))
        earlier_plans = stored["phases"] if resume and stored.get("asked") == asked else []
        budget, estimates = dist.rank0_first(lambda: self._plan(planner, earlier_plans))
        dist.on_rank0(lambda: run.require_room(self._disk_bytes(recipe, estimates)))

        with within_budget(setup.device, budget, target.unseen_bytes):
            recipe.model.to(setup.device)
            corpus = self._corpus(recipe, length, deadline, resume is not None)
            recipe.record_corpus(corpus)
            phases, plans = recipe.phases(recipe.model, corpus), [e.plans for e in estimates]
            schedule = replace(schedule, most_steps=[phase.most_steps() for phase in phases])
            if setup.device.type != "cpu":
                plans = [dry_run(*pair, setup) for pair in zip(phases, plans, strict=True)]

            settings, on_save = options.common.checkpoint, self._reporter.checkpoint
            manager = CheckpointManager(recipe.model, run, setup, settings, on_save)
            used = dict(zip(("training_clips", "validation_clips"), corpus.ids(), strict=True))
            record = record.model_copy(update=used)
            manager.write(lambda: run.open(record, resume and resume[1].steps))
            planned = [as_json(*pair) for pair in zip(phases, estimates, strict=True)]
            stored = {"asked": asked, "budget_bytes": budget, "phases": planned}
            manager.write(lambda: run.write(_PLAN_FILE, stored))
            costs = [planner.search.speeds.rank(each.tensors.cost) for each in estimates]
            host_budget = budget if setup.device.type == "cpu" else math.inf
            with self._reporter.watching(host_budget) if dist.is_rank0 else nullcontext():
                trainer = Trainer(manager, schedule, setup, self._clock)
                manager.write(run.unfinished.touch)
                trainer.train(phases, plans, length, costs, resume)
                manager.write(lambda: self._finish(recipe, corpus, trainer.state.steps, finishing))
                manager.summarize(trainer.state)
        self._warn_of_overruns()

    def _finish(self, recipe: Recipe, corpus: Corpus, steps: int, seconds: float) -> None:
        release_unused()
        recipe.model.to(self._setup.device)
        if recipe.finish(
            self._run.best, corpus, steps, time.monotonic() + _BEFORE_SAVING * seconds
        ):
            self._reporter.note_new_model()
        self._run.unfinished.unlink()
        logger.info("%s", self._run.what_to_delete())

    def _build_recipe(self, reader: SourceReader) -> Recipe:
        """Rank 0 reads for as long as --minutes allows, and the others then read the same clips."""
        dist, built = self._dist, list[Recipe]()

        def build() -> Sequence[str] | None:
            if not built:
                built.append(build_recipe(self._options.for_recipe(dist.world_size), reader))
            return reader.read_clips

        reader.follow(dist.on_rank0(build))
        dist.rank0_first(build)
        return built[0]

    def _precision(self, recipe: Recipe) -> torch.dtype:
        own = choose_precision(self._options.precision, self._setup.device, recipe.half_precision)
        # `auto` differs between cards of several generations.
        return own if len(set(self._dist.all_gather(str(own)))) == 1 else torch.float32

    def _seconds(self) -> float:
        """The run's time so far, over all the commands that have worked on it."""
        return self._earlier_seconds + time.monotonic() - self._options.started

    def _clock(self) -> float:
        """Rank 0's `_seconds`, so that all ranks take the same decisions."""
        return self._dist.all_gather(self._seconds())[0]

    def _plan(
        self, planner: RecipePlanner, earlier: Sequence[Any]
    ) -> tuple[int, list[PlanEstimate]]:
        """The memory budget and each phase's plan. Refuses a run that does not fit."""
        setup, phases = self._setup, planner.phases
        # Asked before the weights move there, so that what is in use is other programs'.
        device = describe(setup.device)
        free = free_bytes(setup.device, self._dist.local_world_size)
        budget = budget_of(self._options.budget, free)
        estimates = planner.estimates(phases, budget, earlier)
        if refusal := planner.refusal(phases, estimates, budget, free):
            raise LeanTTSError(refusal)
        precision = next(name for name, dtype in DTYPES.items() if dtype == setup.precision)
        batch, ranks = phases[0].batch_size, self._dist.world_size
        shares = " + ".join(str(len(range(rank, batch, ranks))) for rank in range(ranks))
        split = f" = {shares} over {ranks} processes" if ranks > 1 else ""
        logger.info("Training in %s on %s. Batch: %d%s.", precision, device, batch, split)
        for phase, estimate in zip(phases, estimates, strict=True):
            sizes = format_size(estimate.total_bytes), format_size(budget)
            logger.info(
                "Plan for %s: %s; predicted peak %s of %s.", phase.name, estimate.plan, *sizes
            )
        return budget, estimates

    def _disk_bytes(self, recipe: Recipe, estimates: Sequence[PlanEstimate]) -> int:
        weights = sum(tensor.nbytes for tensor in mutable_state(recipe.model).values())
        checkpoint = weights + max(estimate.tensors.state for estimate in estimates)
        # A new checkpoint or model is whole before the old one goes.
        return (self._options.common.checkpoint.keep + 1) * checkpoint + 3 * weights

    def _corpus(
        self, recipe: Recipe, length: RunLength, deadline: float | None, resumes: bool
    ) -> Corpus:
        """Rank 0 chooses the clips and computes their features. The others find them cached."""
        dataset, cache, dist = recipe.dataset, recipe.feature_cache(), self._dist
        earlier = self._earlier if resumes else None
        left = math.inf if deadline is None else deadline - self._seconds()
        until = time.monotonic() + _FEATURES_SHARE * left
        chosen = dist.on_rank0(lambda: choose_clips(recipe, cache, length, earlier, until))
        corpus = dist.rank0_first(lambda: restore_corpus(dataset.with_held_out(), cache, *chosen))
        held_out = {example.clip: example.features_file for example in corpus.validation}
        problems = cache.unusable, cache.unknown_symbols
        dist.on_rank0(
            lambda: self._reporter.begin(dataset, held_out, *problems, recipe.report_samples)
        )
        return corpus

    def _warn_of_overruns(self) -> None:
        budget, minutes = self._options.budget, self._options.minutes
        if budget is not None and (peak := peak_bytes(self._setup.device)) > budget:
            logger.warning(
                "The process held %s at its peak, which is over budget.", format_size(peak)
            )
        if minutes is not None and self._seconds() > 60 * minutes:
            logger.warning(
                "That took longer than asked: loading, planning and a first step cannot be hurried."
            )


if __name__ == "__main__":
    log_to_stderr()
    run_rank(lambda job: work(RunOptions(**job["options"]), Path(job["folder"])))
