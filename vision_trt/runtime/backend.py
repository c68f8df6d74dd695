"""The protocol that TensorRT and ONNX Runtime stand behind."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.runtime.gpu.device_array import DeviceArray


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's type and shape, with -1 for a free size."""

    dtype: np.dtype[Any]
    shape: Shape

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


class ShapeRange(NamedTuple):
    """The shapes that one input may take, and the one that TensorRT tunes for."""

    min: Shape
    opt: Shape
    max: Shape


Profile: TypeAlias = Mapping[str, ShapeRange]


class Binding(Protocol):
    """Buffers for one set of input shapes."""

    inputs: dict[str, Array]  # host buffers to fill
    output_shapes: dict[str, Shape]  # -1 where a size is known only after the run

    def run(self, sources: Mapping[str, DeviceArray], targets: Mapping[str, DeviceArray]) -> dict[str, Array]:
        """Run and wait. Tensors in `sources` and `targets` stay on the GPU.

        The other outputs are returned, in buffers that the next run reuses.
        """


class Slot(Protocol):
    """Room for one run in flight. One thread uses it at a time."""

    def bind(self, profile: int, shapes: Mapping[str, Shape]) -> Binding: ...

    def close(self) -> None: ...


class Backend(Protocol):
    """One set of weights on one device."""

    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    profiles: list[Profile]

    def open_slot(self) -> Slot: ...

    def close(self) -> None: ...
