import os
import shlex
import signal
import sys
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings

from vision_trt.cli.main import main
from vision_trt.errors import VisionError
from vision_trt.runtime.cache import cache_root
from vision_trt.serving.installation import private_triton

pytest_plugins = ["tests.devices"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background jobs ignore SIGINT, and so would the programs that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

TESTDATA = Path(__file__).resolve().parents[2] / "shared" / "testdata"


@pytest.fixture(scope="session")
def testdata():
    """Real weights, images and reference outputs. They are not ours to ship, so they lie outside."""
    if not TESTDATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs ../shared/testdata")
    return TESTDATA


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISION_TRT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("VISION_TRT_WEIGHTS", raising=False)
        yield


@pytest.fixture(scope="session")
def triton():
    """NVIDIA's wheel, set up once and kept between runs. `serve` finds it through the tests' own cache."""
    from tests.devices import need  # pytest loads that module first, as a plugin

    if sys.version_info >= (3, 13):
        pytest.skip("NVIDIA's wheel of Triton has no stub for this Python")
    need("tritonclient.http")
    kept = platformdirs.user_cache_path("vision_trt_tests") / "triton"
    try:
        installation = private_triton(kept)
    except VisionError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    (cache_root() / "triton").symlink_to(kept)
    return installation


@pytest.fixture
def cli(capfd, monkeypatch):
    """Runs `vision-trt ...` in this process, and returns its exit status, output and errors."""
    monkeypatch.setattr(signal, "signal", lambda *arguments: None)

    def run(command):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["vision-trt", *shlex.split(command)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capfd.readouterr()

    return run
