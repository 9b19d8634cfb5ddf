"""What the two phases of `voice` and `quick` share: batches, micro-batches and validation."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from leantts.audio.mel import FRAME, SAMPLE_RATE
from leantts.data.features import Features
from leantts.data.sampling import batch_indices
from leantts.recipes.corpus import Corpus, Example
from leantts.recipes.learner import Learner
from leantts.recipes.settings import Recipe
from leantts.runtime.draws import Draws, seed_of
from leantts.runtime.plan import Plan
from leantts.runtime.recompute import recomputing
from leantts.training.optimizer import Optimizer
from leantts.training.phase import Outcome, Phase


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

    def __init__(
        self, learner: Learner, recipe: Recipe, corpus: Corpus, longest_seconds: float, seed: int
    ) -> None:
        self.weights = self.learner = learner
        self.recipe = recipe
        self.batch_size = recipe.batch
        self._corpus = corpus
        self._longest_seconds = longest_seconds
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
        # The extra second covers the margins of silence that a clip is given.
        frames = int((self._longest_seconds + 1) * SAMPLE_RATE / FRAME)
        tokens = min(frames, self.learner.card.architecture.bert.max_tokens)
        durations = torch.ones(tokens, dtype=torch.long)
        durations[-1] += frames - tokens
        features = Features(
            wave=torch.zeros(frames * FRAME),
            tokens=torch.zeros(tokens, dtype=torch.long),
            durations=durations,
            pitch=torch.zeros(2 * frames),
            energy=torch.zeros(2 * frames),
            bandwidth=torch.tensor(SAMPLE_RATE / 2),
        )
        return Item(features, speaker=0, seed=0)

    def update(self, batch: Sequence[Item], plan: Plan, optimizer: Optimizer) -> Outcome:
        means: dict[str, Tensor] = {}
        with recomputing(self.learner.network.recomputable() if plan.recompute else []):
            for start in range(0, len(batch), plan.micro_batch):
                terms = self.losses(batch[start : start + plan.micro_batch])
                (torch.stack(list(terms.values())).sum() / len(batch)).backward()
                for name, term in terms.items():
                    means[name] = means.get(name, 0) + term.detach() / len(batch)
        return Outcome(means, optimizer.step())

    def validate(self) -> float:
        items = (self._item(example, "validation") for example in self._corpus.validation)
        return fmean(sum(map(float, self.losses([item]).values())) for item in items)

    def _item(self, example: Example, *key: object) -> Item:
        speaker = self.learner.speakers.index(example.clip.speaker)
        return Item(Features.read(example.features_file), speaker, seed_of(*key, example.clip.id))
