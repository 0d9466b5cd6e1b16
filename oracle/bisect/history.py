"""What commits and releases have in common."""

import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from oracle.declare.targets import Check
from oracle.run.origin import Origin

from .graph import Graph

_CACHES = (
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "CUPY_CACHE_DIR",
    "NUMBA_CACHE_DIR",
)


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
