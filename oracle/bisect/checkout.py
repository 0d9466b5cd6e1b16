"""A commit's files in a scratch clone, and nothing that was there before."""

import shutil

from .git import Git


def check_out(clone: Git, commit: str, users: Git) -> None:
    for path in _submodules(clone):
        shutil.rmtree(clone.folder / path, ignore_errors=True)
    clone("checkout", "--quiet", "--force", "--detach", commit)
    clone("clean", "-ffdxq")
    for path, pinned in _submodules(clone).items():
        if (users.folder / path / ".git").exists():  # else the user does without it too
            inner = Git(users.folder / path)
            check_out(inner.clone(clone.folder / path), pinned, inner)


def _submodules(clone: Git) -> dict[str, str]:
    entries = (entry.split("\t", 1) for entry in clone.names("ls-files", "--stage"))
    return {path: facts.split()[1] for facts, path in entries if facts.startswith("160000")}
