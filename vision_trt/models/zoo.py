"""From a model's name to its file: a path, a zoo name, or `hf://owner/repo/file`."""

import hashlib
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from vision_trt.arrays import PathLike
from vision_trt.errors import ModelError
from vision_trt.runtime.cache import cache_root


@dataclass(frozen=True)
class Entry:
    """A model that its makers publish, or without an address one that comes with the package."""

    purpose: str
    licence: str
    file: str
    folder_url: str = ""
    sha256: str = ""
    offline_hint: str = ""

    @property
    def url(self) -> str:
        return f"{self.folder_url}/{self.file}"


_YOLOX = "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0"
_ULTRALYTICS = "https://github.com/ultralytics/assets/releases/download/v8.4.0"
_LIGHTGLUE = "https://github.com/cvg/LightGlue/releases/download/v0.1_arxiv"

ZOO = {
    "yolox-nano": Entry(
        "detect",
        "Apache-2.0",
        "yolox_nano.onnx",
        _YOLOX,
        "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
    ),
    "yolox-tiny": Entry(
        "detect",
        "Apache-2.0",
        "yolox_tiny.onnx",
        _YOLOX,
        "427cc366d34e27ff7a03e2899b5e3671425c262ea2291f88bb942bc1cc70b0f7",
    ),
    "yolox-s": Entry(
        "detect",
        "Apache-2.0",
        "yolox_s.onnx",
        _YOLOX,
        "c5c2d13e59ae883e6af3b45daea64af4833a4951c92d116ec270d9ddbe998063",
    ),
    "yolo26n": Entry(
        "detect",
        "AGPL-3.0",
        "yolo26n.onnx",
        _ULTRALYTICS,
        "2e947b787d9e787b93a16772a5f55b1d4d8c4d86f53146149c5d6a642442d6f7",
    ),
    "superpoint": Entry(
        "keypoints",
        "non-commercial research only",
        "superpoint_v1.pth",
        _LIGHTGLUE,
        "52b6708629640ca883673b5d5c097c4ddad37d8048b33f09c8ca0d69db12c40e",
        offline_hint=" The model superpoint-lite comes with the package and needs no download.",
    ),
    "superpoint-lite": Entry("keypoints", "Apache-2.0", "superpoint-lite.safetensors"),
    "lightglue": Entry(
        "match",
        "Apache-2.0",
        "superpoint_lightglue.pth",
        _LIGHTGLUE,
        "6ff7040d0a497fc6639337946d7538dae07428c18f77a067a0b5a960e7cc551a",
    ),
}

_HUB_ADDRESS = re.compile(r"hf://(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?/([^\\:\0]+)")


def download_folder() -> Path:
    return cache_root() / "models"


def resolve_model(model: PathLike) -> Path:
    """The model's file, downloaded on first use. One model never stands in for another.

    The folder `VISION_TRT_WEIGHTS` is looked in before the cache: for a zoo name's file, a bare file name,
    or a Hugging Face file as `owner/repo/file`.
    """
    if not isinstance(model, str | os.PathLike):
        raise ModelError(f"The model is {model!r}; give a file, a zoo name or hf://owner/repo/file.")
    name = os.fspath(model)
    if name.startswith("hf://"):
        return _hub_file(name)
    path = Path(os.path.expanduser(name))  # noqa: PTH111  Path's own raises for an unknown user
    if os.path.exists(path) and not path.is_dir():  # noqa: PTH110  and for a name that is too long
        return path
    if name in ZOO:
        return find_local(ZOO[name]) or _download(name)
    if name == path.name and (found := _in_weights_folder(name)):
        return found
    raise ModelError(
        f"There is no model file {name}. Give a file, hf://owner/repo/file, or one of {', '.join(ZOO)}."
    )


def find_local(entry: Entry) -> Path | None:
    """The entry's file, if it is on this machine. A damaged download counts as absent."""
    if found := _in_weights_folder(entry.file):
        return found
    if not entry.folder_url:
        return next((path for folder in _bundled_folders() if (path := folder / entry.file).is_file()), None)
    path = download_folder() / entry.file
    is_whole = os.access(path, os.R_OK) and hashlib.sha256(path.read_bytes()).hexdigest() == entry.sha256
    return path if is_whole else None


def _bundled_folders() -> list[Path]:
    """A checkout's own comes first, since an editable install holds a copy from the time of installing."""
    root, installed = Path(__file__).parents[2], find_spec("vision_trt_weights")
    checkout = [root / "weights"] if (root / "pyproject.toml").is_file() else []
    return checkout + [Path(folder) for folder in (installed and installed.submodule_search_locations) or ()]


def _in_weights_folder(file: str) -> Path | None:
    folder = os.environ.get("VISION_TRT_WEIGHTS")
    return path if folder and os.path.isfile(path := Path(folder).expanduser() / file) else None  # noqa: PTH113


def _download(name: str) -> Path:
    entry = ZOO[name]
    if not entry.folder_url:
        raise ModelError(f"{entry.file} is missing from this installation. Install vision_trt again.")
    from vision_trt.models.downloads import download_release

    path = download_folder() / entry.file
    remedy = f"{_by_hand(path)}{entry.offline_hint}"
    download_release(entry.url, entry.sha256, path, f"{name} (licence: {entry.licence})", remedy)
    return path


def _hub_file(address: str) -> Path:
    parsed = _HUB_ADDRESS.fullmatch(address)
    if not parsed or {"", ".", ".."} & set(parsed[3].split("/")):
        raise ModelError(
            f"The model is {address!r}; give hf://owner/repo/file or hf://owner/repo@revision/file."
        )
    relative = address.removeprefix("hf://")
    if found := _in_weights_folder(relative):
        return found
    path = download_folder() / "hf" / relative
    if not os.path.isfile(path):  # noqa: PTH113
        from vision_trt.models.downloads import download_from_hub

        download_from_hub(parsed[1], parsed[2], parsed[3], path, _by_hand(path))
    if path.suffix == ".cfg":  # a Darknet model is two files
        _hub_file(address.removesuffix(".cfg") + ".weights")
    return path


def _by_hand(path: Path) -> str:
    return f"Fetch it by hand and save it as {path}, or give its path."
