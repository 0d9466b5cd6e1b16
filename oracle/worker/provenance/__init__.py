"""Where a worker's code comes from, when that is a commit or a release and not the user's own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    """A revision's code, in a `copy`. A commit's stands in for the user's `tree`."""

    copy: Path
    roots: tuple[Path, ...]  # of its packages
    owned: frozenset[str]  # top-level modules for which no installed one may stand in
    log: Path  # of the files that were read, in either place
    environment: Mapping[str, str]
    tree: Path | None = None
    apart: tuple[Path, ...] = ()  # in the tree, but not of it: the oracle, a virtual environment
    sources: Mapping[str, str] = field(default_factory=dict)  # what to load for each check file
    fixed: frozenset[Path] = frozenset()  # the user's files, which were laid over the copy
    untracked: frozenset[Path] = frozenset()  # the user's helpers, which have no history
    renamed: Mapping[str, Path] = field(default_factory=dict)  # a file's other names, to its own

    @property
    def search_path(self) -> str:
        """PYTHONPATH for a build, or for any Python that the subject starts."""
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        return os.pathsep.join(map(self.to_copy, [*map(str, self.roots), *given]))

    def in_copy(self, path: str | Path) -> bool:
        return _real(path).is_relative_to(self.copy)

    def in_tree(self, path: str | Path) -> bool:
        real = _real(path)
        return (
            self.tree is not None
            and real.is_relative_to(self.tree)
            and not is_installed(real.relative_to(self.tree))
            and not any(real.is_relative_to(folder) for folder in (self.copy, *self.apart))
        )

    def is_versioned(self, path: str | Path) -> bool:
        """Whether a file belongs to the commit or the release, and was not laid over it."""
        return self.in_copy(path) and _real(path) not in self.fixed

    def to_copy(self, path: str | Path) -> str:
        if self.tree and self.in_tree(path):
            return str(self.copy / _real(path).relative_to(self.tree))
        return str(path)

    def to_tree(self, path: str | Path) -> str:
        if self.tree and self.in_copy(path):
            return str(self.tree / _real(path).relative_to(self.copy))
        return str(path)


def is_installed(path: str | Path) -> bool:
    return "site-packages" in str(path)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
