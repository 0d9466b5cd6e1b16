"""A package's published releases, each installed by pip into a scratch folder."""

import os
import re
import shutil
import sys
from collections.abc import Collection
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from packaging import version as pep440
from packaging.utils import InvalidName, canonicalize_name

from oracle.declare.targets import Check
from oracle.errors import OracleError
from oracle.worker.provenance import Origin

from .history import CommitGraph, Revision, Unusable, empty_log, files_read, modules_among
from .processes import Git, ProgramFailed, fresh_caches, run


class Releases:
    """A `RevisionHistory`. An empty commit stands for each release, so that git can search them."""

    noun = "release"

    def __init__(self, package: str, good: str, bad: str, scratch: Path) -> None:
        self._package, self._scratch = package, scratch
        self._owned: frozenset[str] = frozenset()
        ends = _parsed(good), _parsed(bad)
        self._python = _python_with_pip(scratch / "pip")
        published = self._published(any(end.is_prerelease for end in ends))
        for end in ends:
            if end not in published:
                known = ", ".join(map(str, published))
                raise OracleError(f"pip finds no release {end} of {package}; it finds {known}")
        between = [release for release in published if min(ends) <= release <= max(ends)]
        self.graph = CommitGraph(Git.new(scratch / "graph"))
        commits = _empty_commits(self.graph.git, len(between))
        self._releases = dict(zip(commits, map(str, between), strict=True))
        self.good, self.bad = (commits[between.index(end)] for end in ends)

    def describe(self, commit: str) -> Revision:
        return Revision(self._releases[commit], f"{self._package} {self._releases[commit]}")

    def prepare(self, commit: str, checks: Collection[Check], own: bool) -> Origin:
        release = self._releases[commit]
        folder = self._scratch / "releases" / release
        if not folder.exists():
            options = "--no-deps", "--no-compile", "--no-user", f"--target={folder}"
            try:
                self._pip("install", *options, f"{self._package}=={release}")
            except ProgramFailed as error:
                raise Unusable(f"it cannot be installed: {error}") from None
        files = [*folder.glob("*.py"), *folder.glob("*/__init__.py")]
        self._owned |= modules_among(str(file.relative_to(folder)) for file in files)
        log, caches = empty_log(self._scratch), fresh_caches(self._scratch / "of" / release)
        return Origin(folder, (folder,), self._owned, log, caches)

    def has_other_checks(self, commit: str, checks: Collection[Check]) -> bool:
        return False

    def require_provenance(self, origin: Origin) -> None:
        if not any(".dist-info/" not in str(file) for file in files_read(origin)):
            raise Unusable(f"the subject loads no code from {self._package}")

    def _published(self, prereleases: bool) -> list[pep440.Version]:
        """List all releases by asking pip for an impossible one: `pip index` hides yanked ones."""
        complaint = ""
        try:
            canonicalize_name(self._package, validate=True)
            request = "download", "--pre", f"--dest={self._scratch}", f"{self._package}<0.dev0"
            self._pip(*request, PIP_CONSTRAINT=os.devnull)  # else it would tell of a conflict
        except InvalidName as error:
            complaint = str(error)
        except ProgramFailed as error:
            complaint = error.output
        lists = re.findall(r"(?:from|yanked) versions: ([^)\n]*)", complaint)
        found = {pep440.Version(name) for name in ", ".join(lists).split(", ") if _is_version(name)}
        if not found:
            why = "it finds none" if lists else complaint.strip().rpartition("\n")[2]
            raise OracleError(f"pip cannot list the releases of {self._package}: {why}")
        return sorted(release for release in found if prereleases or not release.is_prerelease)

    def _pip(self, *words: str, **settings: str) -> str:
        # pip heeds the user's configuration, whose paths may be relative to this folder.
        variables = {**os.environ, "TMPDIR": str(self._scratch), "PIP_QUIET": "0", **settings}
        command = self._python, "-P", "-m", "pip", "--no-input", "--no-color", *words
        return run(command, Path.cwd(), variables)


def _python_with_pip(folder: Path) -> str:
    """This Python, or where it has no pip, the same one in a new environment that has."""
    if find_spec("pip"):
        return sys.executable
    makers = [[sys.executable, "-P", "-m", "venv"]]
    if shutil.which("uv"):  # Debian's Python cannot give an environment pip by itself
        makers.append(["uv", "venv", "--seed", "--python", sys.executable])
    for maker in makers:
        with suppress(ProgramFailed):
            run([*maker, str(folder)], Path.cwd(), os.environ)
            return str(folder / "bin" / "python")
        shutil.rmtree(folder, ignore_errors=True)
    raise OracleError(
        "--package needs pip, and neither `python -m venv` nor `uv venv --seed` can supply it here"
    )


def _is_version(text: str) -> bool:
    return bool(re.fullmatch(pep440.VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE))


def _parsed(text: str) -> pep440.Version:
    if not _is_version(text):
        raise OracleError(f"{text!r} is not a release's number, such as 1.2.0")
    return pep440.Version(text)


def _empty_commits(git: Git, length: int) -> list[str]:
    commit = "commit refs/heads/releases\ncommitter oracle <> {} +0000\ndata 0\n\n"
    git("fast-import", "--quiet", given="".join(map(commit.format, range(length))))
    return git("rev-list", "--reverse", "releases").split()
