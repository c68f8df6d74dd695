"""Find a `tritonserver`, or set up NVIDIA's wheel of it in a private folder."""

import hashlib
import json
import os
import platform
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import distributions
from pathlib import Path

from filelock import FileLock

from vision_trt.errors import MissingDependencyError, OutputError
from vision_trt.runtime.cache import cache_root

WHEEL = "nvidia-pytriton==0.7.0"  # Triton 2.51 with its Python backend alone
_NUMPY = "numpy<2"  # under NumPy 2 that backend corrupts tensors
# The model's Python has this NumPy and borrows all else from ours: this very package, TensorRT, and the
# libraries that decide the results. Those of these that do not load on the older NumPy get a copy that does.
_NEEDS_NUMPY = {"onnx": "onnx", "onnxruntime": "onnxruntime", "cv2": "opencv-python-headless"}
_BORROWED_VARIABLE = "VISION_TRT_BORROWED_PATH"
_BORROW = (
    "import os, sys; "
    f"sys.path += [p for p in os.environ.get('{_BORROWED_VARIABLE}', '').split(os.pathsep) if p]\n"
)
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


@dataclass(frozen=True)
class Installation:
    program: Path
    backends: Path | None = None  # where it does not know its own
    environment: dict[str, str] = field(default_factory=dict)  # what differs from ours


def find_triton() -> Installation:
    if found := shutil.which("tritonserver"):
        return Installation(Path(found))
    return private_triton(cache_root() / "triton")


def private_triton(root: Path) -> Installation:
    """Set up on first use. It appears whole or not at all; of several processes, one does the work."""
    _check_platform()
    folder = root.absolute() / _fingerprint()
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if root.stat().st_uid != os.getuid():
            raise PermissionError(0, "it belongs to another user")
        root.chmod(0o700)
        with FileLock(root / "lock"):
            if not folder.is_dir():
                for stale in root.glob(".writing-*"):
                    shutil.rmtree(stale)
                with tempfile.TemporaryDirectory(dir=root, prefix=".writing-") as staging:
                    _set_up(Path(staging, "draft")).rename(folder)
    except OSError as error:
        raise OutputError(
            f"Cannot keep Triton in {root}: {error.strerror}. Set VISION_TRT_CACHE to a folder of your own."
        ) from error
    server = folder / "wheel/pytriton/tritonserver"
    return Installation(server / "bin/tritonserver", server / "backends", _environment(folder))


def _check_platform() -> None:
    library = Path(sysconfig.get_config_var("LIBDIR") or "", f"libpython{_PYTHON}.so.1.0")
    libc, version = platform.libc_ver()
    if sys.platform != "linux" or libc != "glibc" or tuple(map(int, version.split(".")[:2])) < (2, 35):
        lack = "Linux with glibc 2.35 or later, as in Ubuntu 22.04"
    elif sys.version_info >= (3, 13):
        lack = f"Python 3.10 to 3.12, and this is {_PYTHON}"
    elif not library.exists():
        lack = f"{library} (on Debian and Ubuntu: sudo apt-get install libpython{_PYTHON})"
    else:
        return
    raise MissingDependencyError(
        f"There is no tritonserver on the PATH, and NVIDIA's wheel of it needs {lack}."
    )


def _interpreter() -> str:
    """Past our own environment, which may be deleted: Python 3.10 would link the new one to it."""
    return os.path.realpath(sys.executable)


def _fingerprint() -> str:
    """Another interpreter, or other versions of what is borrowed, may need other copies."""
    prefixes = ("onnx", "opencv", "protobuf")
    versions = sorted(
        {(d.name, d.version) for d in distributions() if (d.name or "").lower().startswith(prefixes)}
    )
    key = [WHEEL, _NUMPY, _BORROW, _interpreter(), sys.version, versions]
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]


def _environment(folder: Path) -> dict[str, str]:
    libraries = [sysconfig.get_config_var("LIBDIR"), folder / "wheel/nvidia_pytriton.libs"]
    sites = {
        *site.getsitepackages(),
        site.getusersitepackages(),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    }
    borrowed = [str(Path(__file__).parents[2]), *(entry for entry in sys.path if entry in sites)]
    return {
        "PATH": _joined(folder / "venv/bin", os.environ.get("PATH")),  # how the backend finds its Python
        "LD_LIBRARY_PATH": _joined(*libraries, os.environ.get("LD_LIBRARY_PATH")),
        "PYTHONPATH": "",  # it would put our NumPy first
        "ORT_DISABLE_TELEMETRY": "1",
        _BORROWED_VARIABLE: _joined(*borrowed),
    }


def _joined(*paths: Path | str | None) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


def _set_up(folder: Path) -> Path:
    print(f"Setting up Triton from {WHEEL} (about 100 MB to download, once).", file=sys.stderr)
    python, alone = str(folder / "venv/bin/python"), os.environ | {"PYTHONPATH": ""}
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    _run([_interpreter(), "-m", "venv", str(folder / "venv")], alone)
    _run([*pip, "--no-deps", "--no-compile", f"--target={folder / 'wheel'}", WHEEL], alone)
    _run([*pip, _NUMPY], alone)
    (folder / f"venv/lib/python{_PYTHON}/site-packages/borrowed.pth").write_text(_BORROW)
    borrowing = os.environ | _environment(folder)
    if copies := [
        package
        for module, package in _NEEDS_NUMPY.items()
        if subprocess.run([python, "-Ic", f"import {module}"], env=borrowing, capture_output=True).returncode
    ]:
        _run([*pip, _NUMPY, *copies], alone)
        _run([python, "-Ic", f"import {', '.join(_NEEDS_NUMPY)}"], borrowing)
    server = folder / "wheel/pytriton/tritonserver"
    stub = shutil.copy(
        server / f"python_backend_stubs/{_PYTHON}/triton_python_backend_stub", server / "backends/python"
    )
    for program in (Path(stub), server / "bin/tritonserver"):
        program.chmod(0o700)
    return folder


def _run(command: list[str], environment: dict[str, str]) -> None:
    done = subprocess.run(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = " ".join(" ".join(done.stdout.strip().splitlines()[-3:]).split())
        raise MissingDependencyError(
            f"Cannot set up Triton ({cause}). It needs Python's venv module and pip's index; "
            "or put a tritonserver on the PATH."
        )
