"""What the two phases of `voice` and `quick` share: batches, micro-batches and validation."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from leantts.data.features import Features
from leantts.data.sampling import batch_indices
from leantts.recipes.corpus import Corpus, Example
from leantts.recipes.learner import Learner
from leantts.recipes.quick.settings import Recipe
from leantts.runtime.draws import Draws, seed_of
from leantts.runtime.plan import Plan
from leantts.runtime.recompute import recomputing
from leantts.training.optimizer import Optimizer
from leantts.training.phase import Outcome, Phase
from leantts.training.schedule import warm_then_decay
from leantts.training.tally import Tally


@dataclass(frozen=True)
class Item:
    """A clip in one step. Its crop, noise and dropout all follow from `seed`."""

    features: Features
    speaker: int
    seed: int


def draws_for(items: Sequence[Item]) -> Draws:
    return Draws(tuple(item.seed for item in items))


class AdaptationPhase(Phase[Item]):
    """A phase whose loss is a mean over clips, so that splitting a batch is exact."""

    keeps_best = True
    # With fewer held-out clips than this, validation goes through them again with other crops.
    fewest_validated = 1

    def __init__(
        self, learner: Learner, recipe: Recipe, corpus: Corpus, largest: Features, seed: int
    ) -> None:
        self.weights = self.learner = learner
        self.recipe = recipe
        self.batch_size = recipe.batch
        self._corpus = corpus
        self._largest = largest
        self._seed = seed

    @abstractmethod
    def losses(self, items: Sequence[Item]) -> dict[str, Tensor]:
        """Weighted loss terms by name, each summed over `items`."""

    def batch(self, step: int) -> list[Item]:
        examples = self._corpus.training
        indices = batch_indices(len(examples), self.batch_size, self._seed, step)
        # The slot is in the key because a small corpus can put one clip in a batch twice.
        return [self._item(examples[i], self._seed, step, slot) for slot, i in enumerate(indices)]

    def worst_item(self) -> Item:
        return Item(self._largest, speaker=0, seed=0)

    def update(self, batch: Sequence[Item], plan: Plan, optimizer: Optimizer) -> Outcome:
        tally = Tally()
        with recomputing(self.learner.recomputable() if plan.recompute else []):
            for start in range(0, len(batch), plan.micro_batch):
                terms = self.losses(batch[start : start + plan.micro_batch])
                shares = [tally.add(name, term / len(batch)) for name, term in terms.items()]
                torch.stack(shares).sum().backward()
        return Outcome(tally.totals, optimizer.step())

    def rate_factor(self, step: int, progress: float) -> float:
        return warm_then_decay(step, progress)

    def validate(self) -> dict[str, Tensor]:
        tally, examples = Tally(), self._corpus.validation
        count = max(len(examples), self.fewest_validated)
        for index in range(count):
            item = self._item(examples[index % len(examples)], "validation", index)
            for name, term in self.losses([item]).items():
                tally.add(name, term / count)
        return tally.totals

    def _item(self, example: Example, *key: object) -> Item:
        speaker = self.learner.speakers.index(example.clip.speaker)
        return Item(Features.read(example.features_file), speaker, seed_of(*key, example.clip.id))
