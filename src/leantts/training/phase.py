"""What a recipe tells the loop and the planner."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor, nn

from leantts.runtime.plan import Plan
from leantts.training.optimizer import Group, Moments, Optimizer

Item = TypeVar("Item")


@dataclass(frozen=True)
class Outcome:
    losses: dict[str, Tensor]
    # The modules that were updated, as often as they were.
    updated: Sequence[str]
    # Whether a gradient that was not finite cost the step some of its updates.
    skipped: bool = False


class Phase(ABC, Generic[Item]):
    """A stretch of a run with one objective. The loop and the planner call the same `update`."""

    name: str
    # Its part of the run's steps or minutes.
    share: float
    batch_size: int
    # Every weight that is on the device during the phase, trained or not.
    weights: nn.Module
    # Whether it goes on with the moments of the phase before.
    inherits_optimizer = False
    # Whether the weights that it started with compete for best, and the best are handed on.
    # That suits a phase whose validation loss is its whole objective, and no other.
    keeps_best = False
    validations = 4

    @abstractmethod
    def groups(self) -> list[Group]:
        """What is trained, and how fast."""

    def in_train_mode(self) -> list[nn.Module]:
        """What applies dropout. That is not the same as what is trained."""
        return []

    @abstractmethod
    def batch(self, step: int) -> list[Item]:
        """The whole batch of a step. It depends on nothing but the seed and the step."""

    @abstractmethod
    def worst_item(self) -> Item:
        """An item that needs as much memory as any real one. Its values mean nothing."""

    @abstractmethod
    def update(self, batch: Sequence[Item], plan: Plan, optimizer: Optimizer) -> Outcome:
        """Make one update from `batch`."""

    @abstractmethod
    def validate(self) -> dict[str, Tensor]:
        """Loss terms on held-out clips, whose sum ranks the weights. Called in eval mode."""

    def begin(self) -> None:
        """Called before the first step of a real run."""

    def rate_factor(self, step: int, progress: float) -> float:
        """The factor on the learning rates, at the phase's own `step` and from 0 to 1 of it."""
        return 1.0

    def set_modes(self) -> None:
        self.weights.eval()
        for module in self.in_train_mode():
            module.train()

    @contextmanager
    def active(self, moments: Moments | None = None) -> Iterator[Optimizer]:
        """Freeze all else and yield the optimiser, which keeps its state in `moments`."""
        groups = self.groups()
        self.weights.requires_grad_(False)
        for group in groups:
            for parameter in group.parameters:
                parameter.requires_grad_()
        self.set_modes()
        optimizer = Optimizer(groups, moments)
        try:
            yield optimizer
        finally:
            self.weights.zero_grad()
            self.weights.eval()
