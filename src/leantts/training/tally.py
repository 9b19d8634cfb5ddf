"""Adding up a step's losses without waiting for the device, and finding those that broke."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from leantts.runtime.team import Team


class Tally:
    def __init__(self) -> None:
        self._entries: list[tuple[str, Sequence[int], Tensor]] = []

    def add(self, name: str, shares: Tensor, rows: Sequence[int]) -> None:
        """`shares` of the loss `name`: one for each of the batch's `rows`, or one for them all."""
        spread = shares.detach().float() * (shares.numel() / len(rows))
        self._entries.append((name, rows, spread.expand(len(rows))))

    def read(self, team: Team) -> tuple[dict[str, float], dict[str, list[int]]]:
        """Over the whole team: each term's total, and the rows where it is not finite."""
        places = [(name, row) for name, rows, _ in self._entries for row in rows]
        values = torch.cat([shares for _, _, shares in self._entries]).tolist() if places else []
        totals: dict[str, float] = defaultdict(float)
        broken = defaultdict(set)
        for member in team.collect(list(zip(places, values, strict=True))):
            for (name, row), value in member:
                totals[name] += value
                if not math.isfinite(value):
                    broken[name].add(row)
        return dict(totals), {name: sorted(rows) for name, rows in broken.items()}
