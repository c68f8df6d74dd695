"""Stream addresses, and how to print them without their passwords."""

import re

STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "udp", "tcp")

_SCHEME = r"[a-z][a-z0-9+]+"  # one letter would be a Windows drive
# Up to the last @, since people leave @, / and # in passwords unescaped. The scheme may be mistyped.
_LOGIN = re.compile(rf"^(?:(\s*{_SCHEME}:/+)(?:[^/]*:.*|[^/]*)|(?!{_SCHEME}:/)[^/:]{{2,}}:.*)@", re.I | re.S)
# Many cameras take the login as parameters instead, some of them in the path.
_SECRET = re.compile(r"((?:pas|pw|psw|token|key|secret|auth|sig|credential)[\w-]*=|\bp=)[^&]*", re.I)


def scheme(source: str) -> str | None:
    found = re.match(f"({_SCHEME})://", source, re.I)
    return found[1].lower() if found else None


def printable(source: str) -> str:
    """`source` without its login and secret parameters. An ordinary path is unchanged."""
    source = _LOGIN.sub(r"\1", source)
    return _SECRET.sub(r"\1***", source) if ":/" in source or "?" in source else source
