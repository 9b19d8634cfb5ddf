"""A phase of a published recipe, as the loop sees it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from leantts.audio.mel import model_mel
from leantts.data.features import Features
from leantts.data.sampling import batch_indices
from leantts.losses.spectral import mel_magnitudes, mel_pyramid
from leantts.models.styletts2.support import Support
from leantts.recipes.corpus import Corpus, Example
from leantts.recipes.crop import frames_in
from leantts.recipes.learner import STYLE_TABLES, Learner
from leantts.recipes.published.batches import Split, Take
from leantts.recipes.published.foreign_text import ForeignTexts
from leantts.recipes.published.judging import mel_loss
from leantts.recipes.published.lessons import CRITICS, STAGE_2, Lesson
from leantts.recipes.published.scene import Choices, compose
from leantts.recipes.published.settings import Recipe
from leantts.recipes.published.update import Update
from leantts.runtime.draws import seed_of, seeded
from leantts.runtime.plan import Plan
from leantts.runtime.recompute import recomputing
from leantts.training.optimizer import Group, Optimizer
from leantts.training.phase import Outcome, Phase
from leantts.training.tally import Tally

_CLIPS_BEHIND_VOICES = 12


@dataclass(frozen=True)
class Material:
    """What all the phases of a run draw their batches from."""

    corpus: Corpus
    texts: ForeignTexts
    largest: Features
    seed: int

    @cached_property
    def by_speaker(self) -> dict[str, list[Example]]:
        examples = defaultdict(list)
        for example in self.corpus.training:
            examples[example.clip.speaker].append(example)
        return examples


class PublishedPhase(Phase[Take]):
    def __init__(
        self,
        learner: Learner,
        lesson: Lesson,
        recipe: Recipe,
        material: Material,
        opens_stage: bool,
    ) -> None:
        self.weights = self._learner = learner
        self.name = lesson.name
        self.share = getattr(recipe.epochs, lesson.name)
        self.batch_size = recipe.batch
        self.inherits_optimizer = not opens_stage
        self._lesson, self._recipe, self._material = lesson, recipe, material
        self._updates = 0

    def groups(self) -> list[Group]:
        return [self._group(name) for name in self._lesson.trained]

    def _group(self, name: str) -> Group:
        rates = self._recipe.rates
        # The original asks for a first beta of 0, but a scheduler that it never steps sets 0.85.
        rate, beta, decay = rates.general, 0.85, 1e-4
        if name in (*CRITICS, "wd"):
            rate = rates.critics or rate
        elif name in STYLE_TABLES:
            rate = rates.styles or rate
        elif name == "bert":
            rate, beta, decay = rates.bert, 0.9, 0.01
        elif name in ("decoder", "style_encoder") and self._lesson.stage != "first":
            rate, beta = rates.acoustic, 0.0
        return Group(name, self._learner.parameters_of(name), rate, (beta, 0.99), decay)

    def in_train_mode(self) -> list[nn.Module]:
        return [self._learner.module(name) for name in self._lesson.in_train_mode]

    def begin(self) -> None:
        learner, by_speaker = self._learner, self._material.by_speaker
        if not learner.learns_styles:
            each = max(1, _CLIPS_BEHIND_VOICES // len(by_speaker))
            learner.voice_mels = {
                name: [model_mel(Features.read(e.features_file).wave) for e in examples[:each]]
                for name, examples in by_speaker.items()
            }
        opens_second_stage = self._lesson in STAGE_2 and not self.inherits_optimizer
        if opens_second_stage and "predictor_encoder" in learner.card.untrained:
            support = learner.helpers
            support.predictor_encoder.load_state_dict(support.style_encoder.state_dict())
            with seeded(self._material.seed, "second-stage critics"):
                fresh = Support(learner.card.architecture, support.sizes, CRITICS)
            for name in CRITICS:
                learner.module(name).load_state_dict(getattr(fresh, name).state_dict())

    def batch(self, step: int) -> list[Take]:
        examples, seed = self._material.corpus.training, self._material.seed
        indices = batch_indices(len(examples), self.batch_size, seed, step)
        return [
            self._take(examples[i], seed_of(seed, step), slot) for slot, i in enumerate(indices)
        ]

    def _take(self, example: Example, step_seed: int, slot: int) -> Take:
        seed = seed_of(step_seed, slot, example.clip.id)
        fellows = self._material.by_speaker[example.clip.speaker]
        return Take(
            features=Features.read(example.features_file),
            speaker=self._learner.speakers.index(example.clip.speaker),
            seed=seed,
            step_seed=step_seed,
            reference=Features.read(fellows[seed_of(seed, "fellow") % len(fellows)].features_file),
            foreign_tokens=self._material.texts.draw(seed),
        )

    def worst_item(self) -> Take:
        largest = self._material.largest
        tokens = max(self._material.texts.most_tokens, len(largest.tokens))
        return Take(largest, 0, 0, 0, largest, torch.zeros(tokens, dtype=torch.long), worst=True)

    def update(self, batch: Sequence[Take], plan: Plan, optimizer: Optimizer) -> Outcome:
        # Counted within the phase and from its first step, so that a short one updates it too.
        due = batch[0].worst or self._updates % self._recipe.slm_step.critic_every == 0
        self._updates += 1
        update = Update(self._learner, self._lesson, self._recipe, batch, plan.micro_batch, due)
        with recomputing(self._learner.recomputable() if plan.recompute else []):
            return update.run(optimizer)

    def validate(self) -> dict[str, Tensor]:
        learner, examples, tally = self._learner, self._material.corpus.validation, Tally()
        for example in examples:
            take = self._take(example, seed_of("validation"), 0)
            split = Split([take], frames_in(self._recipe.crop), 1, learner.device)
            part = split.part(*split.groups()[0])
            scene = compose(learner, self._lesson, part, Choices())
            fake = learner.network.decoder(scene.text, *scene.curves, scene.style, part.draws)
            real = part.recordings()
            terms: dict[str, Tensor] = {
                name: scene.losses[name][0]
                for name in ("duration", "pitch")
                if name in scene.losses
            }
            terms["mel"] = mel_loss(fake, real, mel_magnitudes(mel_pyramid(real))[0])
            for name, term in terms.items():
                tally.add(name, term / len(examples))
        return tally.totals
