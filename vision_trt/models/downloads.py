"""Downloads of model files. A file appears whole or not at all."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vision_trt.errors import ModelError

_CONNECT_SECONDS = 3  # for each of a host's addresses
_READ_SECONDS = 20


def download_release(url: str, sha256: str, path: Path, title: str, remedy: str) -> None:
    import pooch
    import requests

    downloader = pooch.HTTPDownloader(
        progressbar=sys.stderr.isatty(), chunk_size=2**16, timeout=(_CONNECT_SECONDS, _READ_SECONDS)
    )
    with _staging(path) as folder:
        print(f"Downloading {title}", file=sys.stderr)
        draft = folder / path.name
        try:
            downloader(url, draft, None)
        except requests.RequestException as error:
            raise ModelError(f"Cannot download {url} ({_cause(error, error.response)}). {remedy}") from error
        if (found := pooch.file_hash(str(draft))) != sha256:
            raise ModelError(f"{url} gave a file with SHA-256 {found}, not {sha256}. {remedy}")
        draft.replace(path)


def download_from_hub(repo: str, revision: str | None, file: str, path: Path, remedy: str) -> None:
    import huggingface_hub as hub

    with _staging(path) as folder:
        url = f"hf://{repo}/{file}"
        try:
            url = hub.hf_hub_url(repo, file, revision=revision)
            # The download itself retries for half a minute before it admits that there is no network.
            hub.get_hf_file_metadata(url, timeout=2 * _CONNECT_SECONDS)
            draft = hub.hf_hub_download(repo, file, revision=revision, local_dir=folder)
        except Exception as error:  # its HTTP library, and so the errors, differ from release to release
            response = getattr(error, "response", None)
            if response is not None and response.status_code in (401, 403, 404):
                remedy = "Check the name; a private or gated repository needs HF_TOKEN."
            raise ModelError(f"Cannot download {url} ({_cause(error, response)}). {remedy}") from error
        Path(draft).replace(path)


@contextmanager
def _staging(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
            yield Path(folder)
    except OSError as error:
        raise ModelError(
            f"Cannot write {path}: {error.strerror}. Set VISION_TRT_CACHE to a folder of your own with room."
        ) from error


def _cause(error: BaseException, response: object) -> str:
    """The status, or the innermost error: the outer ones repeat it at length."""
    if status := getattr(response, "status_code", None):
        return f"HTTP {status}"
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(error).partition("\n")[0] or type(error).__name__
