"""Finding the commit, or the release, at which a fault came or went.

A `history` is `commits` or `releases`. The `ends` give a fault; `probe` runs its case at a version
as often as the `odds` ask; `search` has git choose versions in a `graph`, and confirms the answer.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Protocol

from oracle.declare.targets import Check
from oracle.errors import OracleError
from oracle.worker.provenance import Origin

from .processes import Git, started

# What git runs at each commit. It asks this process, and ends with the status that it is told.
_CLIENT = 'echo "? $(git rev-parse BISECT_HEAD)"; read status; exit "${status:-255}"'
_STATUS = {False: 0, True: 1, None: 125}
_CACHES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)


@dataclass(frozen=True)
class Graph:
    git: Git

    def descends(self, commit: str, ancestor: str) -> bool:
        return self.git.answer("merge-base", "--is-ancestor", ancestor, commit) is not None

    def bases(self, one: str, other: str) -> list[str]:
        return (self.git.answer("merge-base", "--all", one, other) or "").split()

    def parents(self, commits: Collection[str]) -> list[str]:
        """Those that are not themselves among the commits."""
        parents = self.git("rev-parse", *(f"{commit}^@" for commit in commits)).split()
        return [parent for parent in dict.fromkeys(parents) if parent not in commits]

    def bisect(
        self, old: str, new: str, is_new: Callable[[str], bool | None]
    ) -> tuple[list[str], list[str]]:
        """The commits that may be the first like `new`, oldest first, and those found like `old`.

        None from `is_new` skips a commit.
        """
        self.git("update-ref", "--no-deref", "HEAD", new)
        self.git("bisect", "start", "--no-checkout", new, old, "--")
        if len(self._left()) > 1:
            self._run(is_new)
        return self._left(), self.git("rev-parse", "--glob=refs/bisect/good-*").split()

    def _left(self) -> list[str]:
        words = "refs/bisect/bad", "--not", "--glob=refs/bisect/good-*", "--"
        return self.git("rev-list", "--topo-order", "--reverse", *words).split()

    def _run(self, is_new: Callable[[str], bool | None]) -> None:
        command, line = ["git", "bisect", "run", "sh", "-c", _CLIENT], ""
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": STDOUT}
        with started(command, cwd=self.git.folder, env=self.git.environment, **streams) as git:
            assert git.stdout
            for line in git.stdout:
                if line.startswith("? "):
                    print(_STATUS[is_new(line[2:].strip())], file=git.stdin, flush=True)
            if git.wait() not in (0, 2):  # with 2, only skipped commits are left
                raise OracleError(f"git bisect failed: {line.strip()}")


class Unusable(Exception):
    """A version cannot be built, installed or imported."""


@dataclass(frozen=True)
class Version:
    name: str  # a full hash, or a release's number
    label: str  # as it is shown
    title: str = ""  # a commit's subject line
    files: tuple[str, ...] = ()


class History(Protocol):
    """Each version goes by the hash of a commit in `graph`."""

    noun: str
    graph: Graph
    good: str
    bad: str

    def describe(self, commit: str) -> Version: ...

    def prepare(self, commit: str, checks: Collection[Check], own: bool) -> Origin:
        """Make its code ready to run, with its `own` check files or else with the user's."""

    def has_other_checks(self, commit: str, checks: Collection[Check]) -> bool:
        """Whether it has check files of its own, which differ from the user's."""

    def require_provenance(self, origin: Origin) -> None:
        """After a run. It raises `Unusable` if none of the version's code was read."""


def fresh_caches(scratch: Path) -> dict[str, str]:
    """The environment in which nothing that another version compiled can be found."""
    shutil.rmtree(scratch / "caches", ignore_errors=True)
    names = [*_CACHES, *({"JAX_COMPILATION_CACHE_DIR"} & os.environ.keys())]
    caches = {name: str(scratch / "caches" / name.lower()) for name in names}
    return {**caches, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONPYCACHEPREFIX": ""}


def empty_log(scratch: Path) -> Path:
    (log := scratch / "read").write_bytes(b"")
    return log


def files_read(origin: Origin) -> list[Path]:
    return [Path(os.fsdecode(name)) for name in origin.log.read_bytes().split(b"\0")[:-1]]


def modules_among(files: Iterable[str]) -> frozenset[str]:
    """The top-level modules and packages, from paths below their root."""
    stems = (
        file.removesuffix("/__init__.py").removesuffix(".py")
        for file in files
        if file.endswith(".py")
    )
    return frozenset(filter(str.isidentifier, stems))
