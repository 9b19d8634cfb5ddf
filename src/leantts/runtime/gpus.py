"""NVIDIA cards as nvidia-smi shows them, and how torch numbers the same cards."""

import re
from dataclasses import dataclass

import pynvml
import torch

from leantts.config import format_size

# Builds of torch for CUDA 12.9 and later have no kernels for cards older than this.
_OLDEST_IN_NEW_BUILDS = (7, 5)


@dataclass(frozen=True)
class GPU:
    # By bus order, as in nvidia-smi.
    index: int
    uuid: str
    name: str
    total_bytes: int
    free_bytes: int
    capability: tuple[int, int]
    # torch's number for it, or None if torch does not see it.
    ordinal: int | None

    def __str__(self) -> str:
        sizes = f"{format_size(self.free_bytes)} of {format_size(self.total_bytes)} free"
        return f"GPU {self.index}, {self.name} ({self.uuid}), {sizes}"

    def problem(self) -> str | None:
        """Why torch cannot compute on it, and the cure."""
        if self.ordinal is None:
            if not torch.backends.cuda.is_built():
                return f"torch {torch.__version__} is built without CUDA. Install a CUDA build."
            return "torch does not see it. Check CUDA_VISIBLE_DEVICES and the driver's version."
        built = [re.match(r"(sm|compute)_(\d+)(\d)", arch) for arch in torch.cuda.get_arch_list()]
        for match in filter(None, built):
            target = int(match[2]), int(match[3])
            # Binary kernels serve later cards of their generation, and PTX any later card.
            if target <= self.capability and (
                match[1] == "compute" or target[0] == self.capability[0]
            ):
                return None
        old = self.capability < _OLDEST_IN_NEW_BUILDS
        return (
            f"torch {torch.__version__} has no kernels for its compute capability, "
            f"{self.capability[0]}.{self.capability[1]}. Install torch's build for "
            + ("CUDA 12.6 (cu126)." if old else "the newest CUDA.")
        )


def list_gpus() -> list[GPU]:
    """Empty where there is no NVIDIA driver. It takes no memory on any card."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    # CUDA numbers the fastest card first, and can hide some. The UUID is all that both share.
    ordinals = {
        f"GPU-{torch.cuda.get_device_properties(ordinal).uuid}": ordinal
        for ordinal in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    }
    try:
        return [_describe(index, ordinals) for index in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        # A partitioned card, or one that shares the host's memory, keeps these figures back.
        return []
    finally:
        pynvml.nvmlShutdown()


def _describe(index: int, ordinals: dict[str, int]) -> GPU:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    uuid, memory = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetMemoryInfo(handle)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    name = pynvml.nvmlDeviceGetName(handle)
    return GPU(index, uuid, name, memory.total, memory.free, (major, minor), ordinals.get(uuid))
