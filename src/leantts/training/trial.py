"""A step of every phase before the run starts, so that none can fail for the first time days in."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from leantts.runtime.memory import release_unused
from leantts.runtime.plan import Plan
from leantts.runtime.team import Team
from leantts.training.engine import Setup, engaged
from leantts.training.phase import Phase

logger = logging.getLogger(__name__)


def try_out(phase: Phase, plans: Sequence[Plan], setup: Setup) -> Sequence[Plan]:
    """Run one worst-case micro-batch, and return the plans from the first that had room.

    Weights and buffers stay as they were.
    """
    buffers = [buffer.to("cpu", copy=True) for buffer in phase.weights.buffers()]
    rows = -(-phase.batch_size // setup.team.size)
    with engaged(phase, plans, replace(setup, team=Team()), rows=rows) as engine:
        engine.applies = False
        fault = engine.update([phase.worst_item()] * plans[0].micro_batch).fault
        plan = engine.plan
    del engine
    release_unused(cycles=True)
    for buffer, values in zip(phase.weights.buffers(), buffers, strict=True):
        buffer.copy_(values)
    if fault is not None:
        logger.warning(
            "In a trial step of %s, %s was not finite. If real steps are skipped too, "
            "use --precision fp32.",
            phase.name,
            ", ".join(fault.terms),
        )
    return plans[plans.index(plan) :]
