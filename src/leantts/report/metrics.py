"""`metrics.jsonl`, read as it grows and kept at a size that does not."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leantts.report.records import Remark

logger = logging.getLogger(__name__)

_MOST_POINTS = 240
MOST_REMARKS = 100

# A step and a value.
Point = tuple[float, float]


class Curve:
    """Means over equal numbers of steps, which double whenever there are too many of them."""

    def __init__(self) -> None:
        self.width = 1
        self._sums: list[tuple[float, float, int]] = []

    def add(self, step: int, value: float) -> None:
        if self._sums and self._sums[-1][2] < self.width:
            steps, values, count = self._sums.pop()
            self._sums.append((steps + step, values + value, count + 1))
            return
        if len(self._sums) == _MOST_POINTS:
            pairs = zip(self._sums[::2], self._sums[1::2], strict=True)
            self._sums = [(a[0] + b[0], a[1] + b[1], a[2] + b[2]) for a, b in pairs]
            self.width *= 2
        self._sums.append((step, value, 1))

    def points(self) -> list[Point]:
        return [(steps / count, values / count) for steps, values, count in self._sums]


@dataclass
class PhaseMetrics:
    first_step: int
    last_step: int = 0
    seconds: float = 0.0
    training: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    validation: dict[str, Curve] = field(default_factory=lambda: defaultdict(Curve))
    # The sums of the validation losses, by which the run ranks its weights.
    scores: dict[int, float] = field(default_factory=dict)


class Metrics:
    def __init__(self, path: Path) -> None:
        self.phases: dict[str, PhaseMetrics] = {}
        self.mishaps: list[Remark] = []
        self._path, self._offset = path, 0

    def read_on(self) -> Iterator[dict[str, Any]]:
        """Take in the lines that are new, and yield each."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for content in file:
                if not content.endswith(b"\n"):  # Another process is still writing it.
                    return
                self._offset += len(content)
                try:
                    line = json.loads(content)
                    self._take(line)
                except (ValueError, KeyError, TypeError):
                    logger.warning("The report passes over a damaged line of %s.", self._path)
                else:
                    yield line

    def _take(self, line: dict[str, Any]) -> None:
        step = line["step"]
        if line["phase"] not in self.phases:
            self.phases[line["phase"]] = PhaseMetrics(step)
        phase = self.phases[line["phase"]]
        phase.last_step, phase.seconds = step, phase.seconds + line.get("seconds", 0)
        for kind, at, terms in loss_terms(line):
            for name, value in terms.items():
                (phase.training if kind == "training" else phase.validation)[name].add(at, value)
            if kind == "validation" and "rolled_back_to" not in line:
                phase.scores[at] = sum(terms.values())
        if len(self.mishaps) < MOST_REMARKS:
            self.mishaps += [Remark(what=f"Step {step}", why=why) for why in _mishaps(line)]


def loss_terms(line: dict[str, Any]) -> Iterator[tuple[str, int, dict[str, float]]]:
    """A line's finite losses: whether of training or validation, and after which step."""
    step = line["step"]
    for key, kind, at in [
        ("validation_before", "validation", step - 1),
        ("losses", "training", step),
        ("validation", "validation", step),
    ]:
        if terms := {name: v for name, v in line.get(key, {}).items() if v is not None}:
            yield kind, at, terms


def _mishaps(line: dict[str, Any]) -> Iterator[str]:
    if fault := line.get("skipped"):
        yield f"Skipped: {', '.join(fault['terms'])} not finite, on {'; '.join(fault['clips'])}."
    if "rolled_back_to" in line:
        yield f"Went back to the weights of step {line['rolled_back_to']}."
