"""Other programs, none of which outlives a bisection."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from oracle.errors import OracleError


class Failed(OracleError):
    """A program ended with an error. The message is the gist of what it printed."""

    def __init__(self, output: str, status: int) -> None:
        super().__init__(_gist(output) or f"exit status {status}")
        self.output = output


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """While it lasts, a request to end unwinds the stack as Ctrl-C does."""
    endings = signal.SIGTERM, signal.SIGHUP
    heeded = [n for n in endings if signal.getsignal(n) == signal.SIG_DFL]
    for number in heeded:
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="oracle-bisect-") as folder:
            yield Path(folder).resolve()
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    try:
        process = subprocess.Popen(
            command, start_new_session=True, text=True, errors="surrogateescape", **options
        )
    except OSError as error:
        raise OracleError(f"cannot run {command[0]}: {error.strerror}") from None
    with process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def run(
    command: Sequence[str], folder: Path, environment: Mapping[str, str], given: str = ""
) -> str:
    """What it prints. Files take that, since a daemon that it starts would hold a pipe open."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": errors}
        with started(command, cwd=folder, env=environment, **streams) as process:
            process.communicate(given)
        out.seek(0), errors.seek(0)
        printed, complaint = os.fsdecode(out.read()), errors.read().decode(errors="replace")
    if process.returncode:
        raise Failed(complaint.strip() or printed, process.returncode)
    return printed


def _gist(output: str) -> str:
    """The first error of git, pip or a compiler, or else the last line."""
    lines = output.strip().splitlines()
    errors = [line for line in lines if line.startswith(("fatal:", "ERROR:"))]
    errors += [line for line in lines if ": error" in line or ": fatal error" in line]
    return next(iter(errors or lines[-1:]), "")[:300]
