"""Opening a file or stream with FFmpeg, which may reach only what that kind of source needs."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from vision_trt.errors import SourceError
from vision_trt.media.addresses import printable, scheme

# A playlist on disk must not reach the network, nor one from the network the disk.
_FILE_OPTIONS = {"protocol_whitelist": "file,crypto"}
_NETWORK_OPTIONS = {
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,crypto",
    "analyzeduration": "500000",  # microseconds; frames that come meanwhile are late
}
# Older PyAV refuses a file whose tags are not UTF-8, unless told otherwise.
_LENIENT_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)
_REMEDIES: dict[type[Exception], str] = {
    av.error.HTTPUnauthorizedError: "the login was refused. Check it, and percent-encode any of @:/?# in it",
    av.error.ExitError: "it did not answer in time. Check the address and the network",
    av.error.InvalidDataError: "it is not a video, or its header or index is missing or damaged",
    av.error.EOFError: "it ends before its first frame",
}


def open_container(source: Path | str, timeout_seconds: float | None = None) -> InputContainer:
    """Open a path, or an address given as text. The result has a video stream that can be decoded."""
    if isinstance(source, Path):
        # The prefix keeps a name such as "tcp:1.mp4" a file's name.
        name, target, options, timeout_seconds = str(source), f"file:{source}", _FILE_OPTIONS, None
    else:
        name, target, options = printable(source), source, _NETWORK_OPTIONS | _tls_options(source)
        if scheme(source) in ("rtsp", "rtsps"):  # UDP loses packets whenever the reader is late
            options["rtsp_flags"] = "prefer_tcp"
    try:
        with av.logging.Capture():  # should FFmpeg's log be on, it would repeat the address
            container: InputContainer = av.open(
                target, container_options=options, timeout=timeout_seconds, **_LENIENT_TAGS
            )
    except av.FFmpegError as error:
        problem = describe(error)
        if "tls_verify" in options and error.errno == errno.EIO:  # all that FFmpeg says of a bad certificate
            problem += ". If its certificate is a private one, name that file in SSL_CERT_FILE"
    else:
        stream = video_stream(container) if container.streams.video else None
        if stream and stream.codec_context and container.format.name != "tty":  # FFmpeg can film a text file
            return container
        container.close()
        problem = "it holds no video that can be decoded"
    # Outside the handler, so that no cause with the password in it is chained.
    raise SourceError(f"Cannot read {name}: {problem}.")


def _tls_options(address: str) -> dict[str, str]:
    """Left to itself, FFmpeg would send the login to any server that answers."""
    if scheme(address) not in ("https", "rtsps", "rtmps"):
        return {}
    import certifi

    return {"tls_verify": "1", "ca_file": os.environ.get("SSL_CERT_FILE") or certifi.where()}


def video_stream(container: InputContainer) -> VideoStream:
    """The first video stream that is not cover art."""
    cover = av.stream.Disposition.attached_pic
    return min(container.streams.video, key=lambda stream: bool(stream.disposition & cover))


def demux(container: InputContainer, *streams: Any) -> Iterator[Any]:
    # At the end of a transport stream that gained a stream on the way, PyAV looks for one it does not know.
    with suppress(IndexError):
        yield from container.demux(*streams)


def has_flag(container: InputContainer, name: str) -> bool:
    return bool(container.format.flags & getattr(av.format.Flags, name).value)


def describe(error: av.FFmpegError) -> str:
    """What went wrong, without the address that the error's own text holds."""
    return _REMEDIES.get(type(error), str(error.strerror))
