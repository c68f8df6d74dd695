"""The settings of a server as a whole, and tritonserver's flags for them."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vision_trt.errors import InputError, OutputError
from vision_trt.limits import check_count
from vision_trt.runtime.devices import has_nvidia_card

DRAIN_SECONDS = 30
ADMIN_KEY_VARIABLE = "VISION_TRT_ADMIN_KEY"


@dataclass(frozen=True)
class Settings:
    """HTTP is on `port`, gRPC on the next, and metrics on the one after."""

    host: str = "127.0.0.1"
    port: int = 8000
    control: str = "poll"  # or "explicit", where a request can load a model, and so run any code
    log_format: str = "default"
    verbose: bool = False
    trace: Path | None = None
    trace_every: int = 100
    more: Sequence[str] = ()  # tritonserver's own flags

    def check(self) -> None:
        """Before the models are prepared, which can take minutes."""
        check_count("port", self.port, 1, 65533)
        check_count("trace_every", self.trace_every, 1, 2**31 - 1)
        for name, choices in {"control": ("poll", "explicit"), "log_format": ("default", "ISO8601")}.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}; give {' or '.join(choices)}.")
        if self.is_public and self.control == "explicit" and not os.environ.get(ADMIN_KEY_VARIABLE):
            raise InputError(
                f"On {self.host}, whoever can load a model can run code here. "
                f"Set {ADMIN_KEY_VARIABLE} to a secret that such requests must carry, or use --control poll."
            )
        if self.trace and not os.access(self.trace.parent, os.W_OK):
            raise OutputError(f"Cannot write {self.trace}; name a file in a folder that you can write to.")
        if self.trace and self.trace.exists():
            raise OutputError(f"{self.trace} exists. Choose another name.")
        for port in range(self.port, self.port + 3):
            try:
                socket.create_server((self.address, port)).close()
            except OSError as error:
                reason = os.strerror(error.errno or 0)
                raise InputError(
                    f"Cannot listen on {self.host}:{port}: {reason}. Choose another --port or --host."
                ) from error

    @property
    def address(self) -> str:
        try:
            return socket.gethostbyname(self.host or "?")  # to the system, no name means every interface
        except (OSError, UnicodeError) as error:
            raise InputError(
                f"host is {self.host!r}; give an IPv4 address or a name of this machine."
            ) from error

    @property
    def is_public(self) -> bool:
        return not ipaddress.ip_address(self.address).is_loopback

    def flags(self, admin_key: str, metrics_port: int, models: Sequence[str] | None) -> list[str]:
        """Triton's metrics go to a private port, from which ours passes them on. No `models` is all."""
        flags: dict[str, object] = {"model-control-mode": self.control, "exit-timeout-secs": DRAIN_SECONDS}
        flags["repository-poll-secs"] = 1
        for offset, service in enumerate(("http", "grpc")):
            flags |= {f"{service}-address": self.address, f"{service}-port": self.port + offset}
        flags |= {"metrics-address": "127.0.0.1", "metrics-port": metrics_port}
        flags |= {"log-format": self.log_format, "log-info": self.verbose}
        if not has_nvidia_card():
            flags |= {"allow-gpu-metrics": False, "pinned-memory-pool-byte-size": 0}
        if self.is_public:
            # While Triton polls, it refuses to load on request, so the index can stay open.
            closed = "shared-memory,trace,logging" + ",model-repository" * (self.control == "explicit")
            flags |= dict.fromkeys(
                ("http-restricted-api", "grpc-restricted-protocol"), f"{closed}:admin-key={admin_key}"
            )
        loading = [] if self.control == "poll" else ["*"] if models is None else models
        tracing = (
            [f"triton,file={self.trace}", "level=TIMESTAMPS", f"rate={self.trace_every}"]
            if self.trace
            else []
        )
        return [
            *(f"--{name}={value}" for name, value in flags.items()),
            *(f"--trace-config={x}" for x in tracing),
            *(f"--load-model={name}" for name in loading),
            *self.more,
        ]
