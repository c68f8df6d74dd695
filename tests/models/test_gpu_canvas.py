"""Images that are on a GPU already, given to models and pipelines."""

import threading
from contextlib import closing

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vision_trt as vt
from tests.double.arrays import DLPackArray, InterfaceArray
from tests.double.canvases import PAD, Painter, difference
from tests.tiny_models import scene, tiny_detector
from vision_trt.graph.builder import Graph
from vision_trt.media.images import as_picture
from vision_trt.models import gpu_canvas
from vision_trt.models.base import Placement, cached_graph
from vision_trt.models.gpu_canvas import GpuCanvas
from vision_trt.models.resize_graph import AREA_TAPS, BILINEAR_TAPS
from vision_trt.runtime.gpu.cuda import Gpu
from vision_trt.runtime.gpu.device_array import DeviceArray

TWO = scene(red=(0, 0), blue=(2, 1))
TALL = scene((256, 128), 128, red=(0, 1))
WIDE = scene((128, 192), 64, green=(1, 0))
FOUND = {
    "two": [("blue", [64, 32, 96, 64]), ("red", [0, 0, 32, 32])],
    "tall": [("red", [0, 128, 128, 256])],
    "wide": [("green", [64, 0, 128, 64])],
}
NOISE = np.random.default_rng(0).integers(0, 256, (90, 120, 4), np.uint8)
VIEWS = {
    "BGR": (NOISE[..., :3].copy(), lambda x: x),
    "BGRA": (NOISE, lambda x: x),
    "gray": (NOISE[..., 0].copy(), lambda x: x),
    "one channel": (NOISE[..., :1].copy(), lambda x: x),
    "crop": (NOISE, lambda x: x[7:-9, 11:50:2, :3]),
    "flips": (NOISE[..., :3].copy(), lambda x: x[::-1, ::-1, ::-1]),
    "permuted": (NOISE[..., :3].transpose(2, 0, 1).copy(), lambda x: x.transpose(1, 2, 0)),
}


def summary(found):
    return sorted(zip(found.labels, found.xyxy.round(2).tolist(), strict=True))


@pytest.fixture
def model(tmp_path):
    return tiny_detector(tmp_path / "tiny.onnx", batch="batch")


@pytest.fixture(scope="module")
def paint():
    return Painter()


@settings(max_examples=40)
@given(*[st.integers(1, 90)] * 2, *[st.integers(1, 200)] * 2, *[st.integers(0, 5)] * 2)
def test_the_graph_is_within_a_level_of_opencv(double, paint, rows, columns, height, width, top, left):
    image = NOISE[:rows, :columns, :3].copy()
    picture = as_picture(InterfaceArray(double.driver, image))
    for channels, source in ((3, image), (1, cv2.cvtColor(image, cv2.COLOR_BGR2GRAY))):
        canvas = paint(picture, width + 5, height + 5, channels, (left, top, width, height))
        window = canvas[top : top + height, left : left + width]
        assert difference(window, cv2.resize(source, (width, height))).max() <= 1
        window[...] = PAD
        assert (canvas == PAD).all()


@pytest.mark.parametrize("kind", [InterfaceArray, DLPackArray])
@pytest.mark.parametrize("name", VIEWS)
def test_any_view_reads_exactly_as_on_the_host(double, paint, kind, name):
    stored, view = VIEWS[name]
    picture, host = as_picture(kind(double.driver, stored).viewed(view)), as_picture(view(stored).copy())
    np.testing.assert_array_equal(paint(picture, host.width, host.height), host.bgr())
    np.testing.assert_array_equal(paint(picture, host.width, host.height, 1), host.gray())
    np.testing.assert_array_equal(picture.bgr(), host.bgr())
    assert picture.bgr() is picture.bgr()


@pytest.mark.parametrize("double", ["classic", "rtx"], indirect=True)
@pytest.mark.parametrize("kind", [InterfaceArray, DLPackArray])
def test_images_reach_the_network_without_the_host_or_an_allocation(double, model, kind):
    driver = double.driver
    two, tall, wide = (kind(driver, image) for image in (TWO, TALL, WIDE))
    stack = kind(driver, np.stack([TWO, TWO[::-1], TWO]))
    with vt.YOLO(model, batch=4) as detector:
        for _ in range(2):
            before = driver.calls.copy()
            assert summary(detector(two)) == FOUND["two"]
            assert list(map(summary, detector([two, tall, wide]))) == list(FOUND.values())
            assert [summary(found) == FOUND["two"] for found in detector(stack)] == [True, False, True]
        assert not (driver.calls - before).keys() & {"cuMemAlloc", "cuMemAllocHost"}
    assert not driver.calls["cuMemcpyDtoH"]
    assert len(double.builds) == 2  # the network, and one graph for all sizes


@pytest.mark.parametrize("batch", ["batch", 2, 4])
def test_host_and_gpu_images_mix_in_any_batch(double, tmp_path, batch):
    images = [DLPackArray(double.driver, TWO), TALL, DLPackArray(double.driver, WIDE)] * 3
    with vt.YOLO(tiny_detector(tmp_path / "a.onnx", batch=batch), batch=4) as detector:
        assert list(map(summary, detector(images))) == list(FOUND.values()) * 3
    assert not double.driver.calls["cuMemcpyDtoH"]


class MainThreadArray(DLPackArray):
    """As in PyTorch, where each thread has its own current stream."""

    def __dlpack__(self, stream=None):
        is_main = threading.current_thread() is threading.main_thread()
        return super().__dlpack__(stream) if is_main else self.host.__dlpack__()


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_work_queued_by_the_producer_comes_first(double, model, side_stream, device):
    def made():
        return MainThreadArray(double.driver, TWO, side_stream)

    with vt.YOLO(model, device=device, batch=1) as detector:
        found = [detector(made()), *detector([made(), made()])]
        for source in (made, lambda: [made(), made()]):
            found += [frame["objects"] for frame in vt.Pipeline(objects=detector).run(source())]
    assert list(map(summary, found)) == [FOUND["two"]] * 6


@pytest.mark.parametrize(
    ("device", "holder"), [("cpu", 0), ("cuda:0", 1), ("cuda:1", 0), ("cuda:0,cuda:1", 0)]
)
def test_a_model_elsewhere_gets_a_download(double, model, device, holder):
    with vt.YOLO(model, device=device) as detector:
        assert summary(detector(DLPackArray(double.driver, TALL, device=holder))) == FOUND["tall"]
    assert double.driver.calls["cuMemcpyDtoH"] == 1


def test_so_do_huge_and_16_bit_images(double, model, monkeypatch):
    monkeypatch.setattr(gpu_canvas, "_MOST_BYTES", (TWO.nbytes, TALL.nbytes - 1))
    with vt.YOLO(model) as detector:
        images = [DLPackArray(double.driver, x) for x in (TWO, TALL, WIDE, TWO.astype(np.uint16) * 257)]
        assert list(map(summary, detector(images))) == [*FOUND.values(), FOUND["two"]]
    assert double.driver.calls["cuMemcpyDtoH"] == 2


def test_a_program_with_its_own_context_stays_in_it(double, model):
    primary = InterfaceArray(double.driver, TALL)
    double.driver.make_own_context()
    with vt.YOLO(model, batch=1) as detector:  # so that other threads run it
        found = detector([InterfaceArray(double.driver, TWO), primary])
    double.driver.stack.pop()
    assert list(map(summary, found)) == [FOUND["two"], FOUND["tall"]]
    assert double.driver.calls["cuMemcpyDtoH"] == 1


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (TWO.astype(np.float32), "float32 values.*255"),
        (TWO.transpose(2, 0, 1).copy(), r"permute\(1, 2, 0\)"),
        (TWO.transpose(2, 0, 1)[None].copy(), r"permute\(1, 2, 0\)"),
        (TWO.ravel(), r"shape \(18432,\)"),
    ],
)
def test_what_is_no_image_is_refused_with_the_remedy(double, model, image, message):
    with vt.YOLO(model, device="cpu") as detector:
        for use in (detector, vt.Pipeline(objects=detector).run):
            with pytest.raises(vt.InputError, match=message):
                use(DLPackArray(double.driver, image))


def test_a_pipeline_is_not_hurt_by_a_reused_buffer(double, model, side_stream):
    images = [scene(red=(i % 3, i % 2)) for i in range(60)]
    buffer = DLPackArray(double.driver, TWO, side_stream)

    def camera():
        for image in images:
            buffer.overwrite(image)
            yield buffer

    with vt.YOLO(model, batch=1, streams=1) as detector:
        boxes, kept = [], []
        for frame in vt.Pipeline(objects=detector).run(camera()):
            boxes.append(frame["objects"].xyxy[0, :2].tolist())
            kept += [frame] if frame.index < 2 else []
    assert boxes == [[i % 3 * 32, i % 2 * 32] for i in range(60)]
    assert double.driver.calls["cuMemAlloc"] < 25 and not double.driver.calls["cuMemcpyDtoH"]
    np.testing.assert_array_equal([frame.image for frame in kept], images[:2])


def test_a_pipeline_takes_one_image_a_list_or_a_stack(double, model):
    two, stack = InterfaceArray(double.driver, TWO), InterfaceArray(double.driver, np.stack([TWO] * 3))
    with vt.YOLO(model) as detector:
        for source, count in [(two, 1), ([two, two], 2), (stack, 3)]:
            frames = vt.Pipeline(objects=detector).run(source)
            assert [summary(frame["objects"]) for frame in frames] == [FOUND["two"]] * count


@pytest.mark.parametrize("size", [None, 140])
def test_superpoint_finds_the_hosts_points_without_a_download(double, size):
    image = cv2.resize(NOISE[:20, :28, :3], (280, 200), interpolation=cv2.INTER_NEAREST)
    mask = np.broadcast_to(np.arange(280) > 30, (200, 280))
    with vt.SuperPoint("superpoint-lite", size=size, precision="fp32", max_keypoints=32, mask=mask) as model:
        host, *others = model(
            [image, DLPackArray(double.driver, image), InterfaceArray(double.driver, image)]
        )
    assert len(host) > 10 and not double.driver.calls["cuMemcpyDtoH"]
    for features in others:
        np.testing.assert_array_equal(features.keypoints, host.keypoints)


class HostDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class HostTensor:
    def __init__(self, array):
        self.shape, self._array = array.shape, array

    def __array__(self, dtype=None, copy=None):
        return self._array

    def __iter__(self):
        return map(HostTensor, self._array)


@pytest.mark.parametrize("kind", [HostDLPack, HostTensor])
def test_host_tensors_are_taken_as_numpy_arrays_are(model, kind):
    buffer = TWO.copy()

    def camera():
        yield kind(buffer)
        buffer[:] = 0

    with vt.YOLO(model, device="cpu") as detector:
        pipeline = vt.Pipeline(objects=detector)
        found = [detector(kind(TWO)), *detector(kind(np.stack([TWO] * 2)))]
        frames = [
            frame for source in (kind(TWO), kind(TWO[None]), camera()) for frame in pipeline.run(source)
        ]
        assert list(map(summary, found + [frame["objects"] for frame in frames])) == [FOUND["two"]] * 6
        np.testing.assert_array_equal(frames[-1].image, TWO)
        with pytest.raises(vt.InputError, match="float32"):
            detector(kind(TWO.astype(np.float32)))


def test_gray_canvases_of_free_sizes_average_areas_where_they_shrink(gpu):
    def echo():
        g = Graph()
        g.output("y", g.input("x", np.uint8, ("n", "h", "w")).cast(np.float32), ("n", "h", "w"))
        return g.model(), {}

    placement = Placement.choose(gpu, "fp32", 1, 1)
    image, profile = NOISE[..., :3].copy(), {"x": [(1, 1, 1), (2, 200, 200), (2, 200, 200)]}
    with (
        closing(GpuCanvas(placement, (200, 200), 1, averages=True)) as canvas,
        placement.open(cached_graph("echo", None, echo), [profile]) as engine,
    ):
        array = DeviceArray.empty(engine.gpu, image.shape, image.dtype)
        with engine.gpu.current():
            engine.gpu.call("cuMemcpyHtoD", array.pointer, image.ctypes.data, image.nbytes)
        picture = as_picture(array)
        assert not any(canvas.takes(picture, engine, size) for size in [(39, 30), (130, 50)])
        for width, height in [(120, 90), (199, 200), (119, 89), (60, 45), (41, 31), (40, 30)]:
            assert canvas.takes(picture, engine, (width, height))
            with engine.lease({"x": (2, height, width)}) as run:
                outputs = run.execute(canvas.paint(run, "x", [picture] * 2))["y"].copy()
            method = cv2.INTER_AREA if width < 120 else cv2.INTER_LINEAR
            expected = cv2.resize(
                cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), (width, height), interpolation=method
            )
            assert difference(outputs, np.stack([expected] * 2)).max() <= (0 if width == 120 else 1)


@pytest.mark.slow
@pytest.mark.parametrize(("channels", "taps"), [(3, BILINEAR_TAPS), (1, BILINEAR_TAPS), (1, AREA_TAPS)])
def test_real_tensorrt_builds_the_graph(rtx_builds, channels, taps):
    with closing(GpuCanvas(Placement.choose("cuda:0", "fp16", 1, 1), (640, 640), channels, PAD)) as canvas:
        canvas.engine_for(Gpu(0), taps)
    assert len(rtx_builds()) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_real_tensors(real_gpu, model, library):
    module = pytest.importorskip(library)
    to_gpu = (lambda x: module.as_tensor(x, device="cuda")) if library == "torch" else module.asarray
    with vt.YOLO(model, device=real_gpu) as detector:
        images = [to_gpu(TWO), to_gpu(np.hstack([TALL, TALL]))[:, 128:], to_gpu(WIDE // 5) * 5]
        assert list(map(summary, detector(images))) == list(FOUND.values())
        assert [summary(f["objects"]) for f in vt.Pipeline(objects=detector).run(images)] == list(
            FOUND.values()
        )
