"""The manual's commands and snippets, the notebooks and the example scripts all run."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import vision_trt as vt
from tests.clips import opencv_count_and_rate, write_clip
from tests.conftest import TESTDATA
from tests.devices import need
from tests.double.arrays import InterfaceArray
from tests.ports import free_ports
from tests.runtime.graphs import plus_one
from tests.tiny_models import scene, tiny_detector

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "weights/README.md", *sorted(ROOT.glob("docs/*.md"))]
# Blocks fenced as `py` or `sh` need a GPU, a server or a download.
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.fixture
def folder(tmp_path, testdata):
    """The files that the manual's examples name."""
    street = cv2.resize(cv2.imread(str(testdata / "images/bus.jpg")), (360, 480))
    (tmp_path / "photos").mkdir()
    for name, left in (("a.jpg", 0), ("b.jpg", 30)):
        cv2.imwrite(str(tmp_path / name), street[:, left : left + 320])
        shutil.copy(tmp_path / name, tmp_path / "photos")
    write_clip(tmp_path / "in.mp4", [street[:, left : left + 320].copy() for left in range(0, 24, 4)])
    for model in (testdata / "models").iterdir():
        (tmp_path / model.name).symlink_to(model)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=name_of)
def test_a_pages_examples_run(page, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    blocks = BLOCK.findall(page.read_text())
    for language, command in (("bash", ["bash", "-ec"]), ("python", [sys.executable, "-c"])):
        program = "\n".join(code for kind, code in blocks if kind == language)
        done = subprocess.run(
            [*command, program], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                anchor
            )


def test_every_public_name_exists_and_is_in_the_api_page():
    text = (ROOT / "docs/api.md").read_text()
    assert [name for name in vt.__all__ if f"`{name}`" not in text or not getattr(vt, name).__doc__] == []


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_a_picture(path, tmp_path, monkeypatch, request):
    notebook = need("nbformat").read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    if "detect" in path.name:
        request.getfixturevalue("testdata")  # so that nothing is downloaded
    if "triton" in path.name:
        request.getfixturevalue("triton")
        monkeypatch.setenv("PORT", str(free_ports(3)))
    monkeypatch.setenv("VISION_TRT_WEIGHTS", str(TESTDATA / "models"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    need("nbclient").execute(notebook, cwd=tmp_path, timeout=300)
    shown = [
        kind
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        for kind in output.get("data", ())
    ]
    assert sum(kind.startswith("image/") for kind in shown) >= (3 if "detect" in path.name else 1)


def run_script(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "scripts" / name), run_name="__main__")


def test_the_video_script_runs_both_models(tmp_path, monkeypatch, capsys):
    model = tiny_detector(tmp_path / "m.onnx", ["person", "b", "c"])
    clip = write_clip(tmp_path / "in.mp4", [scene(red=(1, 1), green=(0, 0))] * 4)
    run_script(monkeypatch, "process_video.py", clip, tmp_path / "out.mp4", "--detector", model)
    assert len(re.findall(r"1 person.*Features\(", capsys.readouterr().out)) == 4
    assert opencv_count_and_rate(tmp_path / "out.mp4")[0] == 4


def test_the_pycuda_script_runs_in_pycudas_context(gpu, tmp_path, monkeypatch, capsys, request):
    if "double" in request.fixturenames:
        stand_in_for_pycuda(request.getfixturevalue("double").driver, monkeypatch, request)
    else:
        pytest.importorskip("pycuda")
    run_script(monkeypatch, "pycuda_example.py", plus_one(tmp_path, (2, 64)))
    assert capsys.readouterr().out == "y (2, 64) 2.0\n"


def stand_in_for_pycuda(driver, monkeypatch, request):
    context = SimpleNamespace(handle=driver.make_own_context())
    stream = SimpleNamespace(handle=driver.cuStreamCreate(1)[1])
    request.addfinalizer(lambda: (driver.cuStreamDestroy(stream.handle), driver.stack.pop()))

    class GPUArray(InterfaceArray):
        def get(self):
            return self.host.copy()

    pycuda = SimpleNamespace(
        autoinit=SimpleNamespace(context=context),
        driver=SimpleNamespace(Stream=lambda: stream),
        gpuarray=SimpleNamespace(
            to_gpu_async=lambda array, stream: GPUArray(driver, array, stream.handle),
            empty=lambda shape, dtype: GPUArray(driver, np.zeros(shape, dtype)),
        ),
    )
    monkeypatch.setitem(sys.modules, "pycuda", pycuda)
    monkeypatch.setitem(sys.modules, "pycuda.autoinit", pycuda.autoinit)
