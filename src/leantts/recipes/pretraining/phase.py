"""What the two helpers' recipes share."""

from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from leantts.recipes.learner import Learner
from leantts.runtime.plan import Plan
from leantts.runtime.recompute import recomputing
from leantts.training.optimizer import Optimizer
from leantts.training.phase import Item, Outcome, Phase
from leantts.training.schedule import warm_then_decay
from leantts.training.tally import Tally


class HelperPhase(Phase[Item]):
    """A run's only phase. Its loss is a mean over items, so splitting a batch is exact."""

    share = 1.0
    keeps_best = True
    learner: Learner

    @abstractmethod
    def losses(self, batch: Sequence[Item], rows: list[int]) -> dict[str, Tensor]:
        """Weighted loss terms by name, with a value for each of the `rows` of `batch`."""

    @abstractmethod
    def held_out(self) -> Sequence[Item]:
        """The same items at every call."""

    def update(self, batch: Sequence[Item], plan: Plan, optimizer: Optimizer) -> Outcome:
        tally, rows = Tally(), list(range(len(batch)))
        with recomputing(self.learner.recomputable() if plan.recompute else []):
            for start in rows[:: plan.micro_batch]:
                terms = self.losses(batch, rows[start : start + plan.micro_batch])
                shares = [tally.add(name, term.sum() / len(batch)) for name, term in terms.items()]
                torch.stack(shares).sum().backward()
        return Outcome(tally.totals, optimizer.step())

    def rate_factor(self, step: int, progress: float) -> float:
        return warm_then_decay(step, progress)

    def validate(self) -> dict[str, Tensor]:
        tally, items = Tally(), self.held_out()
        for item in items:
            for name, term in self.losses([item], [0]).items():
                tally.add(name, term.sum() / len(items))
        return tally.totals
