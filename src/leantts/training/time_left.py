"""The estimate of how long a run will still take."""

from collections import deque
from collections.abc import Sequence
from statistics import fmean

from leantts.training.phase import Phase
from leantts.training.schedule import Schedule

_RECENT = 50
# A phase's first step warms caches up, and the clips of the next few can be short or long.
_FEWEST_STEPS = 3


class TimeLeft:
    """Counts the steps and the validations to come, each at the time that recent ones took.

    A run's pace so far would mislead: it begins with saving and sampling, and its phases differ.
    `step_costs` are the planner's predictions for each phase, of which only the ratios count.
    """

    def __init__(
        self, schedule: Schedule, phases: Sequence[Phase], step_costs: Sequence[float]
    ) -> None:
        self._schedule, self._phases, self._costs = schedule, phases, step_costs
        # Seconds for each unit of predicted cost, and for each validation.
        self._paces: deque[float] = deque(maxlen=_RECENT)
        self._pauses: deque[float] = deque(maxlen=_RECENT)
        self._phase: int | None = None

    def note(self, phase: int, step_seconds: float, validation_seconds: float | None) -> None:
        """Record a step, and the validation that followed it if one did."""
        if phase == self._phase:
            self._paces.append(step_seconds / self._costs[phase])
        else:
            # Until the new phase has some of its own.
            self._paces = deque(
                [fmean(self._paces)] * _FEWEST_STEPS if self._paces else [], _RECENT
            )
        self._phase = phase
        if validation_seconds is not None:
            self._pauses.append(validation_seconds)

    def seconds(self, began_at_step: int, step: int, now: float) -> float | None:
        """The time left after `step`, in the phase last noted. None if it is too early to say."""
        assert self._phase is not None
        pace = fmean(self._paces) if len(self._paces) >= _FEWEST_STEPS else None
        pause = fmean(self._pauses) if self._pauses else 0.0
        deadline = self._schedule.deadline
        by_time, by_steps = None if deadline is None else deadline - now, 0.0
        for index in range(self._phase, len(self._costs)):
            steps = self._schedule.budget(index, began_at_step, now).steps
            if steps is None or pace is None:
                return by_time if self._schedule.steps is None else None
            began_at_step += steps
            phase = self._phases[index]
            validations = min(phase.validations, max(1, steps // phase.least_validation_interval))
            each = pace * self._costs[index] + pause * validations / steps
            by_steps += each * min(steps, began_at_step - step)
        return by_steps if by_time is None else min(by_steps, by_time)
