"""AdamW with block-wise 8-bit moments (Dettmers et al., 2022), by the kernels of bitsandbytes."""

from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from leantts.errors import LeanTTSError

# Both as in bitsandbytes' own optimisers, whose kernels fix the first.
_BLOCK = 256
_FEWEST_VALUES = 4096


def require_library() -> None:
    if find_spec("bitsandbytes") is None:
        raise LeanTTSError('optimizer.bits=8 needs bitsandbytes: pip install ".[8bit]"')


def suits(parameter: Tensor) -> bool:
    return parameter.numel() >= _FEWEST_VALUES and parameter.is_contiguous()


def holds(state: dict[str, Tensor]) -> bool:
    return "first_scales" in state


def new_state(parameter: Tensor, device: torch.device) -> dict[str, Tensor]:
    blocks, state = -(-parameter.numel() // _BLOCK), {}
    for moment in ("first", "second"):
        state[moment] = torch.zeros_like(parameter, dtype=torch.uint8, device=device)
        state[f"{moment}_scales"] = torch.zeros(blocks, device=device)
    return state


@cache
def _levels(signed: bool, device: torch.device) -> Tensor:
    from bitsandbytes.functional import create_dynamic_map

    return create_dynamic_map(signed=signed).to(device)


def step(
    parameter: Tensor,
    state: dict[str, Tensor],
    number: int,
    rate: float,
    betas: tuple[float, float],
    epsilon: float,
    weight_decay: float,
) -> None:
    from bitsandbytes.functional import optimizer_update_8bit_blockwise

    assert parameter.grad is not None
    optimizer_update_8bit_blockwise(
        "adam",
        g=parameter.grad,
        p=parameter,
        state1=state["first"],
        state2=state["second"],
        beta1=betas[0],
        beta2=betas[1],
        beta3=0.0,
        alpha=0.0,
        eps=epsilon,
        step=number,
        lr=rate,
        qmap1=_levels(True, parameter.device),
        qmap2=_levels(False, parameter.device),
        absmax1=state["first_scales"],
        absmax2=state["second_scales"],
        weight_decay=weight_decay,
    )
