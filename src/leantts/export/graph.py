"""A small way to write an ONNX graph as expressions."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

FLOAT, DOUBLE, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64

# The first with LayerNormalization, and the file version that came with it.
_OPSET, _IR_VERSION = 17, 8

# A Python float becomes a float32, and integers become int64.
Operand: TypeAlias = "Value | Tensor | float | list[int]"
Shape: TypeAlias = list[int | str]


@dataclass(frozen=True)
class Value:
    """A tensor that the graph will compute."""

    graph: "Graph"
    name: str

    def op(self, kind: str, *others: Operand, **attributes: Any) -> "Value":
        """An operator with this as its first input."""
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Operand) -> "Value":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Value":
        return self.op("Sub", other)

    def __mul__(self, other: Operand) -> "Value":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.op("Div", other)

    def __matmul__(self, other: Operand) -> "Value":
        return self.op("MatMul", other)

    def size(self, axis: int) -> "Value":
        return self.op("Shape").op("Gather", axis)

    def cut(self, axis: int, start: int, end: int) -> "Value":
        return self.op("Slice", [start], [end], [axis])

    def permute(self, *axes: int) -> "Value":
        return self.op("Transpose", perm=axes)

    def reshape(self, *sizes: int) -> "Value":
        """A size of 0 keeps the one that the axis has."""
        return self.op("Reshape", list(sizes))


class Graph:
    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], "speech", [], []),
            producer_name="leantts",
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
        )
        self._graph = self._model.graph
        self._constants: dict[tuple[object, ...], str] = {}

    def input(self, name: str, kind: int, shape: Shape) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def output(self, name: str, value: Value, kind: int, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value.name], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def op(self, kind: str, *inputs: Operand, **attributes: Any) -> Value:
        name = f"{kind}_{len(self._graph.node)}"
        names = [x.name if isinstance(x, Value) else self._constant(x) for x in inputs]
        self._graph.node.append(helper.make_node(kind, names, [name], name, **attributes))
        return Value(self, name)

    def finish(self, metadata: Mapping[str, str]) -> onnx.ModelProto:
        helper.set_model_props(self._model, dict(metadata))
        return self._model

    def _constant(self, value: Tensor | float | list[int]) -> str:
        """Equal constants are stored once, such as the layer that ALBERT applies twelve times."""
        array = value.detach().numpy() if isinstance(value, Tensor) else np.array(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, order="C")
        key = (array.dtype, array.shape, hashlib.sha256(array.data).digest())
        if key not in self._constants:
            self._constants[key] = name = f"constant_{len(self._constants)}"
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return self._constants[key]
