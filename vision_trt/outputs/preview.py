"""A window for each video or stream and one for all images, with the results drawn."""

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
        self._shown_at: dict[str, float] = {}  # by the title of each open window
        self._last: Frame | None = None

    def show(self, frame: Frame) -> None:
        self._last, title = frame, _title(frame.feed)
        if time.monotonic() - self._shown_at.get(title, -1) >= _PERIOD_SECONDS and not self.stopped:
            self._paint(frame)
            self._poll(1)

    def finish(self, feed: Feed) -> None:
        if feed.kind != "images" and not self.stopped and _title(feed) in self._shown_at:
            del self._shown_at[_title(feed)]
            cv2.destroyWindow(_title(feed))

    def hold(self) -> None:
        """Keep a last still image up until the user quits; it would be gone before it was seen."""
        if self._last is not None and self._last.feed.kind == "images" and not self.stopped:
            self._paint(self._last)
            while not self.stopped:
                self._poll(50)

    def close(self) -> None:
        if self._last is not None:
            cv2.destroyAllWindows()
            cv2.waitKey(1)

    def _paint(self, frame: Frame) -> None:
        title = _title(frame.feed)
        if title not in self._shown_at:
            scale = min(1, _MAX_SIDE / max(frame.width, frame.height))
            cv2.namedWindow(title, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
            cv2.resizeWindow(title, round(frame.width * scale), round(frame.height * scale))
        cv2.imshow(title, annotate(frame))
        self._shown_at[title] = time.monotonic()

    def _poll(self, milliseconds: int) -> None:
        key = cv2.waitKey(milliseconds)
        self.stopped = key in _QUIT_KEYS or any(map(_is_closed, self._shown_at))


def _title(feed: Feed) -> str:
    return "vision-trt: " + ("images" if feed.kind == "images" else source_text(feed.name))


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
