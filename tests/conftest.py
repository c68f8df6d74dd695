import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.devices"]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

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
