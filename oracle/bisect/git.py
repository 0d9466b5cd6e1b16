"""Calling git, on one repository and no other."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from .processes import Failed, run


def without_git_variables() -> dict[str, str]:
    """A hook's GIT_DIR or GIT_INDEX_FILE would lead git back to the user's repository."""
    kept = "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_EXEC_PATH", "GIT_SSH", "GIT_SSL"
    return {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(kept)}


@dataclass(frozen=True)
class Git:
    """The user's repository is only read. A scratch one has none of the user's configuration."""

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
        own = (
            {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} if self.is_scratch else {}
        )
        return {**without_git_variables(), "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", **own}

    def __call__(self, *words: str, given: str = "") -> str:
        return run(["git", *words], self.folder, self.environment, given).removesuffix("\n")

    def names(self, command: str, *words: str) -> list[str]:
        return self(command, "-z", *words).split("\0")[:-1]

    def answer(self, *words: str) -> str | None:
        """None where git says no."""
        try:
            return self(*words)
        except Failed:
            return None

    def clone(self, folder: Path) -> "Git":
        """It borrows every object, also those that no branch reaches, and writes nothing here."""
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
