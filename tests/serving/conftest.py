import pytest

import vision_trt as vt
from tests.darknets import SMALL, random_weights, save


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
