"""How far the original had trained a checkpoint. It saves every module, trained or not."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from leantts.layers.conv import slice_norms

FIRST_STAGE_UNTRAINED = ("predictor", "bert_encoder", "predictor_encoder", "diffusion", "wd")


def untrained_modules(
    checkpoint: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> tuple[str, ...]:
    """`tensors` are the checkpoint's, from `flatten_modules`."""
    if stepped := _stepped(checkpoint.get("optimizer")):
        if "predictor" not in stepped:
            return FIRST_STAGE_UNTRAINED
    elif not _saved_by_second_stage(checkpoint) and _as_initialised("predictor", tensors):
        return FIRST_STAGE_UNTRAINED
    # A denoiser that sat out a fine-tuning is as useless as a new one: the styles have moved.
    idle = {
        "diffusion": stepped and "diffusion" not in stepped,
        "wd": _as_initialised("wd", tensors),
    }
    return tuple(name for name, untrained in idle.items() if untrained)


def _stepped(optimizers: object) -> set[str]:
    """The modules whose optimiser has made a step. Shared files often have no optimisers."""
    names = set()
    for entry in optimizers if isinstance(optimizers, list) else []:
        match entry:
            case (str(name), {"state": dict(moments)}) if moments:
                names.add(name)
    return names


def _saved_by_second_stage(checkpoint: Mapping[str, Any]) -> bool:
    """The first stage wraps all modules for data parallelism or none, and its loss is a float."""
    modules = checkpoint.get("net", checkpoint).values()
    wrapped = {key.startswith("module.") for state in modules for key in state}
    return len(wrapped) > 1 or isinstance(checkpoint.get("val_loss"), Tensor)


def _as_initialised(module: str, tensors: Mapping[str, Tensor]) -> bool:
    """Weight normalisation starts with each gain equal to its direction's norm."""
    return all(
        torch.allclose(gain.float(), slice_norms(tensors[key[:-1] + "v"].float()), rtol=1e-3)
        for key, gain in tensors.items()
        if key.startswith(f"{module}.") and key.endswith(".weight_g")
    )
