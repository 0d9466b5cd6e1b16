"""The order of versions, and `git bisect run` over it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from subprocess import PIPE, STDOUT

from oracle.errors import OracleError

from .git import Git
from .processes import started

# What git runs at each commit. It asks this process, and ends with the status that it is told.
_CLIENT = 'echo "? $(git rev-parse BISECT_HEAD)"; read status; exit "${status:-255}"'
_STATUS = {False: 0, True: 1, None: 125}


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
