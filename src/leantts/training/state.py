"""The state of a run that is not a tensor. Checkpoints store it as JSON."""

from pydantic import BaseModel, Field

_HIGHEST = 2.0**16
_LOWEST = 2.0**-6
_STEPS_BEFORE_GROWTH = 500


class LossScale(BaseModel):
    """Dynamic loss scaling, which keeps small fp16 gradients from vanishing."""

    factor: float = 2.0**10
    # Steps of the optimiser since the scale last changed.
    calm_turns: int = 0

    def note_success(self) -> None:
        self.calm_turns += 1
        if self.calm_turns >= _STEPS_BEFORE_GROWTH:
            self.factor, self.calm_turns = min(_HIGHEST, 2 * self.factor), 0

    def lowered(self) -> "LossScale | None":
        """The scale to try after an overflow, or None if this one is the lowest."""
        return LossScale(factor=self.factor / 8) if self.factor > _LOWEST else None


# A step is suspect if its loss exceeds the lowest running mean by this many times that mean.
_MOST_EXCESS = 4.0
_MEAN_OVER_STEPS = 20


def has_diverged(loss: float, usual: float) -> bool:
    """Whether `loss` is several times the `usual` one."""
    # At least 1, since a log-likelihood passes through 0 on its way down.
    return loss > usual + _MOST_EXCESS * max(1.0, abs(usual))


class DivergenceMonitor(BaseModel):
    """Watches a phase's training loss for a streak of steps that are skipped or diverge."""

    sound_steps: int = 0
    mean: float = 0.0
    lowest_mean: float | None = None
    streak: int = 0

    def note(self, loss: float | None) -> None:
        """Record a step's total loss, or None for a step that was skipped."""
        lowest = self.lowest_mean
        if loss is None or (lowest is not None and has_diverged(loss, lowest)):
            self.streak += 1
            return
        self.streak, self.sound_steps = 0, self.sound_steps + 1
        self.mean += (loss - self.mean) / min(self.sound_steps, _MEAN_OVER_STEPS)
        if self.sound_steps >= _MEAN_OVER_STEPS:
            self.lowest_mean = self.mean if lowest is None else min(lowest, self.mean)


# A smaller share of the validation loss is no gain.
_LEAST_GAIN = 0.005


class Plateau(BaseModel):
    """Early stopping. Steps are the phase's own."""

    score: float | None = None
    since: int = 0
    # Once nothing is gained: the step by which the learning rate is to have decayed.
    ends_at: int | None = None

    def note(self, score: float, step: int, patience: int) -> None:
        """Record a validation."""
        if self.score is None or score < self.score - _LEAST_GAIN * abs(self.score):
            self.score, self.since = score, step
        elif self.ends_at is None and step - self.since >= patience:
            self.ends_at = step + patience // 2

    def progress(self, step: int, patience: int) -> float:
        """0, or once the phase is ending, the second half of its progress."""
        return 0.0 if self.ends_at is None else 1 - (self.ends_at - step) / patience


class PhaseState(BaseModel):
    """The state of the current phase. Scores are sums of validation losses."""

    index: int = 0
    began_at_step: int = 0
    began_at_seconds: float = 0.0
    loss_version: int = 1
    before: dict[str, float] = Field(default_factory=dict)
    best: float | None = None
    # Of the weights as they are now, if they have been validated.
    score: float | None = None
    # In the phase's own steps.
    validated_at: int = 0
    health: DivergenceMonitor = Field(default_factory=DivergenceMonitor)
    plateau: Plateau = Field(default_factory=Plateau)
    # Since the last long run of healthy steps.
    rollbacks: int = 0
    rolled_back_at: int = 0
    scales: dict[str, LossScale] = Field(default_factory=dict)


class RunLength(BaseModel):
    """The `--steps` and `--minutes` of a run. It ends at whichever limit comes first."""

    steps: int | None = None
    minutes: float | None = None

    def exceeds(self, other: "RunLength") -> bool:
        """Whether this asks for more than `other` in steps or in minutes."""
        pairs = [(self.steps, other.steps), (self.minutes, other.minutes)]
        return any(old is not None and (new is None or new > old) for new, old in pairs)


class TrainState(BaseModel):
    """How far a run has come. Its field names are stored in checkpoints."""

    steps: int = 0
    # On the run's own clock, which stands still between commands.
    seconds: float = 0.0
    skipped: int = 0
    # By phase and then by module.
    updates: dict[str, dict[str, int]] = Field(default_factory=dict)
    phase: PhaseState = Field(default_factory=PhaseState)
    # The length that the run has been completed to.
    finished: RunLength | None = None
