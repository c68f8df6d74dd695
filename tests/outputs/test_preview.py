import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vision_trt as vt
from tests.outputs.runs import make
from vision_trt.outputs import preview
from vision_trt.outputs.outputs import Outputs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")

WATCH = """
import sys, threading
from vision_trt.media.sources import open_feeds
from vision_trt.outputs.outputs import Outputs
[feed] = open_feeds(sys.argv[1])
frame = next(feed.frames(threading.Event()))
with Outputs([], [feed], show=True) as outputs:
    outputs.write(frame)
    print("shown", flush=True)
    while feed.kind == "video" and not outputs.stopped:
        outputs.write(frame)
print(outputs.stopped)
"""


def test_without_a_display_show_says_so(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(vt.OutputError, match="DISPLAY is not set"):
        Outputs([], [], show=True)


def test_a_window_system_that_aborts_does_not_take_the_process_with_it(monkeypatch):
    monkeypatch.setenv("DISPLAY", "none")
    monkeypatch.setattr(preview, "_PROBE", "import os; os.kill(os.getpid(), 9)")
    with pytest.raises(vt.OutputError, match="cannot open a window on the display none"):
        Outputs([], [], show=True)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool")
@pytest.mark.parametrize(("source", "key"), [("in.mp4", "q"), ("a.png", "Escape")])
def test_a_window_opens_and_a_key_stops_it(source, key):
    make(source)
    screen = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(screen, stdout=subprocess.PIPE, text=True) as server:
        env = os.environ | {"DISPLAY": f":{server.stdout.readline().strip()}"}
        env["PYTHONPATH"] = str(Path(vt.__file__).parents[1])
        watcher = subprocess.Popen([sys.executable, "-c", WATCH, source], env=env, stdout=subprocess.PIPE)
        try:
            assert watcher.stdout.readline() == b"shown\n"
            press = [
                "xdotool",
                "search",
                "--sync",
                "--onlyvisible",
                "--name",
                "trt:",
                "windowfocus",
                "--sync",
            ]
            subprocess.run([*press, "sleep", "0.2", "key", key], env=env, check=False, timeout=60)
            assert watcher.communicate(timeout=60)[0] == b"True\n"
        finally:
            watcher.kill()
            server.terminate()
