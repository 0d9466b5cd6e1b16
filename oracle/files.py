"""Writing files whole or not at all."""

import os
from pathlib import Path

from .errors import OracleError


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which must not be replaced, even where it leads to a file."""
    return (path.exists() and not path.is_file()) or path.parent in (Path("/dev"), Path("/dev/fd"))


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_stream(path):
            path.write_bytes(content)
            return
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OracleError(f"cannot write {path}: {error.strerror}") from None
