"""The same network in each form that users have it in."""

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import vision_trt as vt
from tests.checkpoints import save_torch
from tests.models.superpoint.reference import (
    LAYERS,
    WIDTH,
    assert_same,
    decode,
    dense_maps,
    random_weights,
    texture,
)
from tests.tiny_models import tiny_detector
from vision_trt.graph.builder import Graph
from vision_trt.models.superpoint.files import is_superpoint
from vision_trt.runtime.export import build_plan
from vision_trt.runtime.network import read_network
from vision_trt.runtime.profiles import as_profiles

WEIGHTS = random_weights()
MAPS = dense_maps(texture(), WEIGHTS)
FREE = "batch", 1, "height", "width"
PROFILES = [{"input": ((1, 1, 16, 16), (1, 1, 72, 104), (2, 1, 200, 200))}]


def renamed(names):
    return {
        f"{new}.{part}": WEIGHTS[f"{old}.{part}"]
        for old, new in zip(LAYERS, names, strict=True)
        for part in ("weight", "bias")
    }


def dense_export(path, kind, shape=FREE):
    """With names that tell nothing, and the descriptors first."""
    g = Graph()

    def conv(x, name):
        return x.conv(WEIGHTS[f"{name}.weight"], WEIGHTS[f"{name}.bias"])

    x = g.input("input", np.float32, shape).mean(1, keepdims=True)
    for name in LAYERS[:8]:
        x = conv(x, name).op("Relu")
        if name in ("conv1b", "conv2b", "conv3b"):
            x = x.op("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    logits, dense = (conv(conv(x, f"conv{head}a").op("Relu"), f"conv{head}b") for head in "PD")
    cells = logits.op("Softmax", axis=1)[:, :64]
    pixels = cells.op("DepthToSpace", blocksize=8)
    g.output("a", dense, (shape[0], WIDTH, "h", "w"))
    scores, tail = {
        "logits": (logits, (65, "h", "w")),
        "cells": (cells, (64, "h", "w")),
        "planes": (pixels, (1, "H", "W")),
        "pixels": (pixels[:, 0], ("H", "W")),
    }[kind]
    g.output("b", scores, (shape[0], *tail))
    onnx.save(g.model(), path)
    return path


def sparse_export(path, count=5, dtype=np.int64, descriptors_first=False, scale=1):
    """Its points are the brightest pixels, the weakest first. A descriptor is the unit of (x, y, 9, 9)."""
    g = Graph()
    image = g.input("input", np.float32, (1, 1, 72, 104))
    scores, index = (x.take(np.arange(count)[::-1], 1) for x in image.reshape(1, -1).topk(count))
    xy = g.concat([(index - index / 104 * 104).unsqueeze(2), (index / 104).unsqueeze(2)], 2).cast(np.float32)
    table = g.concat([xy, xy * 0 + 9], 2)
    table = table / table.reduce("ReduceL2", [2], keepdims=True)
    if descriptors_first:
        g.output("a", table.transpose(0, 2, 1), (1, 4, count))
    else:
        g.output("a", table, (1, count, 4))
    g.output("b", scores, (1, count))
    g.output("c", (xy * scale).cast(dtype), (1, count, 2))
    onnx.save(g.model(), path)
    return path


def as_engine(path, profiles=()):
    engine = path.with_suffix(".engine")
    engine.write_bytes(build_plan(read_network(path), as_profiles(profiles), "fp32").data)
    return engine


def extract(path, image=None, **options):
    assert is_superpoint(path)
    with vt.SuperPoint(path, precision="fp32", **options) as extractor:
        return extractor(texture() if image is None else image)


def test_magic_leap_s_names_inside_a_training_checkpoint(tmp_path):
    content = {"step": 5, "state_dict": {f"module.{name}": tensor for name, tensor in WEIGHTS.items()}}
    assert_same(extract(save_torch(tmp_path / "m.pt", content)), decode(*MAPS))


def test_hugging_face_s_names(tmp_path):
    names = [f"encoder.conv_blocks.{i // 2}.conv_{'ab'[i % 2]}" for i in range(8)]
    names += ["keypoint_decoder.conv_score_a", "keypoint_decoder.conv_score_b"]
    names += ["descriptor_decoder.conv_descriptor_a", "descriptor_decoder.conv_descriptor_b"]
    save_file(renamed(names), tmp_path / "model.safetensors")
    assert_same(extract(tmp_path / "model.safetensors"), decode(*MAPS))


def test_rpautrat_s_batch_norm_threshold_and_sampling(tmp_path):
    blocks = [f"backbone.{i // 2}.{i % 2}" for i in range(8)]
    blocks += ["detector.0", "detector.1", "descriptor.0", "descriptor.1"]
    tensors, norms, rng = renamed(f"{block}.conv" for block in blocks), {}, np.random.default_rng(1)
    for layer, block in zip(LAYERS, blocks, strict=True):
        norms[layer] = rng.uniform(0.05, 0.2, (4, len(WEIGHTS[f"{layer}.bias"]))).astype(np.float32)
        norms[layer][0] *= rng.choice([-3, 3], norms[layer].shape[1])
        parts = "weight", "bias", "running_mean", "running_var"
        tensors |= {f"{block}.bn.{part}": row for part, row in zip(parts, norms[layer], strict=True)}

    def norm(layer, x):
        gain, shift, mean, variance = norms[layer]
        return (x - mean) / np.sqrt(variance + 1e-3) * gain + shift

    expected = decode(*dense_maps(texture(), WEIGHTS, norm), threshold=0.005, sampling="centres")
    assert_same(extract(save_torch(tmp_path / "m.pth", tensors)), expected)


def test_a_file_s_metadata_sets_threshold_and_sampling(tmp_path):
    threshold = float(decode(*MAPS).scores[9:11].mean())
    save_file(WEIGHTS, tmp_path / "m.safetensors", {"threshold": str(threshold), "sampling": "centres"})
    assert_same(extract(tmp_path / "m.safetensors"), decode(*MAPS, count=10, sampling="centres"))


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("logits", FREE), ("cells", FREE), ("planes", FREE), ("pixels", FREE), ("logits", (2, 3, 72, 104))],
)
def test_dense_exports(tmp_path, kind, shape):
    assert_same(extract(dense_export(tmp_path / "m.onnx", kind, shape)), decode(*MAPS))


def test_a_fixed_export_stretches_other_sizes_and_refuses_a_smaller_limit(tmp_path):
    path = dense_export(tmp_path / "m.onnx", "logits", (1, 1, 72, 104))
    found = extract(path, np.repeat(texture(), 3, axis=1))
    assert found.keypoints.tolist() == (decode(*MAPS).keypoints * (3, 1) + (1, 0)).tolist()
    with pytest.raises(vt.InputError, match="no less than 72x104"):
        vt.SuperPoint(path, size=64)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": np.float32, "descriptors_first": True},
        {"count": 4},
        {"count": 4, "descriptors_first": True},
    ],
)
@pytest.mark.parametrize("is_engine", [False, True])
def test_exports_that_pick_their_own_points(tmp_path, double, options, is_engine):
    path = sparse_export(tmp_path / "m.onnx", **options)
    image, mask = np.zeros((72, 104), np.uint8), np.ones((72, 104))
    image[10, 90], image[50, 20], image[30, 30], mask[30, 30] = 204, 255, 230, 0
    found = extract(as_engine(path) if is_engine else path, image, mask=mask)
    assert found.keypoints.tolist() == [[20, 50], [90, 10]]
    np.testing.assert_allclose(found.scores, [1, 0.8])
    np.testing.assert_allclose(
        found.descriptors / found.descriptors[:, 3:] * 9, [[20, 50, 9, 9], [90, 10, 9, 9]], 1e-5
    )


@pytest.mark.parametrize("kind", ["logits", "pixels"])
def test_a_prebuilt_dense_engine_is_decoded_on_the_gpu(tmp_path, gpu, kind):
    engine = as_engine(dense_export(tmp_path / "m.onnx", kind), PROFILES)
    images, mask = [texture(61, 83, seed) for seed in range(3)], np.tri(61, 83)
    for image, found in zip(images, extract(engine, images, mask=mask), strict=True):
        assert_same(found, decode(*dense_maps(image, WEIGHTS), mask=mask))
    assert extract(engine, texture(100, 600)).keypoints[:, 0].max() > 500


def test_an_export_whose_count_depends_on_the_image(tmp_path, device):
    g = Graph()
    gray = g.input("input", np.float32, (1, 1, "height", "width"))[0, 0]
    yx = (gray > 0.5).op("NonZero", dtype=np.int64).transpose(1, 0)
    scores = gray.op("GatherND", yx).unsqueeze(0)
    g.output("keypoints", yx.take([1, 0], 1).unsqueeze(0), (1, "count", 2))
    g.output("scores", scores, (1, "count"))
    g.output("descriptors", scores.unsqueeze(2) * 0 + np.eye(3)[0], (1, "count", 3))
    onnx.save(g.model(), tmp_path / "m.onnx")
    images = np.zeros((3, 130, 140), np.uint8)
    images[1, 5, 100], images[1, 60, 7], images[2] = 200, 255, 255
    none, two, many = extract(tmp_path / "m.onnx", list(images), device=device)
    assert (len(none), two.keypoints.tolist(), len(many)) == (0, [[7, 60], [100, 5]], 1024)


def test_our_own_engine_loads_with_no_other_file(tmp_path, tiny, gpu):
    recipe = vt.SuperPoint(tiny, max_keypoints=20, size=900, device="cpu", batch=2).recipe()
    path = tmp_path / "m.engine"
    path.write_bytes(build_plan(*recipe, "fp32").pack())
    assert_same(extract(path), decode(*MAPS, count=20))
    assert_same(extract(path, max_keypoints=5), decode(*MAPS, count=5))
    assert extract(path, texture(100, 1800)).image_size == (1800, 100)
    for options, message in (({"max_keypoints": 21}, "made for 20"), ({"spread": True}, "Build another")):
        with pytest.raises(vt.InputError, match=message):
            vt.SuperPoint(path, **options)


def test_files_of_other_kinds_are_refused_with_the_reason(tmp_path):
    tiny_detector(tmp_path / "yolo.onnx")
    save_torch(tmp_path / "other.pt", {"fc.weight": np.ones(3, np.float32)})
    sparse_export(tmp_path / "relative.onnx", dtype=np.float32, scale=1 / 104)
    assert not is_superpoint(tmp_path / "yolo.onnx") and not is_superpoint(tmp_path / "other.pt")
    for name, message in {
        "yolo.onnx": "not a SuperPoint",
        "other.pt": "no SuperPoint",
        "relative.onnx": "in pixels",
    }.items():
        with pytest.raises(vt.ModelError, match=message):
            vt.SuperPoint(tmp_path / name)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_tensorrt_rtx_builds_the_graphs_around_exports_and_engines(tmp_path, rtx_builds, precision):
    dense, sparse = dense_export(tmp_path / "d.onnx", "pixels"), sparse_export(tmp_path / "s.onnx")
    for path in (dense, sparse, as_engine(dense, PROFILES), as_engine(sparse)):
        with vt.SuperPoint(path, precision=precision) as extractor:
            extractor.engine_for(72, 104)
    assert len(rtx_builds()) == 7  # two engines, two fused graphs, and three links
