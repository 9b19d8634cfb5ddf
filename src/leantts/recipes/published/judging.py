"""The losses on a waveform. Each judge runs alone, so that one's activations are alive at most."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn

from leantts.losses.adversarial import (
    Grouping,
    critic_loss,
    feature_distance,
    generator_loss,
    least_squares_critic_loss,
)
from leantts.losses.spectral import mel_distances, mel_pyramid
from leantts.recipes.learner import Learner
from leantts.recipes.published.lessons import Lesson
from leantts.training.tally import Tally

# The original takes the relativistic loss's median over the batch. Per clip, the update does not
# depend on how the batch is split.
GROUPING: Grouping = "clip"


def _critics(learner: Learner) -> list[nn.Module]:
    return [*learner.helpers.mpd, *learner.helpers.msd]


def teach_critics(
    learner: Learner, fake: Tensor, real: Tensor, batch_size: int, tally: Tally
) -> None:
    """Add a part's share to the period and spectral critics' gradients."""
    for critic in _critics(learner):
        loss = critic_loss(critic(real).logits, critic(fake).logits, GROUPING)
        tally.add("critics", loss.sum() / batch_size).backward()


def slm_verdict(learner: Learner, wave: Tensor) -> Tensor:
    """The SLM critic's logits, with a gradient for that critic alone."""
    return learner.helpers.wd(learner.listener.joined(wave.detach())).logits


def teach_slm_critic(
    learner: Learner, fake: Tensor, real: Tensor, count: int, tally: Tally
) -> None:
    loss = least_squares_critic_loss(slm_verdict(learner, real), slm_verdict(learner, fake))
    tally.add("slm_critic", loss.sum() / count).backward()


def mel_loss(fake: Tensor, real: Tensor, magnitudes: Tensor) -> Tensor:
    """A part's share. `magnitudes`, one for each resolution, are the whole batch's."""
    return (mel_distances(mel_pyramid(fake), mel_pyramid(real)).sum(0) / magnitudes).mean()


def wave_losses(
    learner: Learner, lesson: Lesson, real: Tensor, magnitudes: Tensor, batch_size: int
) -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
    """Each term's name, and its function from the generated waveform to the part's share."""

    def adversarial(critic: nn.Module, fake: Tensor) -> Tensor:
        with torch.no_grad():
            heard = critic(real).features
        return generator_loss(heard, critic(fake).features, GROUPING).sum() / batch_size

    def slm(fake: Tensor) -> Tensor:
        return feature_distance(learner.listener(real), learner.listener(fake)).sum() / batch_size

    yield "mel", partial(mel_loss, real=real, magnitudes=magnitudes)
    if lesson.trains("mpd"):
        for critic in _critics(learner):
            yield "adversarial", partial(adversarial, critic)
    if lesson.name != "reconstruct":
        yield "slm", slm
