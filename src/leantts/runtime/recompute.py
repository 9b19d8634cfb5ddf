"""Trading time for memory: blocks that run again in the backward pass."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint

from leantts.runtime.wrapping import wrapped


def recomputing(blocks: Iterable[nn.Module]) -> AbstractContextManager[None]:
    """Within this context `blocks` keep their inputs alone."""
    # All randomness comes from stateless `Draws`, so there is no generator state to save.
    return wrapped(
        blocks,
        lambda forward: partial(checkpoint, forward, use_reentrant=False, preserve_rng_state=False),
    )
