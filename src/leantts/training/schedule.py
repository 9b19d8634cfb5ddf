"""Dividing a run's steps or minutes among its phases."""

from collections.abc import Sequence
from dataclasses import dataclass

from leantts.errors import LeanTTSError

_WARM_UP_STEPS = 4
# The rate holds for this part of a phase and then falls, which averages the last updates.
_HELD = 0.5
_LOWEST_RATE = 0.02


def warm_then_decay(step: int, progress: float) -> float:
    """The factor on the learning rates at a phase's `step`, counted from 0."""
    decay = min(1.0, max(_LOWEST_RATE, (1 - progress) / (1 - _HELD)))
    return min(1.0, (step + 1) / _WARM_UP_STEPS) * decay


def divide_steps(steps: int, shares: Sequence[float]) -> list[int]:
    """Whole numbers in proportion to `shares` that add up to `steps`. None is 0."""
    if steps < len(shares):
        raise LeanTTSError(
            f"This recipe has {len(shares)} phases and leaves none out. "
            f"Give --steps {len(shares)} or more."
        )
    counts = []
    for index, share in enumerate(shares):
        later = len(shares) - index - 1
        counts.append(min(max(1, round(steps * share / sum(shares[index:]))), steps - later))
        steps -= counts[-1]
    return counts


@dataclass(frozen=True)
class PhaseBudget:
    """The steps and the time that one phase may take."""

    steps: int | None
    start: float
    end: float | None
    # Whether `steps` is the phase's own limit, and fewer than the run would give it.
    is_capped: bool

    def progress(self, done: int, now: float, reserve: float) -> float:
        """From 0 to 1 after `done` steps, with `reserve` seconds kept for closing the phase."""
        by_steps = 0.0 if self.steps is None else done / self.steps
        by_time = 0.0
        if self.end is not None and done:
            usable = self.end - reserve - self.start
            by_time = (now - self.start) / usable if usable > 0 else 1.0
        return min(1.0, max(by_steps, by_time))


@dataclass(frozen=True)
class Schedule:
    """Divides a run's `steps`, its time until `deadline`, or both, among phases by their `shares`.

    `deadline` is in seconds on the run's clock. `most_steps` has each phase's own limit, if any.
    """

    shares: Sequence[float]
    steps: int | None
    deadline: float | None
    most_steps: Sequence[int | None] = ()

    def __post_init__(self) -> None:
        if self.steps is not None:
            divide_steps(self.steps, self.shares)

    def budget(self, phase: int, step: int, now: float) -> PhaseBudget:
        """The budget of a phase that starts at `step` and `now`, with what others left over."""
        shares, steps, end = self.shares[phase:], None, None
        if self.steps is not None:
            steps = divide_steps(max(self.steps - step, len(shares)), shares)[0]
        if self.deadline is not None:
            end = now + (self.deadline - now) * shares[0] / sum(shares)
        most = self.most_steps[phase] if self.most_steps else None
        is_capped = most is not None and (steps is None or most < steps)
        return PhaseBudget(most if is_capped else steps, now, end, is_capped)

    def overall(self, phase: int, progress: float) -> float:
        """The whole run's progress from 0 to 1, given that within `phase`."""
        return (sum(self.shares[:phase]) + progress * self.shares[phase]) / sum(self.shares)
