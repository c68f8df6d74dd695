"""Opt-in: run it with a Python that has NVIDIA's `tritonserver` package, as Triton's containers do.

TRITON_BACKENDS names the folder of backends, such as /opt/tritonserver/backends.
"""

import os

import pytest

import vision_trt as vt
from tests.serving.servers import assert_same, encoded, noise
from vision_trt.serving.config import Scheduling
from vision_trt.serving.repository import export_models


@pytest.mark.slow
@pytest.mark.skipif(
    "TRITON_BACKENDS" not in os.environ, reason="needs the tritonserver package and TRITON_BACKENDS"
)
def test_a_server_in_this_process_gives_the_local_results(small, local, tmp_path):
    import tritonserver

    export_models({"small": small}, tmp_path, Scheduling(instances=1), device="cpu")
    server = tritonserver.Server(
        model_repository=str(tmp_path), backend_directory=os.environ["TRITON_BACKENDS"], gpu_metrics=False
    ).start(wait_until_ready=True)
    try:
        with vt.TritonModel(server, "small") as model:
            images = [noise(seed) for seed in range(20)]
            for served, found in zip(model(images), local(images), strict=True):
                assert_same(served, found)
            assert_same(model(encoded(noise(1)), confidence=1, priority=1), local(noise(1), confidence=1))
            with pytest.raises(vt.SourceError, match="not an image"):
                model(b"text")
        with pytest.raises(vt.ModelError, match="absent"):
            vt.TritonModel(server, "absent")
    finally:
        server.stop()
