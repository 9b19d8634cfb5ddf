"""Finding, for every phase, the fastest plan that fits."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import torch

from leantts.config import GIB, format_size
from leantts.errors import LeanTTSError
from leantts.planner.trace import FusedLSTMs, LiveBytes
from leantts.runtime.plan import Plan
from leantts.training.phase import Phase

# Beyond its tensors a process holds libraries' code and workspaces, and freed blocks that the
# allocator has not reused. docs/memory.md sets these figures beside measured peaks.
_CPU_FIXED = 0.55 * GIB
_CPU_FRAGMENTATION = 0.25
_GPU_FIXED = 0.8 * GIB
_GPU_FRAGMENTATION = 0.10


class NoFitError(LeanTTSError):
    def __init__(self, message: str, enough_bytes: int) -> None:
        super().__init__(message)
        self.enough_bytes = enough_bytes


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    tensor_bytes: int
    margin_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.tensor_bytes + self.margin_bytes


def trace_peak(phase: Phase, plan: Plan) -> int:
    """The most bytes of live tensors in a worst-case update of a phase built on meta tensors."""
    live = LiveBytes(phase.weights.state_dict().values())
    with phase.active() as optimizer, FusedLSTMs(), live:
        # The optimiser's state comes into being with its first step.
        for group in optimizer.groups:
            for parameter in group.parameters:
                parameter.grad = torch.empty_like(parameter)
        optimizer.step()
        # From the second micro-batch on the gradients are alive too, and nothing more changes.
        size = min(phase.batch_size, 2 * plan.micro_batch)
        phase.update([phase.worst_item()] * size, plan, optimizer)
    return live.peak


def candidates(batch_size: int) -> Iterator[Plan]:
    """Plans from the fastest to the leanest. Recomputation costs more than splitting does."""
    micro_batch = batch_size
    while micro_batch > 1:
        yield Plan(micro_batch)
        micro_batch = (micro_batch + 1) // 2
    yield Plan(1)
    yield Plan(1, recompute=True)


def _margin(device: torch.device, tensor_bytes: int, held_bytes: int) -> int:
    if device.type == "cuda":
        return round(_GPU_FIXED + _GPU_FRAGMENTATION * tensor_bytes)
    return round(held_bytes + _CPU_FIXED + _CPU_FRAGMENTATION * tensor_bytes)


def _forecast(phase: Phase, budget: int, device: torch.device, held_bytes: int) -> Forecast:
    """The first candidate that fits, or the last if none does."""

    @cache
    def forecast(plan: Plan) -> Forecast:
        tensor_bytes = trace_peak(phase, plan)
        return Forecast(plan, tensor_bytes, _margin(device, tensor_bytes, held_bytes))

    plans = list(candidates(phase.batch_size))
    first = bisect_left(plans[:-1], True, key=lambda plan: forecast(plan).total_bytes <= budget)
    return forecast(plans[first])


def plan_phases(
    phases: Sequence[Phase], budget: int, device: torch.device, held_bytes: int
) -> list[Forecast]:
    """A plan for each phase, or an error that gives the smallest budget that would do.

    The phases are built on meta tensors. `held_bytes` is the host memory that the process holds
    already, apart from the weights.
    """
    forecasts = [_forecast(phase, budget, device, held_bytes) for phase in phases]
    phase, worst = max(zip(phases, forecasts, strict=True), key=lambda pair: pair[1].total_bytes)
    if worst.total_bytes > budget:
        # Rounded up with room to spare, since what the process holds varies a little.
        enough = round((worst.total_bytes * 20 // GIB + 2) * GIB / 20)
        raise NoFitError(
            f"{format_size(budget)} of memory is too little: the {phase.name} phase needs "
            f"{format_size(worst.total_bytes)} even on the leanest plan.",
            enough,
        )
    return forecasts
