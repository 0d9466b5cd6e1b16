"""What commits and releases have in common: their order, and how one's code is loaded."""

import os
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Protocol

from oracle.declare.op import declared
from oracle.declare.targets import Check
from oracle.errors import CannotImport, OracleError
from oracle.worker.provenance import Origin
from oracle.worker.provenance.redirect import Redirect

from .processes import Git, started

# What git runs at each commit: it asks this process, and exits with the status that it is told.
_CLIENT = 'echo "? $(git rev-parse BISECT_HEAD)"; read status; exit "${status:-255}"'
_STATUS = {False: 0, True: 1, None: 125}


class Unusable(Exception):
    """A revision gives no verdict, as when it cannot be built, installed or imported."""


@dataclass(frozen=True)
class Revision:
    """A commit or a release, as reports describe it."""

    name: str  # a full hash, or a release's number
    label: str  # as it is shown
    title: str = ""  # a commit's subject line
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class CommitGraph:
    """The order of revisions, in a scratch repository, and `git bisect run` over it."""

    git: Git

    def descends(self, commit: str, ancestor: str) -> bool:
        return self.git.answer("merge-base", "--is-ancestor", ancestor, commit) is not None

    def bases(self, one: str, other: str) -> list[str]:
        return (self.git.answer("merge-base", "--all", one, other) or "").split()

    def parents(self, commits: Collection[str]) -> list[str]:
        """The parents of these commits, except those that are among them."""
        parents = self.git("rev-parse", *(f"{commit}^@" for commit in commits)).split()
        return [parent for parent in dict.fromkeys(parents) if parent not in commits]

    def bisect(
        self, old: str, new: str, is_new: Callable[[str], bool | None]
    ) -> tuple[list[str], list[str]]:
        """Have git search between two commits, by asking `is_new`. None from that skips a commit.

        It returns the candidates for the first new commit, oldest first, and those found old.
        """
        self.git("update-ref", "--no-deref", "HEAD", new)
        self.git("bisect", "start", "--no-checkout", new, old, "--")
        if len(self._candidates()) > 1:
            self._run(is_new)
        return self._candidates(), self.git("rev-parse", "--glob=refs/bisect/good-*").split()

    def _candidates(self) -> list[str]:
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


class RevisionHistory(Protocol):
    """The revisions to search. Each, even a release, is known by a commit's hash in `graph`."""

    noun: str  # "commit" or "release"
    graph: CommitGraph
    good: str
    bad: str

    def describe(self, commit: str) -> Revision: ...

    def prepare(self, commit: str, checks: Collection[Check], own: bool) -> Origin:
        """Make a revision ready to run, with its `own` check files or else with the user's."""

    def has_other_checks(self, commit: str, checks: Collection[Check]) -> bool:
        """Whether a revision has check files of its own, which differ from the user's."""

    def require_provenance(self, origin: Origin) -> None:
        """After a run, raise `Unusable` if none of the revision's code was read."""


def load_checks(
    history: RevisionHistory, find: Callable[[], list[Check]], note: Callable[[str], None]
) -> list[Check]:
    """Load the user's check files in this process, whose reference serves for every revision.

    A check file may import a kernel that is half edited, not built or not installed. The bad
    end's modules, or else the good end's, then stand in. This process never calls the kernel.
    """
    sys.dont_write_bytecode = True  # into the user's tree
    modules, ops = set(sys.modules), len(declared)
    try:
        return find()
    except CannotImport as error:
        complaint = error
    reasons = []
    for end in history.bad, history.good:
        try:
            origin = history.prepare(end, [], own=False)
            del declared[ops:]
            for name in set(sys.modules) - modules:
                file = getattr(sys.modules[name], "__file__", None) or ""
                if name.partition(".")[0] in origin.owned - {"oracle"} or (
                    file and (origin.in_tree(file) or origin.in_copy(file))
                ):
                    del sys.modules[name]
            with Redirect(origin, moves_files=False).installed():
                checks = find()
        except (Unusable, CannotImport) as error:
            if str(error) != str(complaint):
                reasons.append(f"and at {history.describe(end).label}, {error}")
            continue
        note(f"{complaint}\nso it is read with the modules of {history.describe(end).label}")
        return checks
    raise OracleError("\n".join([str(complaint), *reasons[:1]]))


def relative(message: str, origin: Origin) -> str:
    """Make a message's paths relative to the scratch copy, which is gone before it is read."""
    return message.replace(f"{origin.copy}/", "")


def empty_log(scratch: Path) -> Path:
    """Start the log in which workers list the files that they read."""
    (log := scratch / "read").write_bytes(b"")
    return log


def files_read(origin: Origin) -> list[Path]:
    return [Path(os.fsdecode(name)) for name in origin.log.read_bytes().split(b"\0")[:-1]]


def modules_among(files: Iterable[str]) -> frozenset[str]:
    """The names of the top-level modules and packages, among paths relative to an import root."""
    stems = (
        file.removesuffix("/__init__.py").removesuffix(".py")
        for file in files
        if file.endswith(".py")
    )
    return frozenset(filter(str.isidentifier, stems))
