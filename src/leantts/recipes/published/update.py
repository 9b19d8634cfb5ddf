"""One update of a published recipe: the critics first, then the generator against them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from leantts.losses.spectral import mel_magnitudes, mel_pyramid
from leantts.recipes.crop import frames_in
from leantts.recipes.learner import Learner
from leantts.recipes.published.batches import Part, Split, Take, choose
from leantts.recipes.published.judging import teach_critics, teach_slm_critic, wave_losses
from leantts.recipes.published.lessons import WARM_UP, Lesson
from leantts.recipes.published.scene import Choices, Scene, compose
from leantts.recipes.published.settings import Recipe
from leantts.recipes.published.slm_step import SLMStep
from leantts.recipes.published.styles import Styles
from leantts.training.optimizer import Optimizer
from leantts.training.phase import Outcome
from leantts.training.tally import Tally


class Update:
    def __init__(
        self,
        learner: Learner,
        lesson: Lesson,
        recipe: Recipe,
        batch: Sequence[Take],
        micro_batch: int,
        slm_critic_due: bool,
    ) -> None:
        self._learner, self._lesson, self._recipe, self._batch = learner, lesson, recipe, batch
        self._split = Split(batch, frames_in(recipe.crop), micro_batch, learner.device)
        self._choices = Choices.draw(batch, lesson)
        self._tally = Tally()
        # What each optimiser step updated: nothing, if its gradient was not finite.
        self._turns: list[list[str]] = []
        self._weights = recipe.weights.model_dump()
        if lesson.name == "reconstruct":
            self._weights["mel"] = 1.0
        self._has_slm_step = lesson.name == "joint"
        self._slm_critic_due = self._has_slm_step and slm_critic_due
        # The original decodes these at every step, though one step in twenty has a use for them.
        self._keeps_rebuilt = self._slm_critic_due and choose(batch, "rebuilt", (True, False))
        self._rebuilt: list[tuple[Tensor, Tensor]] = []

    def run(self, optimizer: Optimizer) -> Outcome:
        learner, lesson, groups = self._learner, self._lesson, self._split.groups()
        if lesson.stage == "first":
            learner.helpers.style_encoder.power_iteration()
        styles = None
        if lesson.trains("diffusion") or self._has_slm_step:
            styles = Styles.find(learner, self._recipe.diffusion, self._batch)

        # A batch in one piece keeps its graph. A split one runs again once the critics have moved.
        kept = None
        targets = []
        for group in groups:
            part = self._split.part(*group)
            if len(groups) == 1:
                kept = self._generate(part)
            targets.append(self._critics_turn(part, kept))
        if lesson.trains("mpd"):
            self._turns.append(optimizer.step())
        if lesson == WARM_UP:
            return self._outcome()

        magnitudes = torch.cat([mel_magnitudes(mel_pyramid(target)) for target in targets]).sum(0)
        for group, target in zip(groups, targets, strict=True):
            part = self._split.part(*group)
            self._generators_turn(part, kept or self._generate(part), target, magnitudes, styles)
        del kept, targets
        self._turns.append(optimizer.step())
        if not self._turns[-1]:
            return self._outcome()
        if styles is not None and lesson.trains("diffusion"):
            learner.note_spread(styles.sigma_data)

        if styles is not None and self._has_slm_step:
            step = SLMStep(
                learner, self._recipe.slm_step, styles, self._split.micro_batch, self._tally
            )
            self._turns.append(step.teach_generator(optimizer))
            if self._slm_critic_due:
                self._turns.append(step.teach_critic(optimizer, self._rebuilt))
        return self._outcome()

    def _outcome(self) -> Outcome:
        updated = [module for turn in self._turns for module in turn]
        return Outcome(self._tally.totals, updated, skipped=not all(self._turns))

    def _generate(self, part: Part) -> tuple[Scene, Tensor]:
        scene = compose(self._learner, self._lesson, part, self._choices)
        return scene, self._decode(part, scene)

    def _decode(self, part: Part, scene: Scene) -> Tensor:
        return self._learner.network.decoder(scene.text, *scene.curves, scene.style, part.draws)

    def _critics_turn(self, part: Part, kept: tuple[Scene, Tensor] | None) -> Tensor:
        """Add the part's share to the critics' gradients, and return the generator's target."""
        learner, lesson = self._learner, self._lesson
        target = part.recordings()
        rebuilds = lesson.target_is_rebuilt or self._keeps_rebuilt
        if not rebuilds and not lesson.trains("mpd"):
            return target
        with torch.no_grad():
            scene = kept[0] if kept else compose(learner, lesson, part, self._choices)
            if rebuilds:
                draws = part.draws.at("rebuilt")
                rebuilt = learner.network.decoder(
                    scene.text, *scene.true_curves, scene.style, draws
                )
                if self._keeps_rebuilt:
                    self._rebuilt += zip(target, rebuilt, strict=True)
                if lesson.target_is_rebuilt:
                    target = rebuilt
            if not lesson.trains("mpd"):
                return target
            fake = kept[1].detach() if kept else self._decode(part, scene)
        teach_critics(learner, fake, target, len(self._batch), self._tally)
        if lesson == WARM_UP:
            teach_slm_critic(learner, fake, target, len(self._batch), self._tally)
        return target

    def _generators_turn(
        self,
        part: Part,
        generated: tuple[Scene, Tensor],
        target: Tensor,
        magnitudes: Tensor,
        styles: Styles | None,
    ) -> None:
        (scene, wave), size = generated, len(self._batch)
        heard = wave.detach().requires_grad_()
        for name, loss in wave_losses(self._learner, self._lesson, target, magnitudes, size):
            if weight := self._weights[name]:
                # Naming the input spares the critics' weight gradients.
                (weight * self._tally.add(name, loss(heard))).backward(inputs=[heard])
        total = (wave * (0 if heard.grad is None else heard.grad)).sum()

        terms = dict(scene.losses)
        if (
            self._lesson.trains("diffusion")
            and styles is not None
            and scene.bert_states is not None
        ):
            terms |= styles.losses(part.rows, scene.bert_states)
        for name, term in terms.items():
            total = total + self._weights[name] * self._tally.add(name, term.sum() / size)
        total.backward()
