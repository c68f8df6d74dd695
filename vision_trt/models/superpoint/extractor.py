"""Keypoints and descriptors from any SuperPoint file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2

from vision_trt.arrays import Array, PathLike, Shape
from vision_trt.errors import InputError, ModelError
from vision_trt.frames import Picture
from vision_trt.limits import MAX_KEYPOINTS, check_count, check_range
from vision_trt.models.base import ImageModel, Placement
from vision_trt.models.engines import Engines
from vision_trt.models.gpu_canvas import GpuCanvas
from vision_trt.models.superpoint.description import (
    DEFAULT_KEYPOINTS,
    IMAGE,
    MASK,
    MIN_SIDE,
    THRESHOLD,
    Request,
)
from vision_trt.models.superpoint.files import load_extractor
from vision_trt.models.superpoint.finish import as_mask, check_mask, finish, no_points, paint
from vision_trt.models.superpoint.sizes import Size, Sizes, as_limit
from vision_trt.models.zoo import resolve_model
from vision_trt.results.features import Features
from vision_trt.runtime.backend import Profile
from vision_trt.runtime.engine import Engine, Run
from vision_trt.runtime.gpu.device_array import DeviceArray
from vision_trt.runtime.network import Network

_PREBUILT = 0  # in the place of a tier


class SuperPoint(ImageModel[Features]):
    """An extractor from a `.pth`, `.safetensors`, `.onnx` or `.engine` file, a zoo name, or `hf://` address.

    It keeps the best `max_keypoints` (1024) that pass `threshold` (the weights' own) and lie where `mask` is
    not 0; a call can change these three. `spread` covers the image evenly instead. An image whose longer side
    is over `size` (2048) is shrunk first. `sampling` settles what a dense export does not say.

        extractor = vt.SuperPoint("superpoint_v1.pth", max_keypoints=2048)
        left, right = extractor(["left.png", "right.png"])
    """

    def __init__(
        self,
        model: PathLike = "superpoint",
        *,
        max_keypoints: int | None = None,
        threshold: float | None = None,
        mask: Any = None,
        spread: bool | None = None,
        size: int | tuple[int, int] | None = None,
        sampling: str | None = None,
        device: str = "auto",
        precision: str = "fp16",
        batch: int | None = None,
        streams: int | None = None,
    ) -> None:
        super().__init__(Placement.choose(device, precision, batch, streams, gpu_batch=4))
        if max_keypoints is not None:
            max_keypoints = check_count("max_keypoints", max_keypoints, 1, MAX_KEYPOINTS)
        limit, self._request = as_limit(size), Request(max_keypoints, spread, sampling)
        self._path = resolve_model(model)
        self._chain, d = load_extractor(self._path, self.device, self._request)
        self.description = d
        # An export with no count of its own would give every point that it finds.
        usual = DEFAULT_KEYPOINTS if not d.sampling and d.max_keypoints == MAX_KEYPOINTS else d.max_keypoints
        self.max_keypoints = self._checked_count(max_keypoints or usual)
        self.threshold = check_range("threshold", d.threshold if threshold is None else threshold, 0, 1)
        self._mask = None if mask is None else as_mask(mask)
        self._engines: Engines[int] = Engines()
        self._is_prebuilt = any(network.kind == "plan" for network in self._chain)
        if self._is_prebuilt:
            profiles = self._engines.get(_PREBUILT, self._open).profiles
            self._sizes = Sizes.of_engine(profiles, limit)
            self.batch = max(profile[IMAGE].max[0] for profile in profiles)
        else:
            self._sizes, self.batch = Sizes.of_graph(d, limit), d.batch or self.batch
        self._sizes.check(limit, str(model))
        self._gpu_canvas = GpuCanvas(self.placement, self._sizes.largest, 1, averages=True)

    def predict(self, pictures: Sequence[Picture], **options: Any) -> list[Features]:
        threshold, count, mask = self._options(options)
        d = self.description
        results: dict[int, Features] = {}
        by_canvas: dict[tuple[Size, bool], list[int]] = {}
        for position, picture in enumerate(pictures):
            if mask is not None:
                check_mask(mask, picture)
            if min(picture.height, picture.width) < MIN_SIDE:
                results[position] = no_points(picture, d)
            else:
                canvas = self._sizes.canvas(picture.height, picture.width)
                on_gpu = self._gpu_canvas.takes(picture, self.engine_for(*canvas), canvas[::-1])
                by_canvas.setdefault((canvas, on_gpu), []).append(position)
        for (canvas, on_gpu), members in by_canvas.items():
            engine = self.engine_for(*canvas)
            while members:
                with engine.lease(d.input_shapes(min(len(members), self.batch), *canvas)) as run:
                    rows = len(run.inputs[IMAGE])
                    chunk, members = members[:rows], members[rows:]
                    with self.clock("prepare"):
                        sources = self._paint(run, [pictures[position] for position in chunk], on_gpu)
                        _fill_limits(run, threshold, mask)
                    with self.clock("engine"):
                        outputs = run.execute(sources)
                    with self.clock("finish"):
                        for row, i in enumerate(chunk):
                            results[i] = finish(outputs, row, canvas, pictures[i], d, threshold, count, mask)
        return [results[position] for position in range(len(pictures))]

    def engine_for(self, height: int, width: int) -> Engine:
        """The engine that runs images of this size. It is built on first use; call this to build it ahead."""
        tier = _PREBUILT if self._is_prebuilt else self._sizes.tier(self._sizes.canvas(height, width))
        return self._engines.get(tier, self._open)

    def workload(self, picture: Picture, count: int) -> tuple[Engine, dict[str, Shape]]:
        """The engine that `count` such pictures would run on, and its input shapes, for benchmarks."""
        canvas = self._sizes.canvas(picture.height, picture.width)
        return self.engine_for(*canvas), self.description.input_shapes(count, *canvas)

    def recipe(self) -> tuple[Network, list[Profile]]:
        """The fused graph, with all that loading its engine needs, and its profiles up to `size`."""
        if self._is_prebuilt:
            raise ModelError("This model is an engine already; give its weights or its ONNX file.")
        d = replace(self.description, threshold=self.threshold)
        profiles = [p for tier in self._sizes.tiers() for p in self._sizes.plan(tier, d, self.placement)[1]]
        (network,), _ = load_extractor(self._path, "cuda", self._request)  # which opens no device
        return replace(network, metadata=d.metadata()), profiles

    def close(self) -> None:
        self._engines.close()
        self._gpu_canvas.close()

    def __repr__(self) -> str:
        return (
            f"SuperPoint({self.max_keypoints} points of {self.description.descriptor_width}, {self.device})"
        )

    def _open(self, tier: int) -> Engine:
        if tier == _PREBUILT:
            return self.placement.open(self._chain)
        placement, profiles = self._sizes.plan(tier, self.description, self.placement)
        return placement.open(self._chain, profiles)

    def _paint(self, run: Run, pictures: Sequence[Picture], on_gpu: bool) -> dict[str, DeviceArray]:
        if on_gpu:
            return self._gpu_canvas.paint(run, IMAGE, pictures)
        for picture, canvas in zip(pictures, run.inputs[IMAGE], strict=True):
            paint(picture.gray(), canvas)
        return {}

    def _options(self, options: dict[str, Any]) -> tuple[float, int, Array | None]:
        threshold, count, mask = (options.pop(name, None) for name in ("threshold", "max_keypoints", "mask"))
        if options:
            raise InputError(f"A call has no option {min(options)!r}; it has threshold, max_keypoints, mask.")
        return (
            self.threshold if threshold is None else check_range("threshold", threshold, 0, 1),
            self.max_keypoints if count is None else self._checked_count(count),
            self._mask if mask is None else as_mask(mask),
        )

    def _checked_count(self, count: int) -> int:
        if check_count("max_keypoints", count, 1, MAX_KEYPOINTS) > self.description.max_keypoints:
            raise InputError(
                f"max_keypoints is {count}, but this model was made for {self.description.max_keypoints}. "
                f"Make one from its weights with max_keypoints={count}."
            )
        return count


def _fill_limits(run: Run, threshold: float, mask: Array | None) -> None:
    if MASK in run.inputs:
        run.inputs[THRESHOLD].fill(threshold)
        for allowed in run.inputs[MASK]:
            if mask is None:
                allowed.fill(1)
            else:
                paint(mask, allowed, cv2.INTER_NEAREST_EXACT)
