"""One update: whatever the plan, it is the same, and it takes the memory that was predicted."""

import pytest
import torch
from stepping import gradient, real_peak
from tiny import tiny_model

from leantts.data.features import Features
from leantts.data.prepare import open_source
from leantts.planner.cost import assumed_card
from leantts.planner.footprint import Target, trace
from leantts.planner.search import Planner
from leantts.recipes.corpus import select_corpus
from leantts.recipes.styletts2.model import TrainableStyleTTS2
from leantts.recipes.styletts2.quick import ProsodyPhase, QuickConfig, TimbrePhase
from leantts.recipes.styletts2.warp import WarpExtractor
from leantts.runtime.plan import Plan
from leantts.training.engine import open_engine

each_phase = pytest.mark.parametrize("kind", [ProsodyPhase, TimbrePhase])


@pytest.fixture(scope="module")
def corpus(recordings):
    dataset = open_source(recordings)
    return select_corpus(dataset.clips, WarpExtractor(tiny_model(), torch.ones(8), dataset))


def make(kind, corpus, *, batch=5, seed=0, meta_copy=False):
    model = TrainableStyleTTS2(
        tiny_model(), ["ann", "bob"], {"ann": torch.ones(8), "bob": -torch.ones(8)}
    )
    return kind(
        model.meta_copy() if meta_copy else model,
        QuickConfig(batch=batch),
        corpus,
        seed,
        Features.blank(160, 128),
        lambda example: Features.read(example.features_file),
    )


def difference(a, b):
    return ((a - b).norm() / b.norm()).item()


@pytest.mark.slow
@each_phase
@pytest.mark.parametrize(("rows", "recomputes"), [(2, False), (1, False), (5, True), (1, True)])
def test_the_plan_does_not_change_the_update(kind, corpus, rows, recomputes):
    plan = Plan(rows, tuple(make(kind, corpus).checkpointable()) if recomputes else ())
    whole = gradient(make(kind, corpus), Plan(5))
    assert difference(gradient(make(kind, corpus), plan), whole) < 1e-4


def test_dropout_is_part_of_the_update_that_plans_preserve(corpus):
    phase = make(ProsodyPhase, corpus)
    phase.train_mode_modules = list
    assert (
        difference(gradient(phase, Plan(5)), gradient(make(ProsodyPhase, corpus), Plan(5))) > 0.01
    )


@each_phase
def test_another_seed_gives_another_update_from_the_same_clips(kind, corpus):
    first, second = (gradient(make(kind, corpus, seed=seed), Plan(5)) for seed in (0, 1))
    assert difference(first, second) > 0.01


def test_a_gradient_that_is_not_finite_changes_nothing(corpus):
    phase = make(ProsodyPhase, corpus, batch=1)
    before = {key: tensor.clone() for key, tensor in phase.weights.state_dict().items()}
    item = phase.largest_sample()
    item.features.energy[3] = torch.nan
    with open_engine(phase, [Plan(1)]) as engine:
        result = engine.update([item])
    assert not result.updated
    assert result.fault.terms == ["loss energy"]
    torch.testing.assert_close(dict(phase.weights.state_dict()), before, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("plan", [Plan(2), Plan(1, ("decoder",))])
def test_the_trace_predicts_the_tensors_of_a_real_step(corpus, plan):
    predicted = trace(make(TimbrePhase, corpus, batch=4, meta_copy=True), plan, Target()).peak
    assert predicted == pytest.approx(real_peak(make(TimbrePhase, corpus, batch=4), plan), rel=0.05)


@pytest.mark.slow
def test_at_every_budget_the_search_finds_the_fastest_plan_that_fits(corpus):
    phase = make(TimbrePhase, corpus, batch=4, meta_copy=True)
    planner = Planner(Target("cuda"), "four clips", speeds=assumed_card(0))
    estimates = [planner.estimate(phase, plan) for plan in phase.plans(4, has_host=True)]

    def seconds(estimate):
        return planner.speeds.rank(estimate.tensors.cost)

    chosen = set()
    for budget in {estimate.total_bytes for estimate in estimates}:
        found = planner.fastest(phase, budget)
        assert found.total_bytes <= budget
        assert seconds(found) == min(seconds(e) for e in estimates if e.total_bytes <= budget)
        assert found.plans[-1] == estimates[-1].plan
        chosen.add(found.plan)
    # Recomputing comes before splitting, which would multiply the launches.
    assert {Plan(4), Plan(4, ("decoder",))} <= chosen
    assert len(phase.batch(0)) == 4


def test_memory_does_not_grow_with_the_batch_but_work_does(corpus):
    phases = (make(TimbrePhase, corpus, batch=n, meta_copy=True) for n in (2, 2, 80))
    # A process's first trace also makes the constants that later ones share.
    _, small, large = (trace(phase, Plan(1), Target()) for phase in phases)
    assert large.peak == small.peak
    assert large.cost.flops == 40 * small.cost.flops


def test_16_bits_are_planned_with_fewer_bytes_of_activations(corpus):
    phase = make(TimbrePhase, corpus, meta_copy=True)
    wide, half = (
        trace(phase, Plan(5), Target("cuda", precision=dtype))
        for dtype in (torch.float32, torch.bfloat16)
    )
    assert half.activations < wide.activations
    assert half.cost.half_flops > 0 == wide.cost.half_flops
