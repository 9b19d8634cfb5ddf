"""How a step is executed. Every plan gives the same update, to rounding."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    micro_batch: int
    recompute: bool = False
