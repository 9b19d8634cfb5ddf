"""Steps and minutes are divided among the phases, and batches among the clips."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leantts.config import parse_size
from leantts.data.sampling import batch_indices
from leantts.training.schedule import Schedule, divide_steps


@settings(derandomize=True)
@given(st.lists(st.floats(0.01, 1), min_size=1, max_size=5), st.integers(5, 10_000))
def test_no_phase_is_left_out_and_no_step_is_lost(shares, steps):
    counts = divide_steps(steps, shares)
    assert sum(counts) == steps
    assert min(counts) >= 1


def test_a_late_phase_shortens_the_next_and_not_the_deadline():
    now = 100.0
    schedule = Schedule([0.25, 0.75], None, 500.0, clock=lambda: now)
    assert schedule.begin(0).end == 200
    now = 300.0
    last = schedule.begin(1)
    now = 390.0
    assert last.progress(done=7, reserve=20) == 0.5
    now = 480.0
    assert last.progress(done=8, reserve=20) == 1


def test_the_nearer_limit_ends_a_phase():
    stint = Schedule([1.0], 10, 1000.0, clock=lambda: 0.0).begin(0)
    assert stint.progress(done=10, reserve=0) == 1


def test_every_clip_comes_once_in_an_epoch_even_when_batches_straddle_it():
    order = [index for step in range(14) for index in batch_indices(7, 3, 0, step)]
    epochs = [order[start : start + 7] for start in range(0, 42, 7)]
    assert all(sorted(epoch) == list(range(7)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) > 1


@pytest.mark.parametrize(
    ("text", "size"),
    [("4GiB", 2**32), (" 4 gib", 2**32), ("4G", 2**32), ("4GB", 4 * 10**9), ("0.5GiB", 2**29)],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size
