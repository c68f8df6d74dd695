"""Memory for an output whose size TensorRT learns only while it runs."""

from typing import Any

from vision_trt.arrays import Shape
from vision_trt.errors import DeviceError
from vision_trt.runtime.gpu.memory import DeviceBlock


def output_allocator(api: Any, block: DeviceBlock) -> Any:
    """After a run, `block` holds the output and the allocator's `shape` is its shape."""

    class Allocator(api.IOutputAllocator):  # type: ignore[misc]
        shape: Shape = ()

        def reallocate_output_async(
            self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
        ) -> int:
            try:
                return block.reserve(size)
            except DeviceError:
                return 0  # TensorRT then fails the run; an exception cannot cross it

        def notify_shape(self, tensor_name: str, shape: Any) -> None:
            self.shape = tuple(shape)

    return Allocator()
