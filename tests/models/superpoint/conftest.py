import pytest
from safetensors.numpy import save_file

from tests.models.superpoint.reference import random_weights


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("superpoint") / "tiny.safetensors"
    save_file(random_weights(), path)
    return path
