"""Keeps the credentials in a URI out of everything that people read. As a program, it filters its input."""

import re
import sys
from contextlib import suppress

USER_INFO = re.compile(r"(?<=://)(?:[^\s/:@]*:\S*|[^\s/]+)@")
SECRET_PARAMETER = re.compile(
    r"(?i)([?&;][\w.-]{0,40}(?:password|pwd|secret|token|key|sig|credential)\w*=)[^\s&;'\"]+"
)


def redact(text: str) -> str:
    return SECRET_PARAMETER.sub(r"\1***", USER_INFO.sub("***@", text))


if __name__ == "__main__":
    with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as log:
        for line in sys.stdin.buffer:
            with suppress(OSError):  # if this ended on a full disk, every print would fail and hide the cause
                log.write(redact(line.decode(errors="replace")).encode())
