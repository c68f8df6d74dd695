"""The real `vision-trt serve`, on loopback."""

import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

import cv2
import numpy as np

from tests.devices import need
from tests.ports import free_ports


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.03)
    return value


def noise(seed, height=48, width=64):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def encoded(image, suffix=".png"):
    return cv2.imencode(suffix, image)[1].tobytes()


def image_input(api, *files):
    return [
        api.InferInput("IMAGE", [len(files), 1], "BYTES").set_data_from_numpy(
            np.array(files, object)[:, None]
        )
    ]


def assert_same(served, local):
    assert type(served) is type(local)
    for name, value in vars(local).items():
        if value is None or isinstance(value, tuple):
            assert getattr(served, name) == value
        else:
            np.testing.assert_array_equal(
                np.asarray(getattr(served, name)), np.asarray(value), name, strict=True
            )


class Served:
    def __init__(self, process, port, log):
        self.process, self.port, self.log = process, port, log
        self.url, self.grpc_url = f"127.0.0.1:{port}", f"grpc://127.0.0.1:{port + 1}"

    def http(self, **options):
        return closing(need("tritonclient.http").InferenceServerClient(self.url, **options))

    def counter(self, name, **labels):
        """The sum of the Prometheus samples that have these labels."""
        with closing(HTTPConnection("127.0.0.1", self.port + 2)) as connection:
            connection.request("GET", "/metrics")
            samples = re.findall(rf"^{name}{{(.*)}} (\S+)$", connection.getresponse().read().decode(), re.M)
        return sum(
            float(value) for has, value in samples if all(f'{k}="{v}"' in has for k, v in labels.items())
        )

    def descendants(self, text=""):
        """The living processes that it started and that have `text` in their command line, oldest first."""
        family, found = [self.process.pid], []
        for parent in family:
            for file in Path(f"/proc/{parent}/task").glob("*/children"):
                with suppress(OSError):
                    family += map(int, file.read_text().split())
        for pid in family[1:]:
            if (line := command_line(pid)) and text in line:
                found.append(pid)
        return found


def command_line(pid):
    """Empty once it has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


@contextmanager
def serving(folder, *arguments, program=("-m", "vision_trt")):
    port, log = free_ports(3), folder / "serve.log"
    command = [sys.executable, *program, "serve", "--port", str(port), *map(str, arguments)]
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            wait_for(lambda: "Ready on" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Served(process, port, log)
        finally:
            process.terminate()
            print(log.read_text())
