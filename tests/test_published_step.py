"""One update of a published recipe does not depend on its plan."""

from dataclasses import replace

import pytest
import torch

from leantts.data.prepare import open_source
from leantts.planner.search import trace_peak
from leantts.planner.trace import LiveBytes
from leantts.recipes.corpus import gather
from leantts.recipes.equipment import named_sizes, new_model
from leantts.recipes.published.batches import Split, choose
from leantts.recipes.published.course import PublishedCourse
from leantts.runtime.plan import Plan

CHANGES = {
    "batch": 4,
    "crop": 1.2,
    "slm_step.shortest": 1,
    "slm_step.longest": 1.3,
    "slm_step.batch_share": 1,
}


def make(recordings, recipe, name, shadow=False):
    model = new_model(*named_sizes("tiny", 2), seed=0)
    # Short durations, as a trained predictor has.
    model.network.predictor.duration_output.bias.data -= 3
    course = PublishedCourse(recipe, model, open_source(recordings), CHANGES, 0, None)
    corpus = gather(course.dataset.clips, course.extractor())
    learner = course.learner.shadow() if shadow else course.learner
    return next(phase for phase in course.phases(learner, corpus) if phase.name == name)


def gradients(phase, plan, **draws):
    """For each of the update's optimiser steps, each module's gradient. No weight moves."""
    batch = phase.batch(0)
    seeds = (
        seed
        for seed in range(1000)
        if all(
            choose([replace(batch[0], step_seed=seed)], purpose.replace("_", " "), (0, 1)) == option
            for purpose, option in draws.items()
        )
    )
    seed, steps = next(seeds), []
    with phase.active() as optimizer:

        def record():
            given = {
                g.module: [p.grad.flatten() for p in g.parameters if p.grad is not None]
                for g in optimizer.groups
            }
            steps.append({module: torch.cat(grads) for module, grads in given.items() if grads})
            phase.weights.zero_grad()
            return list(steps[-1])

        optimizer.step = record
        phase.update([replace(take, step_seed=seed) for take in batch], plan, optimizer)
    return steps


@pytest.mark.parametrize(
    ("recipe", "name", "draws"),
    [
        ("stage1", "adversarial", {"soft_alignment": 0}),
        ("stage2", "prosody", {}),
        ("stage2", "joint", {"own_text": 0, "rebuilt": 0}),
        ("full", "joint", {"own_text": 1, "true_style": 1, "rebuilt": 1, "soft_alignment": 0}),
    ],
)
def test_the_plan_does_not_change_the_update(recordings, recipe, name, draws):
    whole = gradients(make(recordings, recipe, name), Plan(4), **draws)
    lean = gradients(make(recordings, recipe, name), Plan(1, recompute=True), **draws)
    assert [list(step) for step in lean] == [list(step) for step in whole]
    for ours, theirs in zip(lean, whole, strict=True):
        for module, gradient in theirs.items():
            assert (ours[module] - gradient).norm() < 2e-3 * gradient.norm(), module


def test_the_joint_phase_takes_its_four_steps_in_order(recordings):
    critics, generator, slm, slm_critic = gradients(
        make(recordings, "stage2", "joint"), Plan(4), own_text=0
    )
    assert set(critics) == {"mpd", "msd"}
    assert not set(generator) & {"mpd", "msd", "wd"}
    assert set(slm) == {"bert", "bert_encoder", "predictor", "diffusion"}
    assert set(slm_critic) == {"wd"}


def test_a_short_clip_does_not_shorten_the_crop_of_the_others(recordings):
    phase = make(recordings, "stage1", "reconstruct")
    takes = {take.features.frames: take for step in range(3) for take in phase.batch(step)}
    short, *others = sorted(takes)
    assert short == 41
    groups = Split([takes[n] for n in sorted(takes)], 200, 8, torch.device("cpu")).groups()
    assert groups == [(40, [0]), (min(others) - 1, list(range(1, len(takes))))]


def test_the_trace_predicts_the_worst_joint_step(recordings):
    phase, plan = make(recordings, "full", "joint"), Plan(1)
    with phase.active() as optimizer, LiveBytes(phase.weights.state_dict().values()) as live:
        for _ in range(2):
            phase.update([phase.worst_item()] * 2, plan, optimizer)
    predicted = trace_peak(make(recordings, "full", "joint", shadow=True), plan)
    assert predicted == pytest.approx(live.peak, rel=0.05)
