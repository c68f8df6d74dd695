"""Keypoints and descriptors in HDF5, in the layout of hloc's feature files: one group an image."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vision_trt.errors import OutputError
from vision_trt.frames import Frame
from vision_trt.outputs.inputs import Input, source_text
from vision_trt.outputs.names import input_origin, unique_names
from vision_trt.outputs.shared import SharedSink
from vision_trt.outputs.staged_file import StagedFile
from vision_trt.results.features import Features


class HlocSink(SharedSink):
    title = "HDF5"
    backlog = 8
    flush_seconds = 1.0  # seldom, because a kill in the midst of a commit can still damage the file

    def __init__(self, path: Path, inputs: Sequence[Input]) -> None:
        super().__init__(path, inputs)
        origins = [input_origin(item) for item in inputs]
        names = unique_names(origins, [origin.suffix for origin in origins], mirror=True)
        self._names = dict(zip(inputs, map(source_text, names), strict=True))

    def stored_sources(self) -> set[str]:
        with _hdf5(self.path, "r") as file:
            sources = set(_groups_by_source(file))
            if len(file) and not sources:
                raise OutputError(
                    f"Cannot resume {self.path}: another program wrote it. Choose another output."
                )
            return sources

    def open_file(self) -> None:
        self._staged = StagedFile(self.path, keep=bool(self.kept))
        self._file = _hdf5(self._staged, "r+" if self.kept else "w")
        for source, name in _groups_by_source(self._file).items():
            if source not in self.kept:
                del self._file[name]

    def record(self, frame: Frame, item: Input) -> tuple[int, Features]:
        return frame.index, self.only_result(frame, Features)

    def append(self, item: Input, record: tuple[int, Features]) -> None:
        self._staged.check()
        index, features = record
        name, source = self._names[item], source_text(item.source)
        group = self._file.require_group(name)
        if "source" not in group.attrs:
            group.attrs["source"] = source
        elif group.attrs["source"] != source:
            raise OutputError(
                f"{self.path} already has {name}, from {group.attrs['source']}. Use another file."
            )
        elif item.is_still:  # the same image, given twice
            return
        if not item.is_still:
            group = group.create_group(f"{index:06d}")
        group["keypoints"] = features.keypoints
        group["keypoints"].attrs["uncertainty"] = 1.0  # pixels; hloc scales its geometric checks by it
        group["descriptors"] = features.descriptors.T
        group["scores"] = features.scores
        group["image_size"] = np.array(features.image_size)
        if features.tracker_id is not None:
            group["track_ids"] = features.tracker_id

    def flush_file(self) -> None:
        self._file.flush()
        self._staged.commit()

    def close(self) -> None:
        with self._staged:
            self._file.close()


def _hdf5(file: Path | StagedFile, mode: str) -> Any:
    import h5py

    return h5py.File(file, mode)


def _groups_by_source(group: Any) -> dict[str, str]:
    """The name of each input's group. A video's frames lie below it, and are not visited."""
    if "source" in group.attrs:
        return {group.attrs["source"]: group.name}
    children = group.values() if hasattr(group, "values") else ()
    return {source: name for child in children for source, name in _groups_by_source(child).items()}
