"""The files that users keep, such as case files. Each is written whole or not at all."""

import errno
import os
from pathlib import Path

from oracle.errors import OracleError


def is_stream(path: Path) -> bool:
    """Whether a path is like /dev/stdout, which must not be replaced even if it is a file."""
    return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))


def write_atomically(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_stream(path):
            path.write_bytes(content)
            return
        target = path.resolve()  # so that a symbolic link is not replaced
        # Runs in two containers may share a folder, and a process id too.
        partial = target.with_name(f".{os.urandom(8).hex()}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "make room, or choose another place" if is_full else "choose another place"
        raise OracleError(f"cannot write {path}: {error.strerror}; {advice}") from None
