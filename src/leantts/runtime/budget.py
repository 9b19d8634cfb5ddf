"""Holding a process to its budget while it trains."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from leantts.runtime.memory import resident_bytes, trim_heap

# More than a step allocates between two looks.
_HEADROOM_BYTES = 384 * 2**20
_SECONDS_BETWEEN_LOOKS = 0.02


@contextmanager
def within_budget(device: torch.device, budget: int, unseen_bytes: int) -> Iterator[None]:
    """Freed blocks may stay with the allocator, which is fastest, until the budget comes near.

    `unseen_bytes` is what the process holds on a GPU outside torch's allocator.
    """
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        before = torch.cuda.get_per_process_memory_fraction(device)
        torch.cuda.set_per_process_memory_fraction(
            min(1.0, (budget - unseen_bytes) / total), device
        )
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(before, device)
        return

    done = threading.Event()

    def watch() -> None:
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            if resident_bytes() > budget - _HEADROOM_BYTES:
                trim_heap()

    # The C library has no cap, and leaves a gigabyte of holes between the tensors of a step.
    watcher = threading.Thread(target=watch, name="leantts-budget", daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
