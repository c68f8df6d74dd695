import os

import platformdirs
import pytest

import vision_trt as vt
from tests.darknets import SMALL, random_weights, save
from tests.devices import need
from vision_trt.runtime.cache import cache_root
from vision_trt.serving.installation import private_triton


@pytest.fixture(scope="session")
def triton():
    """NVIDIA's wheel, set up once and kept between runs. `serve` finds it through the tests' own cache."""
    need("tritonclient.http")
    kept = platformdirs.user_cache_path("vision_trt_tests") / "triton"
    try:
        installation = private_triton(kept)
    except vt.VisionError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    (cache_root() / "triton").symlink_to(kept)
    return installation


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    *body, bias, kernel = random_weights(SMALL)
    cfg = save(tmp_path_factory.mktemp("small"), SMALL, [*body, bias * 0 + 0.5, kernel])  # it finds much
    cfg.with_suffix(".names").write_text('cat\n"} dög, \\n {\n', encoding="utf-8")
    return cfg


@pytest.fixture(scope="session")
def local(small):
    with vt.YOLO(small, device="cpu") as detector:
        yield detector
