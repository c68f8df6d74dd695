"""Write an ONNX graph as array code.

g = Graph()
x = g.input("image", np.uint8, ("batch", 480, 640))
g.output("mean", (x.cast(np.float32) / 255).mean(1, 2))
model = g.model()
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from vision_trt.graph.precision import KEEP_FLOAT32

MIN_OPSET = 17
_END = 2**31 - 1  # past any axis, and within TensorRT's 32-bit slice bounds


def opset_of(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), MIN_OPSET)


class Graph:
    """A graph under construction. Python floats become float32 constants, and integers int64."""

    def __init__(self, opset: int = MIN_OPSET) -> None:
        self.opset = max(opset, MIN_OPSET)
        self._model = helper.make_model(
            helper.make_graph([], "vision_trt", [], []),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=8,
        )
        self._count = 0
        self._note = ""

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> Tensor:
        """A named input. A text in `shape` is a free size."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return Tensor(self, name, np.dtype(dtype))

    def output(self, name: str, value: Tensor, shape: Sequence[int | str] | None = None) -> None:
        self._model.graph.node.append(helper.make_node("Identity", [value.name], [name]))
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self._model.graph.output.append(helper.make_tensor_value_info(name, kind, shape))

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        name = self._name("constant")
        self._model.graph.initializer.append(numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)

    def op(self, kind: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
        """Any ONNX operator with one output, of `dtype` or else its first input's. None skips an input."""
        return self.ops(kind, *inputs, dtypes=[dtype], **attributes)[0]

    def ops(
        self, kind: str, *inputs: Any, dtypes: Sequence[DTypeLike | None], **attributes: Any
    ) -> list[Tensor]:
        """As `op`, with one output for each of `dtypes`."""
        values = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        first = next(value.dtype for value in values if value is not None)
        outputs = [Tensor(self, self._name(kind), first if t is None else np.dtype(t)) for t in dtypes]
        names = ["" if value is None else value.name for value in values]
        while not names[-1]:  # TensorRT reads a blank last input as a missing tensor
            names.pop()
        node = helper.make_node(kind, names, [y.name for y in outputs], outputs[0].name, **attributes)
        node.doc_string = self._note
        self._model.graph.node.append(node)
        return outputs

    def concat(self, values: Sequence[Any], axis: int) -> Tensor:
        return self.op("Concat", *values, axis=axis)

    def where(self, condition: Tensor, yes: Any, no: Any) -> Tensor:
        """One of `yes` and `no` must be a tensor; the other takes its type."""
        like = yes if isinstance(yes, Tensor) else no
        return self.op("Where", condition, like.alike(yes), like.alike(no), dtype=like.dtype)

    def sizes(self, *sides: int | Tensor) -> Tensor:
        """A shape from integers and `Tensor.size` values."""
        if all(isinstance(side, int) for side in sides):
            return self.constant(sides, np.int64)
        return self.concat([side if isinstance(side, Tensor) else [side] for side in sides], 0)

    @contextmanager
    def float32(self) -> Iterator[None]:
        """Operators made inside stay float32 in an fp16 engine, wherever they lie."""
        before, self._note = self._note, KEEP_FLOAT32
        try:
            yield
        finally:
            self._note = before

    def inline(self, model: onnx.ModelProto, *inputs: Tensor) -> dict[str, Tensor]:
        """Run another model, of this graph's opset or less, on `inputs`. Returns its outputs by name."""
        if opset_of(model) < self.opset:
            model = onnx.version_converter.convert_version(model, self.opset)
        prefix = self._name("network") + "/"
        inner = onnx.compose.add_prefix_graph(model.graph, prefix)
        graph = self._model.graph
        for declared, value in zip(inner.input, inputs, strict=True):
            dtype = helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
            graph.node.append(helper.make_node("Identity", [value.cast(dtype).name], [declared.name]))
        graph.node.extend(inner.node)
        graph.initializer.extend(inner.initializer)
        self._model.functions.extend(model.functions)
        self._model.ir_version = max(self._model.ir_version, model.ir_version)
        known = {entry.domain for entry in self._model.opset_import} | {"ai.onnx"}
        self._model.opset_import.extend(entry for entry in model.opset_import if entry.domain not in known)
        return {
            y.name.removeprefix(prefix): Tensor(
                self, y.name, helper.tensor_dtype_to_np_dtype(y.type.tensor_type.elem_type)
            )
            for y in inner.output
        }

    def model(self) -> onnx.ModelProto:
        return self._model

    def _name(self, kind: str) -> str:
        self._count += 1
        return f"vt/{kind}_{self._count}"


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a `Graph`, with NumPy's operators. Numbers and arrays beside it take its type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # so that `array * tensor` comes here

    def alike(self, value: Any) -> Tensor:
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def op(self, kind: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any) -> Tensor:
        """`x.op("Relu")`, `x.op("Softmax", axis=1)`: any operator with this as its first input."""
        return self.graph.op(kind, self, *inputs, dtype=dtype, **attributes)

    def cast(self, dtype: DTypeLike) -> Tensor:
        if np.dtype(dtype) == self.dtype:
            return self
        return self.op("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def size(self, axis: int) -> Tensor:
        """One axis's length, as an int64 tensor of shape (1,)."""
        return self.op("Shape", dtype=np.int64).take([axis], 0)

    def reshape(self, *sides: int | Tensor) -> Tensor:
        """0 keeps an axis's length and -1 takes what is left."""
        return self.op("Reshape", self.graph.sizes(*sides))

    def transpose(self, *axes: int) -> Tensor:
        return self.op("Transpose", perm=axes)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.op("Unsqueeze", axes)

    def squeeze(self, *axes: int) -> Tensor:
        return self.op("Squeeze", axes)

    def take(self, indices: Any, axis: int) -> Tensor:
        return self.op("Gather", indices, axis=axis)

    def take_along(self, indices: Tensor, axis: int) -> Tensor:
        return self.op("GatherElements", indices, axis=axis)

    def max(self, *axes: int, keepdims: bool = False) -> Tensor:
        return self.reduce("ReduceMax", axes, keepdims)

    def sum(self, *axes: int, keepdims: bool = False) -> Tensor:
        return self.reduce("ReduceSum", axes, keepdims)

    def mean(self, *axes: int, keepdims: bool = False) -> Tensor:
        return self.reduce("ReduceMean", axes, keepdims)

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = False) -> Tensor:
        if kind == "ReduceSum" or self.graph.opset >= 18:
            return self.op(kind, axes, keepdims=int(keepdims))
        return self.op(kind, axes=axes, keepdims=int(keepdims))

    def argmax(self, axis: int, keepdims: bool = False) -> Tensor:
        return self.op("ArgMax", dtype=np.int64, axis=axis, keepdims=int(keepdims))

    def topk(self, k: int | Tensor, axis: int = -1) -> tuple[Tensor, Tensor]:
        """The largest values, in falling order, and their indices."""
        values, indices = self.graph.ops(
            "TopK", self, self.graph.sizes(k), dtypes=[None, np.int64], axis=axis
        )
        return values, indices

    def conv(self, weight: Any, bias: Any = None, stride: int = 1, groups: int = 1) -> Tensor:
        """A 2-D convolution, padded by half its kernel."""
        kernel = list(weight.shape[2:])
        inputs = self.alike(weight), None if bias is None else self.alike(bias)
        pads = [side // 2 for side in kernel] * 2
        return self.op("Conv", *inputs, kernel_shape=kernel, pads=pads, strides=[stride] * 2, group=groups)

    def __getitem__(self, index: Any) -> Tensor:
        """Slices, integers and one ellipsis, as in NumPy."""
        items = index if isinstance(index, tuple) else (index,)
        gap = items.index(...) if ... in items else len(items)
        by_axis = {i if i < gap else i - len(items): item for i, item in enumerate(items) if i != gap}
        dropped = [axis for axis, item in by_axis.items() if isinstance(item, int)]
        by_axis |= {axis: slice(by_axis[axis], by_axis[axis] + 1 or None) for axis in dropped}
        cuts = [
            (s.start or 0, _END if s.stop is None else s.stop, axis, s.step or 1)
            for axis, s in by_axis.items()
            if s != slice(None)
        ]
        sliced = self.op("Slice", *zip(*cuts, strict=True)) if cuts else self
        return sliced.squeeze(*dropped) if dropped else sliced

    def __add__(self, other: Any) -> Tensor:
        return self.op("Add", self.alike(other))

    def __sub__(self, other: Any) -> Tensor:
        return self.op("Sub", self.alike(other))

    def __rsub__(self, other: Any) -> Tensor:
        return self.alike(other) - self

    def __mul__(self, other: Any) -> Tensor:
        return self.op("Mul", self.alike(other))

    def __truediv__(self, other: Any) -> Tensor:
        """Integers are divided toward zero."""
        return self.op("Div", self.alike(other))

    def __matmul__(self, other: Any) -> Tensor:
        return self.op("MatMul", self.alike(other))

    def __neg__(self) -> Tensor:
        return self.op("Neg")

    def __gt__(self, other: Any) -> Tensor:
        return self.op("Greater", self.alike(other), dtype=bool)

    def __lt__(self, other: Any) -> Tensor:
        return self.op("Less", self.alike(other), dtype=bool)

    def equals(self, other: Any) -> Tensor:
        return self.op("Equal", self.alike(other), dtype=bool)

    def __and__(self, other: Tensor) -> Tensor:
        return self.op("And", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.op("Or", other)

    def __invert__(self) -> Tensor:
        return self.op("Not")

    __radd__ = __add__
    __rmul__ = __mul__
