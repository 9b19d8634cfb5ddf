"""What a recipe tells the loop and the planner."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor, nn

from leantts.runtime.plan import Plan
from leantts.training.optimizer import Group, Optimizer

Item = TypeVar("Item")


@dataclass(frozen=True)
class Outcome:
    losses: dict[str, Tensor]
    # The modules that were updated. None were if the gradient was not finite.
    updated: Sequence[str]


class Phase(ABC, Generic[Item]):
    """A stretch of a run with one objective. The loop and the planner call the same `update`."""

    name: str
    # Its part of the run's steps or minutes.
    share: float
    batch_size: int
    # Every weight that is on the device during the phase, trained or not.
    weights: nn.Module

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
    def validate(self) -> float:
        """The loss on clips that are not trained on. Called in eval mode, without gradients."""

    def set_modes(self) -> None:
        self.weights.eval()
        for module in self.in_train_mode():
            module.train()

    @contextmanager
    def active(self) -> Iterator[Optimizer]:
        """Freeze all else and yield a fresh optimiser, whose memory is freed at the end."""
        groups = self.groups()
        self.weights.requires_grad_(False)
        for group in groups:
            for parameter in group.parameters:
                parameter.requires_grad_()
        self.set_modes()
        optimizer = Optimizer(groups)
        try:
            yield optimizer
        finally:
            optimizer.release()
            self.weights.eval()
