"""Run a pipeline over files on a Ray cluster."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from pickle import PicklingError
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any

from vision_trt.arrays import PathLike
from vision_trt.cluster.connection import Staffing, connected
from vision_trt.cluster.crew import Crew
from vision_trt.cluster.driver import Driver
from vision_trt.cluster.worker import PipelineFactory, Plan
from vision_trt.errors import InputError, SourceError
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.checks import existing_folder
from vision_trt.outputs.inputs import feed_paths
from vision_trt.outputs.outputs import Outputs
from vision_trt.outputs.separate import SeparateSink
from vision_trt.outputs.shared import STANDARD_OUTPUT
from vision_trt.pipeline.pipeline import ErrorHandler


def run_on_ray(
    open_pipeline: PipelineFactory,
    sources: Any,
    *,
    outputs: PathLike | Iterable[PathLike],
    address: str = "auto",
    device: str = "auto",
    overwrite: bool = False,
    resume: bool = False,
    on_error: ErrorHandler | None = None,
    **reading: Any,
) -> int:
    """Write what `Pipeline.run` would, with the files spread over workers. Returns the number of frames.

    Each worker calls `open_pipeline` once, for a pipeline or a context manager of one. There is a worker for
    each GPU; for each two CPUs if there is none, or `device` is "cpu". An input that cannot be read or keeps
    crashing workers raises, unless `on_error` takes it.

        vt.run_on_ray(lambda: vt.Pipeline(objects=vt.YOLO("yolo26n.onnx")), "videos/", outputs="found.jsonl")
    """
    checked = Outputs(outputs, open_feeds(sources, **reading), overwrite=overwrite, resume=resume)
    return spread(open_pipeline, checked, address, device, on_error or _raise)


def spread(
    open_pipeline: PipelineFactory,
    outputs: Outputs,
    address: str,
    device: str,
    on_error: ErrorHandler,
    advance: Callable[[int], object] = lambda count: None,
) -> int:
    """As `run_on_ray`, for outputs that are checked. `advance` is told the count of frames so far."""
    plan = Plan(open_pipeline, outputs.sinks, [outputs.inputs_of(feed) for feed in outputs.feeds])
    _check(plan, outputs)
    with ExitStack() as stack:
        if not outputs.feeds:
            stack.enter_context(outputs)
            return 0
        if any(sink.path == STANDARD_OUTPUT for sink in plan.sinks):
            stack.enter_context(redirect_stdout(_stdout_for_bytes_only()))
        ray = stack.enter_context(connected(address))
        staffing = Staffing.choose([node["Resources"] for node in ray.nodes() if node["Alive"]], device)
        shared_paths = [path for path in feed_paths(outputs.feeds[0])[:1] if path.exists()]
        # A folder of the same name on a node's own disk would swallow that node's files.
        for folder in {existing_folder(s.files[0]) for s in plan.sinks if isinstance(s, SeparateSink)}:
            probe = stack.enter_context(NamedTemporaryFile(prefix=".vision-trt-shared-", dir=folder))
            shared_paths.append(Path(probe.name))
        stack.enter_context(outputs)
        crew = stack.enter_context(closing(Crew(ray, staffing, shared_paths, _pickled(ray, plan))))
        workers = min(staffing.count, sum(map(len, plan.inputs)))
        return Driver(outputs, plan, crew, on_error, advance).run(workers)


def _check(plan: Plan, outputs: Outputs) -> None:
    if not callable(plan.open_pipeline):
        raise InputError("Each Ray worker opens its own models; give a function that returns a vt.Pipeline.")
    for feed in outputs.feeds:
        if getattr(feed, "nvdec", None):
            raise InputError("Ray's workers decode on the CPU; leave out the decoder.")
        if not feed_paths(feed):
            raise InputError(
                f"Ray spreads files, and {feed.name} is not one. Run cameras, streams and arrays without Ray."
            )


def _pickled(ray: Any, plan: Plan) -> bytes:
    try:
        return bytes(ray.cloudpickle.dumps(plan))
    except (TypeError, PicklingError) as error:
        raise InputError(
            f"open_pipeline cannot be sent to the workers ({error}). Open the models inside it, not before."
        ) from error


def _stdout_for_bytes_only() -> Any:
    """Ray prints its notices of dead workers to standard output, where they would spoil the JSONL."""
    stdout = sys.stdout
    return SimpleNamespace(write=sys.stderr.write, flush=stdout.flush, buffer=getattr(stdout, "buffer", None))


def _raise(error: SourceError) -> None:
    raise error
