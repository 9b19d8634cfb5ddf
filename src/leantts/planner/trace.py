"""Counting the bytes of live tensors while code runs, on meta tensors or real ones."""

import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from leantts.planner.shapes import run_remembering_shapes

# What a fused LSTM keeps for its backward pass, in multiples of its output.
_LSTM_WORKSPACE = 16


class LiveBytes(TorchDispatchMode):
    """Counts each storage once, from the operation that makes it until it is freed."""

    def __init__(self, existing: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self.now = 0
        self.peak = 0
        self._counted: set[int] = set()
        for tensor in existing:
            self._count(tensor)

    def __torch_dispatch__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = run_remembering_shapes(func, args, kwargs or {})
        for leaf in result if isinstance(result, tuple | list) else (result,):
            if isinstance(leaf, Tensor):
                self._count(leaf)
        return result

    def _count(self, tensor: Tensor) -> None:
        # A storage's Python object lives as long as the storage does.
        storage = tensor.untyped_storage()
        if id(storage) not in self._counted:
            self._counted.add(id(storage))
            weakref.finalize(storage, self._free, id(storage), storage.nbytes()).atexit = False
            self.now += storage.nbytes()
            self.peak = max(self.peak, self.now)

    def _free(self, key: int, size: int) -> None:
        self._counted.remove(key)
        self.now -= size


class _LSTMStandIn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, hidden: int, *weights: Tensor) -> Tensor:
        output = x.new_empty(*x.shape[:-1], hidden)
        ctx.save_for_backward(x, *weights, x.new_empty(_LSTM_WORKSPACE, *output.shape))
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, *weights, _ = ctx.saved_tensors
        return torch.empty_like(x), None, *map(torch.empty_like, weights)


class FusedLSTMs(TorchFunctionMode):
    """On meta tensors an LSTM is unrolled, which is slow and leaves out its workspace.

    This puts in its place a single operation that holds the same memory.
    """

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is torch.lstm and args[0].is_meta:
            x, (hidden, cell), weights = args[:3]
            return _LSTMStandIn.apply(x, hidden.shape[-1], *weights), hidden, cell
        return func(*args, **(kwargs or {}))
