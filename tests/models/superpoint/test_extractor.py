import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from safetensors.numpy import save_file

import vision_trt as vt
from tests.models.superpoint.reference import WIDTH, assert_same, decode, dense_maps, random_weights, texture
from vision_trt.media.images import as_picture


def expected(gray, **options):
    return decode(*dense_maps(gray, random_weights()), **options)


def test_images_of_mixed_sizes_give_the_plain_method_s_points(tiny, device):
    images = [texture(), texture(61, 83), texture(seed=1), texture(16, 200)]
    with vt.SuperPoint(tiny, device=device, precision="fp32") as extractor:
        for image, found in zip(images, extractor(images), strict=True):
            assert_same(found, expected(image))
            assert found.image_size == image.shape[::-1]
            assert (np.diff(found.scores) <= 0).all()


def test_a_call_changes_threshold_count_and_mask_without_a_build(tiny, double):
    image, mask = texture(), np.zeros((72, 104), bool)
    mask[:, 50:] = True
    threshold = float(expected(image).scores[20:22].mean())
    with vt.SuperPoint(tiny, max_keypoints=30, precision="fp32") as extractor:
        first = extractor(image)
        assert_same(extractor(image, threshold=threshold), expected(image, count=21))
        assert_same(extractor(image, max_keypoints=7), expected(image, count=7))
        assert_same(extractor(image, mask=mask), expected(image, count=30, mask=mask))
        assert len(extractor(image, mask=mask & False)) == 0
        assert_same(extractor(image), first)
        assert_same(first, expected(image, count=30))
    assert len(double.builds) == 1


def test_sizes_share_a_few_engines_and_a_stereo_pair_is_one_run(tiny, double, monkeypatch):
    shapes, lease = [], vt.Engine.lease
    monkeypatch.setattr(vt.Engine, "lease", lambda self, s: shapes.append(s["image_gray"]) or lease(self, s))
    with vt.SuperPoint(tiny) as extractor:
        extractor([texture(), texture(seed=1)])
        assert shapes == [(2, 72, 104)]
        extractor([texture(20 + i, 100 * i) for i in range(1, 12)])
    assert len(double.builds) == 2


@pytest.mark.slow
def test_more_points_than_tensorrt_s_topk_takes(tiny):
    image = texture(640, 800)
    few, many, every = (
        vt.SuperPoint(tiny, max_keypoints=count, threshold=0, device="cpu")(image)
        for count in (3840, 8192, 16384)
    )
    assert len(few) == 3840 and len(many) == 8192 < len(every) < 16384
    assert len(np.unique(every.keypoints, axis=0)) == len(every) and (np.diff(every.scores) <= 0).all()
    assert few.scores.tolist() == many.scores[:3840].tolist()
    assert many.scores.tolist() == every.scores[:8192].tolist()


@pytest.mark.parametrize("shape", [(1, 1), (15, 300), (16, 16), (64, 64)])
def test_blank_and_tiny_images_give_valid_results(tiny, device, shape):
    with vt.SuperPoint(tiny, device=device) as extractor:
        found = extractor(np.zeros(shape, np.uint8))
    assert found.descriptors.shape == (len(found), WIDTH) and found.image_size == shape[::-1]
    assert len(found) <= np.prod(shape) // 25 * (min(shape) >= 16)
    np.testing.assert_allclose(np.linalg.norm(found.descriptors, axis=1), 1, atol=1e-5)


def test_a_shrunk_image_gives_source_pixels_and_keeps_its_mask(tiny):
    small = texture()
    large, plain = np.kron(small, np.ones((3, 3), np.uint8)), expected(small)
    extractor = vt.SuperPoint(tiny, size=104, device="cpu")
    assert_same(
        extractor(large), vt.Features(plain.keypoints * 3 + 1, plain.scores, plain.descriptors, (1, 1))
    )
    mask = np.random.default_rng(0).random((200, 290)) > 0.5
    x, y = np.rint(extractor(texture(200, 290), mask=mask).keypoints).astype(int).T
    assert len(x) > 10 and mask[y, x].all()


def test_an_image_past_the_default_size_is_shrunk(tiny):
    found = vt.SuperPoint(tiny, device="cpu")(texture(120, 9000))
    assert found.image_size == (9000, 120) and 8800 < found.keypoints[:, 0].max() < 9000


def test_a_workload_names_what_a_call_would_run(tiny):
    engine, shapes = vt.SuperPoint(tiny, size=52, device="cpu").workload(as_picture(texture()), 1)
    assert shapes["image_gray"] == (1, 36, 52) and shapes.keys() == engine.inputs.keys()


def test_spread_gives_every_square_its_best_point_first(tiny):
    image = texture(250, 380)
    every = vt.SuperPoint(tiny, max_keypoints=4000, device="cpu")(image)
    extractor = vt.SuperPoint(tiny, max_keypoints=300, spread=True, device="cpu")
    for side, threshold in ((128, 0.0005), (32, 0.0005), (32, float(every.scores[200]))):
        passing = every[every.scores > threshold]
        _, leaders = np.unique(passing.keypoints // side, axis=0, return_index=True)
        assert_same(extractor(image, max_keypoints=len(leaders), threshold=threshold), passing[leaders])


def test_fp16_survives_descriptors_whose_squares_overflow_it(gpu, tmp_path):
    weights = random_weights()
    weights |= {name: weights[name] * 1000 for name in ("convDb.weight", "convDb.bias")}
    assert (dense_maps(texture(), weights)[1] ** 2).sum(2).min() > 65504
    save_file(weights, tmp_path / "loud.safetensors")
    with vt.SuperPoint(tmp_path / "loud.safetensors", device=gpu) as extractor:
        found, plain = extractor(texture()), expected(texture())
    distances = np.abs(found.keypoints[:, None] - plain.keypoints).sum(2)
    ours, theirs = np.nonzero(distances == 0)
    assert len(ours) > 0.95 * len(plain)
    assert (found.descriptors[ours] * plain.descriptors[theirs]).sum(1).min() > 0.999


def test_threads_get_their_own_answers(tiny, device):
    images = [texture(seed=seed) for seed in range(4)] * 3
    with vt.SuperPoint(tiny, device=device, precision="fp32") as extractor, ThreadPoolExecutor(4) as threads:
        results = list(threads.map(extractor, images))
    for image, found in zip(images, results, strict=True):
        assert_same(found, expected(image))
    with pytest.raises(vt.InputError, match="closed"):
        extractor(images[0])


def test_the_bundled_weights_match_a_shifted_view():
    image = cv2.cvtColor(texture(200, 280), cv2.COLOR_GRAY2BGR)
    f0, f1 = vt.SuperPoint("superpoint-lite", device="cpu")([image[:180, :250], image[13:193, 21:271]])
    found = vt.estimate_homography(f0, f1, vt.NearestNeighbor(device="cpu")(f0, f1))
    assert found.inliers.sum() > 50
    np.testing.assert_allclose(
        cv2.perspectiveTransform(np.array([[[120.0, 90]]]), found.matrix), [[[99, 77]]], atol=0.5
    )


@pytest.mark.parametrize(
    ("made", "called", "message"),
    [
        ({"max_keypoints": 16385}, {}, "1 to 16384"),
        ({"size": 5000}, {}, "16 to 4096"),
        ({"size": "fit"}, {}, "size is 'fit'"),
        ({"sampling": "edges"}, {}, "corners or centres"),
        ({}, {"threshold": float("nan")}, "threshold is nan"),
        ({"max_keypoints": 10}, {"max_keypoints": 11}, "made for 10"),
        ({}, {"mask": np.ones((104, 72))}, "mask is 72x104 and the image 104x72"),
        ({}, {"confidence": 0.5}, "no option 'confidence'"),
    ],
)
def test_a_bad_option_is_named(tiny, made, called, message):
    with pytest.raises(vt.InputError, match=message):
        vt.SuperPoint(tiny, device="cpu", **made)(texture(), **called)


@pytest.mark.slow
def test_a_warm_start_does_not_import_onnx(tiny):
    code = (
        "import sys, numpy as np, vision_trt as vt\n"
        "f = vt.SuperPoint(sys.argv[1], device='cpu')(np.eye(64, dtype='uint8'))\n"
        "vt.NearestNeighbor(device='cpu')(f, f)\n"
        "print('onnx' in sys.modules)"
    )
    assert [subprocess.check_output([sys.executable, "-c", code, tiny]) for _ in range(2)][
        1
    ].strip() == b"False"


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("options", [{}, {"spread": True, "max_keypoints": 16384}])
def test_tensorrt_rtx_builds_it(rtx_builds, precision, options):
    with vt.SuperPoint("superpoint-lite", size=4096, precision=precision, **options) as extractor:
        extractor.engine_for(480, 640), extractor.engine_for(2160, 3840)
    assert len(rtx_builds()) == 2
