"""Trading time for memory: blocks that run again in the backward pass."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint


@contextmanager
def recomputing(blocks: Iterable[nn.Module]) -> Iterator[None]:
    """Within this context `blocks` keep their inputs alone. State-dict keys do not change."""
    wrapped = list(blocks)
    for block in wrapped:
        # All randomness comes from stateless `Draws`, so there is no generator state to save.
        block.forward = partial(
            checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False
        )
    try:
        yield
    finally:
        for block in wrapped:
            del block.forward
