"""Records NumPy expressions as an ONNX graph, so that no other module needs to know ONNX.

A `Value` stands for a block of samples. Arithmetic, comparisons and the NumPy functions in the
tables of this module add nodes to its graph, and compute nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from .._errors import InputError, require
from .._text import size_text
from .._version import __version__

# These are the versions of ONNX 1.8, from 2020. A runtime refuses any that are newer than itself.
_OPSET, _IR_VERSION = 13, 7
_MOST_BYTES = 2 * 10**9  # protobuf cannot write a message of 2 GiB


@dataclass(frozen=True, eq=False)
class Value(NDArrayOperatorsMixin):
    graph: "Graph"
    name: str
    dtype: np.dtype

    def astype(self, dtype: DTypeLike) -> "Value":
        to = np.dtype(dtype)
        return self if to == self.dtype else self.graph.node("Cast", [self], to, to=to)

    def take(self, indices: np.ndarray, axis: int) -> "Value":
        inputs = [self, self.graph.constant(indices, np.int64)]
        return self.graph.node("Gather", inputs, self.dtype, axis=axis)

    def sum(self, axis: int, keepdims: bool) -> "Value":
        inputs = [self, self.graph.constant([axis], np.int64)]
        return self.graph.node("ReduceSum", inputs, self.dtype, keepdims=int(keepdims))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        if ufunc in _COMPOSED:
            return _COMPOSED[ufunc](*inputs)
        values = [self.graph.constant(each, self.dtype) for each in inputs]
        dtype = ufunc.resolve_dtypes((*(each.dtype for each in values), None))[-1]
        return self.graph.node(_OPERATORS[ufunc], values, dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _COMPOSED[function](*args, **options)


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: list[tuple[str, list[str], str, dict[str, Any]]] = field(default_factory=list)
    """The operator, the inputs, the output and the attributes of each node."""
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def constant(self, values: Any, dtype: DTypeLike) -> Value:
        """Return numbers as a constant of this type. A `Value` is returned as it is."""
        if isinstance(values, Value):
            return values
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.asarray(values, dtype)
        return Value(self, name, np.dtype(dtype))

    def node(self, operator: str, inputs: list[Value], dtype: np.dtype, **attributes: Any) -> Value:
        name = f"{operator}_{len(self.nodes)}"
        self.nodes.append((operator, [each.name for each in inputs], name, attributes))
        return Value(self, name, dtype)


def recorded(
    function: Callable[[Value], Value], widths: Mapping[str, int], metadata: Mapping[str, str]
) -> Any:
    """Return a function of one float32 block as an `onnx.ModelProto`, for any number of samples.

    `widths` gives the name and the number of columns of the input, and then those of the output.
    """
    onnx = require("onnx", "onnx", "Exporting to ONNX")
    helper, graph, (first, last) = onnx.helper, Graph(), widths
    result = function(Value(graph, first, np.dtype(np.float32))).astype(np.float32)
    size = sum(each.nbytes for each in graph.constants.values()) + sum(map(len, metadata.values()))
    if size > _MOST_BYTES:
        raise InputError(
            f"The model takes {size_text(size)} as ONNX, and a file of that format holds at most "
            f"{size_text(_MOST_BYTES)}. Export fewer components, with `n_components=` or "
            "`truncate`."
        )
    nodes = []
    for operator, inputs, name, attributes in [*graph.nodes, ("Identity", [result.name], last, {})]:
        if operator == "Cast":
            attributes = {"to": helper.np_dtype_to_tensor_dtype(attributes["to"])}
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
    given, returned = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["samples", width])
        for name, width in widths.items()
    )
    proto = helper.make_model(
        helper.make_graph(nodes, "streampca", [given], [returned]),
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="streampca",
        producer_version=__version__,
    )
    for name, values in graph.constants.items():  # added last, since each helper copies its input
        proto.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    helper.set_model_props(proto, dict(metadata))
    return proto


def _where(condition: Value, chosen: Any, otherwise: Any) -> Value:
    graph = condition.graph
    dtype = (chosen if isinstance(chosen, Value) else otherwise).dtype
    choices = [graph.constant(each, dtype) for each in (chosen, otherwise)]
    return graph.node("Where", [condition, *choices], dtype)


def _isnan(x: Value) -> Value:
    """Test for NaN in float32, the only type for which every runtime can."""
    return x.graph.node("IsNaN", [x.astype(np.float32)], np.dtype(bool))


def _nansum(x: Any, axis: int, keepdims: bool) -> Any:
    return np.where(np.isnan(x), 0, x).sum(axis=axis, keepdims=keepdims)


def _clip(x: Any, least: float, most: float) -> Any:
    """Clip values and keep NaN, which ONNX's own operator does not promise to do."""
    return np.where(x < least, least, np.where(x > most, most, x))


def _log1p(x: Any) -> Any:
    """Return log(1 + x), which ONNX lacks. The second term puts back what the sum rounded away."""
    rounded = 1 + x
    return np.log(rounded) + (x - (rounded - 1)) / rounded


def _arcsinh(x: Any) -> Any:
    """Return asinh(x), for which onnxruntime has no operator in float64."""
    size = np.log1p(abs(x) + x * x / (1 + np.sqrt(1 + x * x)))
    return np.where(x < 0, -size, size)


_OPERATORS: dict[np.ufunc, str] = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.matmul: "MatMul",
    np.negative: "Neg",
    np.absolute: "Abs",
    np.sqrt: "Sqrt",
    np.log: "Log",
    np.equal: "Equal",
    np.less: "Less",
    np.greater: "Greater",
    np.bitwise_or: "Or",  # only for masks
    np.invert: "Not",
}
_COMPOSED: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.isnan: _isnan,
    np.nansum: _nansum,
    np.clip: _clip,
    np.log1p: _log1p,
    np.arcsinh: _arcsinh,
}
