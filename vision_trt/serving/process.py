"""One run of the `tritonserver` program, with the processes and shared memory that it makes."""

import ctypes
import os
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_CRASH = re.compile(rb"Signal \((6|11)\) received")
_NOISE = b"CudaDriverHelper has not been initialized"  # an "error" on every machine without a GPU


class TritonProcess:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._memory_prefix = f"vision_trt_{secrets.token_hex(8)}_"
        self._has_crashed = False
        prctl = ctypes.CDLL(None).prctl
        self._process = subprocess.Popen(
            [*command, f"--backend-config=python,shm-region-prefix-name={self._memory_prefix}"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            restore_signals=False,  # SIGPIPE stays ignored, so that it can still drain when we are gone
            start_new_session=True,  # Ctrl-C reaches only us, and the model processes finish their work
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),  # it ends even if we are killed
        )
        self._relay = threading.Thread(target=self._relay_log, name="vt-triton-log", daemon=True)
        self._relay.start()

    @property
    def is_running(self) -> bool:
        return not self._has_crashed and self._process.poll() is None

    def stop(self, patience_seconds: float, is_drained: Callable[[], bool] = lambda: False) -> None:
        """Ask it to end, and kill it when patience runs out or it has nothing left to finish."""
        try:
            self._process.terminate()
            deadline = time.monotonic() + patience_seconds
            while self.is_running and time.monotonic() < deadline and not is_drained():
                time.sleep(0.05)
        finally:  # also on a second Ctrl-C
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._relay.join(5)
            for region in Path("/dev/shm").glob(f"{self._memory_prefix}*"):
                region.unlink(missing_ok=True)

    def _relay_log(self) -> None:
        """After a crash Triton can hang in its own signal handler, and only its log tells."""
        assert self._process.stdout
        with self._process.stdout as log:
            for line in log:
                self._has_crashed |= bool(_CRASH.match(line))
                if _NOISE not in line:
                    with suppress(OSError):  # a closed terminal must not block the server
                        print(line.decode(errors="replace"), end="", file=sys.stderr, flush=True)
