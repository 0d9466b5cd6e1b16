"""The names that a Python file has had."""

from collections.abc import Callable, Sequence

from .git import Git

_OPTIONS = "--find-renames", "--diff-filter=R", "--name-status"


def renames(users: Git, clone: Git, ends: Sequence[str]) -> list[set[str]]:
    """Each file's names, from the ends to the user's index. One step at a time finds the most."""
    head = users.answer("rev-parse", "--verify", "--quiet", "HEAD")
    tips = [*ends, *filter(None, [head])]
    bases = (clone.answer("merge-base", "--octopus", *tips) or "").split()
    fields = clone.names("log", "--format=", *_OPTIONS, *tips, "--not", *bases, "--", "*.py")
    if head:
        fields += users.names("diff-index", "--cached", *_OPTIONS, head, "--", "*.py")
    groups: list[set[str]] = []
    for pair in map(set, zip(fields[1::3], fields[2::3], strict=True)):
        joined = pair.union(*(group for group in groups if group & pair))
        groups = [*(group for group in groups if not group & pair), joined]
    return groups


def names_then(groups: Sequence[set[str]], exists: Callable[[str], bool]) -> dict[str, str]:
    """For each name that a commit lacks, the one that the file has there, if that is clear."""
    present = ((group, list(filter(exists, group))) for group in groups)
    return {name: own[0] for group, own in present if len(own) == 1 for name in group - {own[0]}}
