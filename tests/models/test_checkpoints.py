from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import vision_trt as vt
from tests.checkpoints import View, save_torch
from vision_trt.models.checkpoints import Checkpoint, read_checkpoint

both_formats = pytest.mark.parametrize("zipped", [True, False])
NUMBERS = np.arange(12, dtype=np.float32)


@both_formats
def test_reads_nested_tensors_and_views_and_passes_over_the_rest(tmp_path, zipped):
    weights = OrderedDict(
        a=NUMBERS.astype(np.float16), steps=np.array(7), turned=View(NUMBERS, 2, (2, 3), (1, 4))
    )
    weights._metadata = {"": {"version": 1}}
    tensors = read_checkpoint(save_torch(tmp_path / "m.pth", {"epoch": 3, "model": weights}, zipped)).tensors
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == {
        "model.a": list(range(12)),
        "model.steps": 7,
        "model.turned": [[2, 6, 10], [3, 7, 11]],
    }


@both_formats
def test_a_pickle_that_names_anything_else_is_refused_and_not_run(tmp_path, zipped):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    with pytest.raises(vt.ModelError, match="could run code"):
        read_checkpoint(save_torch(tmp_path / "m.pth", {"a": NUMBERS, "b": Touch()}, zipped))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("layout", [(8, (5,), (1,)), (0, (4,), (9,)), (0, (4,), (-1,)), (0, (10**9,), (0,))])
def test_a_tensor_cannot_reach_outside_its_data(tmp_path, layout):
    with pytest.raises(vt.ModelError, match="truncated"):
        read_checkpoint(save_torch(tmp_path / "m.pth", {"a": View(NUMBERS, *layout)}))


@pytest.mark.parametrize("kind", ["zipped", "old", "safetensors"])
def test_a_file_cut_anywhere_is_refused(tmp_path, kind):
    path = tmp_path / "m.pth"
    save_file({"a": NUMBERS}, path) if kind == "safetensors" else save_torch(
        path, {"a": NUMBERS}, kind == "zipped"
    )
    data = path.read_bytes()
    assert read_checkpoint(path).tensors["a"].tolist() == NUMBERS.tolist()
    for length in range(1, len(data), 3):
        path.write_bytes(data[:length])
        with pytest.raises(vt.ModelError, match="truncated"):
            read_checkpoint(path)


def test_a_network_is_found_behind_any_prefix_unless_there_are_two():
    tensors = {"module.fc.weight": NUMBERS, "module.fc.bias": NUMBERS, "other_fc.weight": NUMBERS}
    assert list(Checkpoint("m", tensors).containing("fc.weight").tensors) == ["fc.weight", "fc.bias"]
    with pytest.raises(vt.ModelError, match=r"several networks \(module\., ema\.\)"):
        Checkpoint("m", tensors | {"ema.fc.weight": NUMBERS}).containing("fc.weight")


@pytest.mark.parametrize(
    ("key", "shape", "message"), [("c", (12,), "lacks"), ("a", (3, None), "needs"), ("b", (12,), "NaN")]
)
def test_an_unusable_tensor_is_named(key, shape, message):
    with pytest.raises(vt.ModelError, match=message):
        Checkpoint("m", {"a": NUMBERS, "b": NUMBERS * np.nan}).get(key, *shape)
