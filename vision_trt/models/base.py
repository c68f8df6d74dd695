"""What all models share: their options, their cached graph, and calls on one image or many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from vision_trt.errors import InputError
from vision_trt.frames import Picture
from vision_trt.limits import MAX_BATCH, MAX_STREAMS, check_count
from vision_trt.media.images import as_picture, as_stack, borrowed, is_array
from vision_trt.runtime.cache import CacheEntry, code_digest
from vision_trt.runtime.devices import resolve_device
from vision_trt.runtime.engine import PRECISIONS, Engine
from vision_trt.runtime.network import Network
from vision_trt.runtime.profiles import ProfileLike
from vision_trt.timing import StageClock

if TYPE_CHECKING:
    import onnx

Result = TypeVar("Result")
Closable = TypeVar("Closable", bound="Model")


@dataclass(frozen=True)
class Placement:
    """Where and how a model runs."""

    device: str
    precision: str
    batch: int
    streams: int  # on each device

    @classmethod
    def choose(
        cls, device: str, precision: str, batch: int | None, streams: int | None, gpu_batch: int = 8
    ) -> Placement:
        """A CPU gains nothing from batches. Spare streams let one batch be prepared while another runs."""
        if precision not in PRECISIONS:
            raise InputError(f"precision is {precision!r}; give fp16 or fp32.")
        device = resolve_device(device)
        usual_batch, usual_streams = (1, 2) if device == "cpu" else (gpu_batch, 3)
        return cls(
            device,
            precision,
            usual_batch if batch is None else check_count("batch", batch, 1, MAX_BATCH),
            usual_streams if streams is None else check_count("streams", streams, 1, MAX_STREAMS),
        )

    def open(
        self, network: Network | Sequence[Network], profiles: Sequence[ProfileLike] | None = None
    ) -> Engine:
        return Engine(
            network, device=self.device, precision=self.precision, streams=self.streams, profiles=profiles
        )


def cached_graph(
    name: str,
    key: Sequence[object] | None,
    make: Callable[[], tuple[onnx.ModelProto, dict[str, Any]]],
    for_cpu: bool = False,
) -> Network:
    """The graph and metadata that `make` returns, kept so that a warm start never imports `onnx`.

    `key` holds all that they depend on but our code: the digest of the model's file, and the options.
    Without one, nothing is kept. A graph `for_cpu` is never given to TensorRT.
    """

    def serialised() -> Network:
        from vision_trt.graph.cpu_forms import suit_cpu

        model, metadata = make()
        if for_cpu:
            suit_cpu(model)
        return Network(name, "onnx", model.SerializeToString(), metadata)

    if key is None:
        return serialised()
    return CacheEntry(name, "graph", code_digest("graph"), code_digest("models"), key, for_cpu).fetch(
        serialised
    )


class Model(ABC):
    """Callable from any thread. `close()` or `with` frees the device at once."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.device = placement.device
        self.batch = placement.batch
        self.streams = placement.streams * len(placement.device.split(","))
        self.clock = StageClock()  # with the stages "prepare", "engine" and "finish"

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self: Closable) -> Closable:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class ImageModel(Model, Generic[Result]):
    """A model that gives one result per image. It is a pipeline stage as it is."""

    @abstractmethod
    def predict(self, pictures: Sequence[Picture], **options: Any) -> list[Result]:
        """One result per picture, for any number of them, in the calling thread."""

    @overload
    def __call__(self, images: list[Any] | tuple[Any, ...], **options: Any) -> list[Result]: ...
    @overload
    def __call__(self, images: Any, **options: Any) -> Result: ...
    def __call__(self, images: Any, **options: Any) -> Result | list[Result]:
        """One image (a BGR array, a path or a PIL image) gives one result, and a list of them a list."""
        several = as_stack(images) if is_array(images) else images
        if isinstance(several, str | bytes | PathLike) or not isinstance(several, Iterable):
            return self.predict([as_picture(images)], **options)[0]

        def predict(chunk: list[Any]) -> list[Result]:
            return self.predict([as_picture(image) for image in chunk], **options)

        listed = list(map(borrowed, several))
        if len(listed) <= self.batch:
            return predict(listed)
        chunks = [listed[start : start + self.batch] for start in range(0, len(listed), self.batch)]
        with ThreadPoolExecutor(self.streams, thread_name_prefix="vt-model") as workers:
            return [result for results in workers.map(predict, chunks) for result in results]
