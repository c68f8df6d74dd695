"""A window for each feed, with the results drawn."""

import os
import subprocess
import sys
import time

import cv2

from vision_trt.errors import OutputError
from vision_trt.frames import Feed, Frame
from vision_trt.outputs.annotated import annotate
from vision_trt.outputs.inputs import source_text

_PERIOD_SECONDS = 1 / 30  # frames between are not drawn, so that looking does not slow the run
_MAX_SIDE = 1280
_QUIT_KEYS = (ord("q"), ord("Q"), 27)
_PROBE = "import cv2; cv2.namedWindow('vision-trt')"


class Preview:
    """Runs on the caller's thread, as macOS and Qt require."""

    def __init__(self) -> None:
        _check_display()
        self.stopped = False
        self._titles: dict[Feed, str] = {}
        self._shown_at: dict[Feed, float] = {}
        self._last: Frame | None = None

    def show(self, frame: Frame) -> None:
        self._last = frame
        if time.monotonic() - self._shown_at.get(frame.feed, -1) >= _PERIOD_SECONDS and not self.stopped:
            self._paint(frame)
            self._poll(1)
            self._shown_at[frame.feed] = time.monotonic()

    def finish(self, feed: Feed) -> None:
        if feed.kind != "images" and feed in self._titles and not self.stopped:
            cv2.destroyWindow(self._titles.pop(feed))

    def hold(self) -> None:
        """Keep a last still image up until the user quits; it would be gone before it was seen."""
        if self._last is not None and self._last.feed.kind == "images" and not self.stopped:
            self._paint(self._last)
            while not self.stopped:
                self._poll(50)

    def close(self) -> None:
        if self._shown_at:
            cv2.destroyAllWindows()
            cv2.waitKey(1)

    def _paint(self, frame: Frame) -> None:
        if frame.feed not in self._titles:
            title = self._titles[frame.feed] = f"{len(self._shown_at) + 1}: {source_text(frame.feed.name)}"
            scale = min(1, _MAX_SIDE / max(frame.width, frame.height))
            cv2.namedWindow(title, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
            cv2.resizeWindow(title, round(frame.width * scale), round(frame.height * scale))
        cv2.imshow(self._titles[frame.feed], annotate(frame))

    def _poll(self, milliseconds: int) -> None:
        key = cv2.waitKey(milliseconds)
        self.stopped = key in _QUIT_KEYS or any(map(_is_closed, self._titles.values()))


def _is_closed(title: str) -> bool:
    try:
        return cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) == 0
    except cv2.error:  # Qt has quit with its last window
        return True


def _check_display() -> None:
    remedy = "Write a video or image with -o instead"
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY"))):
        raise OutputError(f"--show needs a display, and DISPLAY is not set. {remedy}, or use ssh -X.")
    # Qt aborts the process that fails to reach a display, so another process tries first.
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, check=False)
    if b"not implemented" in probe.stderr:
        raise OutputError(f"--show needs opencv-python, and this OpenCV is a headless build. {remedy}.")
    if probe.returncode:
        raise OutputError(
            f"--show cannot open a window on the display {os.environ.get('DISPLAY', '')}. {remedy}."
        )
