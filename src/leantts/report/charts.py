"""The geometry of a line chart. The page's template draws it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from leantts.report.metrics import Point

LEFT, RIGHT, TOP, BOTTOM = 46, 288, 10, 128
# With fewer, an axis could be left with one, which gives no scale.
_TICKS = 4


@dataclass(frozen=True)
class Chart:
    """Places are in the picture's own units. A tick is a place and its label."""

    title: str
    training: list[Point]
    validation: list[Point]
    step_ticks: list[tuple[float, str]]
    value_ticks: list[tuple[float, str]]


def chart(title: str, training: Sequence[Point], validation: Sequence[Point]) -> Chart:
    steps, values = zip(*training, *validation, strict=True)
    first, last = min(steps), max(max(steps), min(steps) + 1)
    room = 0.05 * (max(values) - min(values)) or 0.05 * abs(values[0]) or 1.0
    low, high = min(values) - room, max(values) + room

    def across(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step - first) / (last - first), 1)

    def up(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1)

    return Chart(
        title,
        [(across(step), up(value)) for step, value in training],
        [(across(step), up(value)) for step, value in validation],
        [(across(step), f"{step:,.0f}") for step in _round_numbers(first, last, least=1)],
        [(up(value), f"{value:.5g}") for value in _round_numbers(low, high)],
    )


def _round_numbers(low: float, high: float, least: float = 0) -> list[float]:
    rough = (high - low) / (_TICKS + 1)
    power = 10 ** math.floor(math.log10(rough))
    stride = max(least, next(power * m for m in (1, 2, 5, 10) if power * m >= rough))
    return [n * stride for n in range(math.ceil(low / stride), math.floor(high / stride) + 1)]
