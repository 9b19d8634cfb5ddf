"""Choosing a device, and building networks on none."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from leantts.errors import LeanTTSError


def choose_device(name: str) -> torch.device:
    """`auto` is the first CUDA device if there is one, and the CPU otherwise."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise LeanTTSError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    index = int(match[1] or 0)
    if index >= torch.cuda.device_count():
        raise LeanTTSError(
            f"There is no {name}: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use --device cpu."
        )
    return torch.device("cuda", index)


class _SkipInitialValues(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__module__", None) == "torch.nn.init":
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


@contextmanager
def without_weights() -> Iterator[None]:
    """Modules built in here have shapes but no values, ready for `load_state_dict(assign=True)`."""
    # Arithmetic on meta tensors imports torch's compiler, which takes seconds.
    with torch.device("meta"), _SkipInitialValues():
        yield
