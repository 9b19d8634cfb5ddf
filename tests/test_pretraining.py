"""The recipes that train the aligner and PL-BERT, on tiny models."""

import pytest
import torch
from test_published import changed, updated

import leantts
from leantts.catalog.folder import read_model
from leantts.data.prepare import open_source
from leantts.losses.alignment import diagonal_loss
from leantts.planner.search import trace_peak
from leantts.planner.trace import LiveBytes
from leantts.recipes.corpus import gather
from leantts.recipes.equipment import named_sizes, new_model
from leantts.recipes.pretraining.aligner import AlignerCourse
from leantts.runtime.plan import Plan

COURSES = [AlignerCourse]


def phase_of(kind, recordings, shadow=False):
    model = new_model(*named_sizes("tiny", 2), seed=0)
    course = kind(model, open_source(recordings), {"batch": 3}, 0)
    corpus = gather(course.dataset.clips, course.extractor())
    return course.phases(course.learner.shadow() if shadow else course.learner, corpus)[0]


def gradient(phase, plan):
    with phase.active() as optimizer:
        optimizer.step = list
        phase.update(phase.batch(0), plan, optimizer)
        given = [p.grad for p in optimizer.groups[0].parameters if p.grad is not None]
        return torch.cat([grad.flatten() for grad in given])


@pytest.mark.parametrize("kind", COURSES)
def test_the_plan_does_not_change_the_update(kind, recordings):
    whole = gradient(phase_of(kind, recordings), Plan(3))
    lean = gradient(phase_of(kind, recordings), Plan(1, recompute=True))
    assert (lean - whole).norm() < 1e-4 * whole.norm()


@pytest.mark.parametrize("kind", COURSES)
def test_the_trace_predicts_the_worst_step(kind, recordings):
    phase, plan = phase_of(kind, recordings), Plan(3)
    with phase.active() as optimizer, LiveBytes(phase.weights.state_dict().values()) as live:
        for _ in range(2):
            phase.update([phase.worst_item()] * 3, plan, optimizer)
    predicted = trace_peak(phase_of(kind, recordings, shadow=True), plan)
    assert predicted == pytest.approx(live.peak, rel=0.1)


def test_the_prior_spares_the_diagonal_of_each_clip_and_not_of_its_padding():
    diagonal = torch.zeros(1, 8, 20)
    diagonal[0, :5, :5] = torch.eye(5)
    assert diagonal_loss(diagonal, [5], [5], 0.1).item() == 0
    assert diagonal_loss(diagonal, [5], [20], 0.1).item() > 0.7


def test_a_trained_aligner_is_the_base_of_the_first_stage(recordings, tmp_path):
    options = {"batch": 2, "steps": 4}
    aligner = leantts.train(recordings, tmp_path / "a", recipe="aligner", arch="tiny", **options)
    assert updated(aligner) == {"aligner": {"text_aligner"}}
    assert read_model(aligner / "model").card.has_trained("text_aligner")

    options["overrides"] = {"epochs.adversarial": 0}
    first = leantts.train(recordings, tmp_path / "b", recipe="stage1", base=aligner, **options)
    assert changed(aligner / "model", first / "last") == {"text_encoder", "decoder"}


def test_a_base_that_needs_no_aligner_is_refused(recordings, tiny_base, tmp_path):
    with pytest.raises(leantts.LeanTTSError, match="no style encoders"):
        leantts.train(recordings, tmp_path / "run", recipe="aligner", base=tiny_base)
