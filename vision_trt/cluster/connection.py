"""Join a Ray cluster, and see what workers it has room for."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from vision_trt.errors import DeviceError, InputError, import_extra

_CPUS_PER_WORKER = 2  # a network scales better over processes than over threads
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Staffing:
    """How many workers fit, and what each takes."""

    count: int
    cpus: int
    gpus: int

    @classmethod
    def choose(cls, nodes: Sequence[Mapping[str, float]], device: str) -> "Staffing":
        """`nodes` are the resources of each."""
        with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
        if with_gpus and device != "cpu":
            share = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
            return cls(sum(int(node["GPU"]) for node in with_gpus), share, 1)
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        if device not in ("auto", "cpu"):
            raise DeviceError(f"device is {device!r}, but no node of the Ray cluster has a GPU; give cpu.")
        if not cpus:
            raise DeviceError("No node of the Ray cluster has a CPU or GPU to offer; start a worker node.")
        share = min(_CPUS_PER_WORKER, *cpus)
        return cls(sum(count // share for count in cpus), share, 0)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module. A connection that the caller has made is used, and left open."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_extra("ray", "ray", "Running on a cluster")
    if ray.is_initialized():
        yield ray
        return
    with ExitStack() as stack:
        handler = signal.getsignal(signal.SIGTERM)
        try:
            _knock(address)
            stack.callback(ray.shutdown)
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:  # the last two: another version, a wrong token
            raise InputError(
                f"Cannot join the Ray cluster at {address} ({error}). Start one with `ray start --head`, "
                "and run this on one of its nodes."
            ) from error
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray has put in its own
        yield ray


def _knock(address: str) -> None:
    """Ray itself tries a dead address for minutes."""
    if address == "auto":
        return
    if not (parts := re.fullmatch(r"\[?([^/\s]+?)\]?:([0-9]{1,5})", address)) or int(parts[2]) > 65535:
        raise InputError("give host:port, or auto")
    socket.create_connection((parts[1], int(parts[2])), _CONNECT_SECONDS).close()
