"""A shortcut for operations on meta tensors.

torch works out many results' shapes in Python, at up to a millisecond each. A step repeats a few
hundred distinct operations tens of thousands of times, so their shapes are remembered.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

_Layout = tuple[torch.Size, tuple[int, ...], torch.dtype]
_results: dict[object, _Layout | list[_Layout | None] | None] = {}


class _NotMetaError(Exception):
    pass


@cache
def _effect(operation: Any) -> str:
    """`new` tensors, its first argument changed `in place`, or `other`, such as views."""
    aliases = [result.alias_info for result in operation._schema.returns]
    if aliases and not any(aliases) and operation is not torch.ops.aten._unsafe_view.default:
        return "new"
    in_place = operation._schema.name.endswith("_") and len(aliases) == 1
    return "in place" if in_place and torch.Tag.inplace_view not in operation.tags else "other"


def _describe(value: object) -> object:
    if isinstance(value, Tensor):
        if not value.is_meta:
            raise _NotMetaError
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    # The type too, since 1 == 1.0 but they promote differently.
    return type(value), value


def _empty(layout: _Layout) -> Tensor:
    shape, stride, dtype = layout
    return torch.empty_strided(shape, stride, dtype=dtype, device="meta")


def _layout(tensor: Tensor) -> _Layout:
    return tensor.shape, tensor.stride(), tensor.dtype


def run_remembering_shapes(operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    effect = _effect(operation)
    if effect == "other":
        return operation(*args, **kwargs)
    try:
        key = operation, _describe(args), _describe(tuple(kwargs.items()))
    except _NotMetaError:
        return operation(*args, **kwargs)
    if key in _results:
        known = _results[key]
        if known is None:
            return args[0]
        if isinstance(known, list):
            return tuple(layout and _empty(layout) for layout in known)
        return _empty(known)

    result = operation(*args, **kwargs)
    if isinstance(result, Tensor) and result.is_meta:
        _results[key] = None if effect == "in place" else _layout(result)
    elif isinstance(result, tuple) and all(
        t is None or (isinstance(t, Tensor) and t.is_meta) for t in result
    ):
        _results[key] = [None if tensor is None else _layout(tensor) for tensor in result]
    return result
