"""How far a run has come: all of its state that is not a tensor."""

from pydantic import BaseModel, Field

from leantts.training.scaling import LossScale

# A step is suspect if its loss exceeds the lowest running mean by this many times that mean.
_MOST_EXCESS = 4.0
_MEAN_OVER_STEPS = 20


def has_diverged(loss: float, usual: float) -> bool:
    # At least 1, since a log-likelihood passes through 0 on its way down.
    return loss > usual + _MOST_EXCESS * max(1.0, abs(usual))


class Health(BaseModel):
    """Watches a phase's training loss for a streak of steps that are skipped or diverge."""

    sound_steps: int = 0
    mean: float = 0.0
    lowest_mean: float | None = None
    streak: int = 0

    def note(self, loss: float | None) -> None:
        """None stands for a step that was skipped."""
        lowest = self.lowest_mean
        if loss is None or (lowest is not None and has_diverged(loss, lowest)):
            self.streak += 1
            return
        self.streak, self.sound_steps = 0, self.sound_steps + 1
        self.mean += (loss - self.mean) / min(self.sound_steps, _MEAN_OVER_STEPS)
        if self.sound_steps >= _MEAN_OVER_STEPS:
            self.lowest_mean = self.mean if lowest is None else min(lowest, self.mean)


class Stretch(BaseModel):
    """The phase under way. The scores are sums of validation losses."""

    index: int = 0
    began_at_step: int = 0
    began_at_seconds: float = 0.0
    before: dict[str, float] = Field(default_factory=dict)
    best: float | None = None
    # Of the weights as they are now, if they have been validated.
    score: float | None = None
    health: Health = Field(default_factory=Health)
    # Since the last long stretch of sound steps.
    rollbacks: int = 0
    rolled_back_at: int = 0
    scales: dict[str, LossScale] = Field(default_factory=dict)


class Length(BaseModel):
    """What a run is asked for. It ends at whichever limit comes first."""

    steps: int | None = None
    minutes: float | None = None

    def exceeds(self, other: "Length") -> bool:
        pairs = [(self.steps, other.steps), (self.minutes, other.minutes)]
        return any(old is not None and (new is None or new > old) for new, old in pairs)


class Position(BaseModel):
    steps: int = 0
    # On the run's own clock, which stands still between commands.
    seconds: float = 0.0
    skipped: int = 0
    # By phase and then by module.
    updates: dict[str, dict[str, int]] = Field(default_factory=dict)
    phase: Stretch = Field(default_factory=Stretch)
    # The length that the run has been completed to.
    finished: Length | None = None
