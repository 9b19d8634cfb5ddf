"""Executing a phase's updates: under a plan, at a precision, and together with a team."""

import logging
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from leantts.errors import LeanTTSError
from leantts.layers.snake import Form, chains_as
from leantts.runtime.device import HOST, place
from leantts.runtime.memory import is_out_of_memory, release_unused
from leantts.runtime.plan import Plan
from leantts.runtime.precision import narrowing
from leantts.runtime.recompute import recomputing
from leantts.runtime.team import Team
from leantts.training.optimizer import Moments, Optimizer
from leantts.training.phase import Phase
from leantts.training.scaling import LossScale
from leantts.training.tally import Tally

logger = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Setup:
    """What is the same for all the phases of a run."""

    device: torch.device = HOST
    precision: torch.dtype = torch.float32
    team: Team = field(default_factory=Team)
    optimizer_bits: int = 32
    # Whether elementwise chains go through torch.compile.
    compiles: bool = False


@dataclass(frozen=True)
class Fault:
    """What was not finite, and the labels of the items that it came from."""

    terms: list[str]
    clips: list[str]

    def __str__(self) -> str:
        return f"{', '.join(self.terms)} not finite, on {'; '.join(self.clips)}"


@dataclass
class Outcome:
    losses: dict[str, float] = field(default_factory=dict)
    # The modules that were updated, as often as they were.
    updated: list[str] = field(default_factory=list)
    # What cost the step the rest of its turns.
    fault: Fault | None = None
    # The most that one turn's gradients took.
    gradient_bytes: int = 0


class _SkippedError(Exception):
    pass


class Engine:
    """Made by `engaged`. The loop calls `update` and `validate`; a phase calls the rest."""

    def __init__(
        self, phase: Phase, plans: Sequence[Plan], setup: Setup, moments: Moments, rows: int
    ) -> None:
        self.plan, *self._leaner = plans
        self.team, self.precision = setup.team, setup.precision
        self.optimizer = Optimizer(
            phase.groups(), phase.weights, self.plan, moments, setup.optimizer_bits
        )
        # Within the phase, from 0.
        self.step = 0
        # The modules that the phase's earlier steps have updated.
        self.updated_before: Collection[str] = ()
        # By turn, in fp16.
        self.scales: dict[str, LossScale] = {}
        # Whether turns change the weights. A trial's do not.
        self.applies = True
        # For the planner to watch each turn's work with.
        self.around_turns: Callable[[], AbstractContextManager[None]] = nullcontext
        self._phase, self._setup, self._rows = phase, setup, rows
        self._traced = setup.device.type == "meta"
        self._blocks, self._narrow = phase.recomputable(), phase.narrow_blocks()
        # Such as a batch norm's statistics, which a pass that is repeated must not move twice.
        self._buffers = [b for module in phase.in_train_mode() for b in module.buffers()]
        self._tally, self._outcome, self._factor = Tally(), Outcome(), 1.0
        self._batch: Sequence[Any] = ()

    def update(self, batch: Sequence[Any], step: int = 0) -> Outcome:
        self.step, self._batch, self._outcome = step, batch, Outcome()
        with suppress(_SkippedError):
            self._phase.update(batch, self)
        self._batch = ()
        return self._outcome

    def validate(self) -> dict[str, float]:
        phase, totals = self._phase, defaultdict[str, float](float)
        count = phase.held_out_count()
        own = [self._assess_with_room(index) for index in self.team.own(range(count))]
        for member in self.team.collect([{k: float(v) for k, v in t.items()} for t in own]):
            for terms in member:
                for name, value in terms.items():
                    totals[name] += value / count
        return dict(totals)

    def _assess_with_room(self, index: int) -> dict[str, Tensor]:
        item = self._phase.held_out(index)
        while True:
            try:
                return self.assess(item)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # A leaner plan helps by taking the optimiser's state off the device.
            self._take_leaner_plan()

    @torch.no_grad()
    def assess(self, item: Any) -> dict[str, Tensor]:
        self._phase.weights.eval()
        try:
            return self._phase.assess(item)
        finally:
            self._phase.set_modes()

    @property
    def whole(self) -> bool:
        """Whether the plan has room for all of this member's items at once."""
        return self.plan.micro_batch >= self._rows

    def parts(self, rows: Sequence[int]) -> list[list[int]]:
        """This member's share of `rows`, in micro-batches. Ask anew in each attempt."""
        own, size = self.team.own(rows), self.plan.micro_batch
        return [own[start : start + size] for start in range(0, len(own), size)]

    def count(self, name: str, shares: Tensor, rows: Sequence[int]) -> Tensor:
        """Log `shares` of the loss `name`, one for each row or one for all, and sum them."""
        self._tally.add(name, shares, rows)
        return shares.sum()

    def backward(self, loss: Tensor, inputs: Sequence[Tensor] | None = None) -> None:
        (loss * self._factor).backward(inputs=inputs)

    def backward_each(self, losses: Iterable[Tensor], inputs: list[Tensor] | None = None) -> None:
        """Give it a generator, so that each loss's graph is gone before the next one is built."""
        for loss in losses if self.plan.critics_apart else [torch.stack(list(losses)).sum()]:
            self.backward(loss, inputs)

    def carried(self, source: Tensor, cut: Tensor) -> Tensor:
        """A loss that hands `source` the gradient which `backward` left at its detached `cut`."""
        return (source * (0 if cut.grad is None else cut.grad / self._factor)).sum()

    def attempt(self, work: Callable[[], T]) -> T:
        """Do `work` under the plan, and again under a leaner one if memory runs out.

        Members retry on their own, so `work` must not talk to the team.
        """
        before = [buffer.clone() for buffer in self._buffers]
        form: Form = "compiled" if self._setup.compiles else "fused"
        while True:
            self._tally = Tally()
            blocks = (block for kind in self.plan.recompute for block in self._blocks[kind])
            try:
                with (
                    chains_as(form if self.plan.fused else "plain", self._phase.weights),
                    narrowing(self._narrow, self._setup.precision, self._setup.device),
                    recomputing(blocks),
                ):
                    return work()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            # Out here, since the error keeps the failed attempt's tensors alive.
            self._discard(before)
            self._take_leaner_plan()

    def turn(
        self, name: str, work: Callable[[], None], adjust: Callable[[], None] | None = None
    ) -> None:
        """One step of the optimiser, on the gradients that all members' `work` leaves.

        `adjust` sees their sum. If a loss or a gradient is not finite, the update ends here.
        """
        scaled = self._setup.precision == torch.float16
        scale: LossScale | None = self.scales.get(name, LossScale()) if scaled else None
        before = [buffer.clone() for buffer in self._buffers]
        while True:
            self._factor = scale.factor if scale else 1.0
            with self.around_turns():
                self.attempt(work)
            self.team.add_gradients(self.optimizer.parameters)
            for gradient in self.optimizer.gradients() if scale else ():
                gradient.div_(self._factor)
            if adjust is not None:
                adjust()
            if self._traced:
                break
            losses, broken = self._tally.read(self.team)
            if not broken and _finite(self.optimizer.gradients()):
                self._outcome.losses |= losses
                break
            fault = self._fault(broken)
            self._discard(before)
            # A gradient that overflowed costs a second try, and not the step.
            if broken or scale is None or (scale := scale.lowered()) is None:
                self._outcome.losses |= losses
                self._outcome.fault = fault
                raise _SkippedError
        if scale:
            scale.note_success()
            self.scales[name] = scale
        self._apply()

    def _apply(self) -> None:
        optimizer, outcome = self.optimizer, self._outcome
        used = (g.module for g in optimizer.groups if any(p.grad is not None for p in g.parameters))
        outcome.updated += dict.fromkeys(used)
        size = sum(gradient.nbytes for gradient in optimizer.gradients())
        outcome.gradient_bytes = max(outcome.gradient_bytes, size)
        if self.applies and not self._traced:
            optimizer.step()
        optimizer.clear_gradients()

    def _fault(self, broken: dict[str, list[int]]) -> Fault:
        if broken:
            rows = sorted({row for rows in broken.values() for row in rows})
            return Fault([f"loss {name}" for name in broken], [self._batch[r].label for r in rows])
        terms = [
            f"gradient of {group.module}"
            for group in self.optimizer.groups
            if not _finite([p.grad for p in group.parameters if p.grad is not None])
        ]
        return Fault(terms or ["the gradient's norm"], [item.label for item in self._batch])

    def _discard(self, buffers: Sequence[Tensor]) -> None:
        self.optimizer.clear_gradients()
        for buffer, values in zip(self._buffers, buffers, strict=True):
            buffer.copy_(values)

    def _take_leaner_plan(self) -> None:
        release_unused(cycles=True)
        if not self._leaner:
            raise LeanTTSError(
                f"Memory ran out in the {self._phase.name} phase, even on the leanest plan. End "
                "other programs on the device or raise --memory. The same command then continues "
                "the run from its last checkpoint."
            )
        self.plan = self._leaner.pop(0)
        self.optimizer.follow(self.plan)
        logger.warning("Memory ran out. Trying again with a leaner plan: %s.", self.plan)


def _finite(gradients: Sequence[Tensor]) -> bool:
    # By their norm, since Adam squares them too.
    return not gradients or bool(nn.utils.get_total_norm(gradients).isfinite())


@contextmanager
def engaged(
    phase: Phase,
    plans: Sequence[Plan],
    setup: Setup | None = None,
    moments: Moments | None = None,
    rows: int | None = None,
) -> Iterator[Engine]:
    """Put the phase on the device, freeze what it does not train, and yield its engine.

    `plans` are the chosen one and those to fall back on. The optimiser's state is kept in
    `moments`. `rows` is the most items that a member has of a batch.
    """
    setup = setup or Setup()
    if setup.device.type != "meta":
        place(phase.weights, setup.device, phase.idle() if plans[0].idle_on_host else ())
    phase.weights.requires_grad_(False)
    for group in phase.groups():
        for parameter in group.parameters:
            parameter.requires_grad_()
    phase.set_modes()
    rows = rows or -(-phase.batch_size // setup.team.size)
    try:
        yield Engine(phase, plans, setup, {} if moments is None else moments, rows)
    finally:
        phase.weights.zero_grad()
        phase.weights.eval()
