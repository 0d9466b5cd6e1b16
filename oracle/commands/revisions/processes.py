"""Running git and other programs, so that no process or scratch file outlives a command."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from oracle.errors import OracleError

_CACHES = (
    "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)  # fmt: skip


class ProgramFailed(OracleError):
    """A program ended with an error. The message is the gist of what it printed."""

    def __init__(self, output: str, status: int) -> None:
        super().__init__(_gist(output) or f"exit status {status}")
        self.output = output


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. So that it is always removed, SIGTERM and SIGHUP act as Ctrl-C does."""
    endings = signal.SIGTERM, signal.SIGHUP
    heeded = [n for n in endings if signal.getsignal(n) == signal.SIG_DFL]
    for number in heeded:
        signal.signal(number, signal.default_int_handler)
    try:
        with tempfile.TemporaryDirectory(prefix="oracle-revisions-") as folder:
            yield Path(folder).resolve()
    finally:
        for number in heeded:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """Start a program, and kill its whole process group when the block ends."""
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
    """Run a program with `given` as its input, and return what it prints."""
    # Files, since a daemon that it starts would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": errors}
        with started(command, cwd=folder, env=environment, **streams) as process:
            process.communicate(given)
        out.seek(0), errors.seek(0)
        printed, complaint = os.fsdecode(out.read()), errors.read().decode(errors="replace")
    if process.returncode:
        raise ProgramFailed(complaint.strip() or printed, process.returncode)
    return printed


def fresh_caches(scratch: Path) -> dict[str, str]:
    """Environment variables for empty caches, so that nothing another revision compiled is used."""
    shutil.rmtree(scratch / "caches", ignore_errors=True)
    names = [*_CACHES, *({"JAX_COMPILATION_CACHE_DIR"} & os.environ.keys())]
    caches = {name: str(scratch / "caches" / name.lower()) for name in names}
    return {**caches, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": ""}


def without_git_variables() -> dict[str, str]:
    """The environment, less what would lead git to the user's repository, as a hook's GIT_DIR."""
    kept = "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL"
    return {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(kept)}


@dataclass(frozen=True)
class Git:
    """Calls git on one repository and no other. A scratch one ignores the user's configuration."""

    folder: Path
    is_scratch: bool = False

    @classmethod
    def new(cls, folder: Path, *options: str) -> Self:
        folder.mkdir(parents=True, exist_ok=True)
        git = cls(folder, is_scratch=True)
        git("init", "--quiet", "--template=", *options)
        return git

    @property
    def environment(self) -> dict[str, str]:
        variables = without_git_variables() | {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
        if self.is_scratch:
            variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        return variables

    def __call__(self, *words: str, given: str = "") -> str:
        return run(["git", *words], self.folder, self.environment, given).removesuffix("\n")

    def names(self, command: str, *words: str) -> list[str]:
        return self(command, "-z", *words).split("\0")[:-1]

    def answer(self, *words: str) -> str | None:
        """What git prints, or None if it exits with an error."""
        try:
            return self(*words)
        except ProgramFailed:
            return None

    def clone(self, folder: Path) -> "Git":
        """Make a scratch clone, which borrows every object, even those that no branch reaches."""
        clone = Git.new(folder, f"--object-format={self('rev-parse', '--show-object-format')}")
        objects, shallow = (
            self.folder / self("rev-parse", "--git-path", name) for name in ("objects", "shallow")
        )
        (folder / ".git/objects/info/alternates").write_bytes(bytes(objects) + b"\n")
        if shallow.exists():
            (folder / ".git/shallow").write_bytes(shallow.read_bytes())
        # A build may take its version from the tags.
        tags = self("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
        (folder / ".git/packed-refs").write_bytes(os.fsencode(tags and f"{tags}\n"))
        return clone


def _gist(output: str) -> str:
    """The first error of git, pip or a compiler, or else the last line."""
    lines = output.strip().splitlines()
    errors = [line for line in lines if line.startswith(("fatal:", "ERROR:"))]
    errors += [line for line in lines if ": error" in line or ": fatal error" in line]
    return next(iter(errors or lines[-1:]), "")[:300]
