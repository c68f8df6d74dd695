"""MOTChallenge text: frame, track id, left, top, width, height, score and three unused columns."""

from pathlib import Path

from vision_trt.frames import Feed, Frame
from vision_trt.outputs.inputs import Input
from vision_trt.outputs.lines import LineFile
from vision_trt.outputs.separate import FeedSink
from vision_trt.results.detections import Detections


class MotSink(FeedSink):
    title = "MOT txt"
    usual_suffix = ".txt"

    def open_writer(self, path: Path, feed: Feed) -> LineFile:
        return LineFile(path)

    def render(self, frame: Frame, item: Input) -> bytes:
        found = self.only_result(frame, Detections)
        number = 1 + (item.position if item.is_still else frame.index)
        track_ids = [-1] * len(found) if found.tracker_id is None else found.tracker_id.tolist()
        rows = zip(track_ids, found.xyxy.tolist(), found.confidence.tolist(), strict=True)
        return "".join(
            f"{number},{track_id},{x1:.2f},{y1:.2f},{x2 - x1:.2f},{y2 - y1:.2f},{score:.4f},-1,-1,-1\n"
            for track_id, (x1, y1, x2, y2), score in rows
        ).encode()

    def store(self, item: Input, rendered: bytes) -> None:
        self.writer(item).append(rendered)

    def flush(self) -> None:
        for writer in self.writers.values():
            writer.flush()
