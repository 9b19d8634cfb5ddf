"""Estimates of the time left, on a made-up clock."""

from types import SimpleNamespace

import pytest

from leantts import progress
from leantts.training.schedule import Schedule
from leantts.training.time_left import TimeLeft


def phase(validations, interval=1):
    return SimpleNamespace(validations=validations, least_validation_interval=interval)


PHASES = [phase(10), phase(4)]


def test_a_slow_start_and_a_cheap_first_phase_do_not_mislead():
    # 20 steps of 1 s and 80 of 5 s, with 14 validations of 2 s.
    estimate, left = TimeLeft(Schedule([1, 4], 100, None), PHASES, [0.1, 0.5]), []
    for step in range(1, 5):
        estimate.note(0, 30 if step == 1 else 1, None if step % 2 else 2)
        left.append(estimate.seconds(0, step, now=500))
    assert left == [None, None, None, pytest.approx(16 + 400 + 12 * 2)]


def test_a_continued_run_counts_only_its_own_phase_and_an_earlier_deadline_wins():
    for deadline, expected in [(None, 50), (1000, 50), (520, 20)]:
        estimate = TimeLeft(Schedule([1, 4], 100, deadline), PHASES, [0.1, 0.5])
        for _ in range(4):
            estimate.note(1, 5, None)
        assert estimate.seconds(20, 90, now=500) == pytest.approx(expected)


@pytest.mark.parametrize("length", [(3000, None), (None, 3000)], ids=["steps", "minutes"])
def test_steps_and_validations_that_a_phase_will_not_make_are_not_counted(length):
    phases = [phase(10, interval=20), phase(4, interval=20)]
    estimate = TimeLeft(Schedule([1, 4], *length, most_steps=[20, 40]), phases, [1, 5])
    for _ in range(4):
        estimate.note(0, 1, 8)
    assert estimate.seconds(0, 10, now=500) == pytest.approx(10 + 8 / 2 + 200 + 2 * 8)


def test_a_timed_run_knows_its_end_from_the_first_step():
    estimate = TimeLeft(Schedule([1, 4], None, 600), PHASES, [1, 1])
    estimate.note(0, 30, None)
    assert estimate.seconds(0, 1, now=100) == pytest.approx(500)


def test_a_bar_leaves_out_what_came_before_its_first_item(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for item in progress.track(range(4), "Work"):
        clock.now += 20 if item else 300
    assert capsys.readouterr().err.splitlines()[:2] == ["Work: 25%", "Work: 50%, 0:00:40 left"]
