"""A repository's commits, each checked out and built in a scratch clone."""

import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import oracle
from oracle.declare.targets import Check
from oracle.errors import OracleError, short_path
from oracle.worker.provenance import Origin

from .history import CommitGraph, Revision, Unusable, empty_log, files_read, modules_among
from .processes import Git, ProgramFailed, fresh_caches, run, without_git_variables

_RENAMES = "--find-renames", "--diff-filter=R", "--name-status"


class Commits:
    noun = "commit"

    def __init__(self, folder: Path, good: str, bad: str, build: str | None, scratch: Path) -> None:
        self._tree = _top_of(folder)
        self._repo, self._build, self._scratch = Git(self._tree), build, scratch
        self.good, self.bad = self._resolve(good), self._resolve(bad)
        self._clone = self._repo.clone(scratch / "checkout" / self._tree.name)
        self.graph = CommitGraph(self._repo.clone(scratch / "graph"))
        self._project = folder.resolve().relative_to(self._tree)
        self._names = _name_groups(self._repo, self._clone, [self.good, self.bad])
        self._tracked = {
            *self._repo.names("ls-files"),
            *self._files(self.good),
            *self._files(self.bad),
        }
        self._base = self._base_origin()
        self._built: tuple[str, Origin] | None = None
        self._overlay = _Overlay()

    def describe(self, commit: str) -> Revision:
        git = self.graph.git
        label, _, title = git("show", "--no-patch", "--format=%h %s", commit).partition(" ")
        parents = self.graph.parents([commit])[:1] or ["--root"]
        files = git.names("diff-tree", "-r", "--name-only", "--no-commit-id", *parents, commit)
        return Revision(commit, label, title, tuple(files))

    def prepare(self, commit: str, checks: Collection[Check], own: bool) -> Origin:
        if not self._built or self._built[0] != commit:
            self._built, self._overlay = None, _Overlay()
            self._built = commit, self._check_out_and_build(commit)
        origin = replace(self._built[1], log=empty_log(self._scratch))
        self._overlay.remove()
        files = [check.source for check in checks if check.source.endswith(".py")]
        if own:
            return replace(origin, sources={file: self._own_file(file, origin) for file in files})
        for file in self._check_files(checks):
            self._overlay.lay(file, origin)
        sources = {file: origin.to_copy(file) for file in files}
        return replace(origin, sources=sources, fixed=self._overlay.files)

    def has_other_checks(self, commit: str, checks: Collection[Check]) -> bool:
        names = _names_at_commit(self._names, set(self._files(commit)).__contains__)
        for file in self._check_files(checks):
            name = str(file.relative_to(self._tree))
            blob = self._clone.answer("rev-parse", "--verify", f"{commit}:{names.get(name, name)}")
            if blob and blob != self._clone("hash-object", "--no-filters", str(file)):
                return True
        return False

    def require_provenance(self, origin: Origin) -> None:
        read = files_read(origin)
        for file in filter(origin.in_tree, read):
            if str(file.relative_to(self._tree)) in self._tracked or file.suffix == ".so":
                raise OracleError(
                    f"the subject reads {short_path(file)} from your own tree, at every "
                    "commit; reach it from the __file__ of a module in the repository"
                )
        if not any(map(origin.in_copy, read)):
            raise Unusable(
                f"the subject loads no code from {self._tree}; if its package is in neither the "
                "root nor src/, put the folder that holds it on PYTHONPATH"
            )

    def _resolve(self, revision: str) -> str:
        verify = "rev-parse", "--verify", "--quiet", "--end-of-options"
        named = self._repo.answer(*verify, revision)
        if commit := named and self._repo.answer(*verify, f"{named}^{{commit}}"):
            return commit
        shallow = self._repo("rev-parse", "--is-shallow-repository") == "true"
        advice = "; it is a shallow clone, so try `git fetch --unshallow`" if shallow else ""
        raise OracleError(f"unknown revision {revision!r} in {self._tree}{advice}")

    def _files(self, commit: str) -> list[str]:
        return self._clone.names("ls-tree", "-r", "--name-only", commit)

    def _base_origin(self) -> Origin:
        """The parts of an `Origin` that are the same at every commit."""
        inner = dict.fromkeys([self._project / "src", self._project, Path("src")])
        # A package is no root: its own `triton.py` would hide the real one.
        roots = [*(r for r in inner if r.name and f"{r}/__init__.py" not in self._tracked), Path()]
        copy, prefixes = self._clone.folder, [f"{root}/".removeprefix("./") for root in roots]
        below = (f.removeprefix(p) for f in self._tracked for p in prefixes if f.startswith(p))
        others = *map(Path, [*oracle.__path__, sys.prefix, sys.base_prefix]), self._scratch
        untracked = self._repo.names("ls-files", "--others", "--exclude-standard", "*.py")
        return Origin(
            copy=copy,
            roots=tuple(copy / root for root in roots),
            owned=modules_among(below),
            log=empty_log(self._scratch),
            environment={},
            tree=self._tree,
            apart=tuple(f for f in map(Path.resolve, others) if self._tree in f.parents),
            untracked=frozenset(self._tree / n for n in untracked if n not in self._tracked),
        )

    def _check_out_and_build(self, commit: str) -> Origin:
        copy, environment = self._clone.folder, fresh_caches(self._scratch)
        try:
            _check_out(self._clone, commit, self._repo)
        except ProgramFailed as error:
            raise Unusable(f"it cannot be checked out: {error}") from None
        if self._build:
            (copy / self._project).mkdir(parents=True, exist_ok=True)
            variables = without_git_variables() | environment
            variables["PYTHONPATH"] = self._base.search_path
            try:
                run(["sh", "-c", self._build], copy / self._project, variables)
            except ProgramFailed as error:
                raise Unusable(f"it does not build: {error}") from None
        # An untracked file that one build makes is a product: the user's must never stand in.
        helpers = (f for f in self._base.untracked if not Path(self._base.to_copy(f)).exists())
        self._base = replace(self._base, untracked=frozenset(helpers))
        names = _names_at_commit(self._names, lambda name: (copy / name).is_file())
        renamed = {name: copy / own for name, own in names.items()}
        return replace(self._base, environment=environment, renamed=renamed)

    def _check_files(self, checks: Collection[Check]) -> list[Path]:
        """The check files that lie in the user's tree."""
        files = {
            file
            for check in checks
            for file in (_file_of(check.source), check.op.file, check.subject.file)
        }
        paths = (Path(self._base.to_tree(file)).resolve() for file in files)
        return [file for file in paths if self._base.in_tree(file) and file.is_file()]

    def _own_file(self, file: str, origin: Origin) -> str:
        """The checked-out commit's version of one of the user's check files."""
        if not origin.in_tree(file):
            return file
        name = str(Path(file).relative_to(self._tree))
        own = origin.renamed.get(name, origin.copy / name)
        if not own.is_file():
            raise Unusable(f"it has no {name}")
        return str(own)


class _Overlay:
    """The user's check files, laid over a checkout so that __file__ leads to the commit's files."""

    def __init__(self) -> None:
        self._covered: dict[Path, bytes | None] = {}  # what was there before

    @property
    def files(self) -> frozenset[Path]:
        return frozenset(map(Path.resolve, self._covered))

    def lay(self, file: Path, origin: Origin) -> None:
        place = Path(origin.to_copy(file))
        if not origin.in_copy(place):
            raise Unusable(f"its {place.relative_to(origin.copy)} is a link to elsewhere")
        place.parent.mkdir(parents=True, exist_ok=True)
        self._cover(place, file.read_bytes())
        for package in takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents):
            marker = Path(origin.to_copy(package), "__init__.py")
            if not marker.exists() and origin.in_copy(marker):
                self._cover(marker, b"")  # for its relative imports

    def remove(self) -> None:
        while self._covered:
            place, content = self._covered.popitem()
            if content is None:
                place.unlink()
            else:
                place.write_bytes(content)

    def _cover(self, place: Path, content: bytes) -> None:
        self._covered.setdefault(place, place.read_bytes() if place.exists() else None)
        place.write_bytes(content)


def _top_of(folder: Path) -> Path:
    if not folder.is_dir():
        raise OracleError(f"there is no folder {folder}")
    try:
        return Path(Git(folder)("rev-parse", "--show-toplevel")).resolve()
    except ProgramFailed as error:
        advice = "name a git working tree with --repo"
        raise OracleError(
            f"cannot read the history of {folder.resolve()} ({error}); {advice}"
        ) from None


def _file_of(source: str) -> str:
    return source if source.endswith(".py") else sys.modules[source].__file__ or ""


def _check_out(clone: Git, commit: str, repo: Git) -> None:
    """Leave a commit's files in a scratch clone, with its submodules, and nothing from before."""
    for path in _submodules(clone):
        shutil.rmtree(clone.folder / path, ignore_errors=True)
    clone("checkout", "--quiet", "--force", "--detach", commit)
    clone("clean", "-ffdxq")
    for path, pinned in _submodules(clone).items():
        if (repo.folder / path / ".git").exists():  # only those that the user has checked out
            inner = Git(repo.folder / path)
            _check_out(inner.clone(clone.folder / path), pinned, inner)


def _submodules(clone: Git) -> dict[str, str]:
    entries = (entry.split("\t", 1) for entry in clone.names("ls-files", "--stage"))
    return {path: facts.split()[1] for facts, path in entries if facts.startswith("160000")}


def _name_groups(repo: Git, clone: Git, ends: Sequence[str]) -> list[set[str]]:
    """The names that each renamed Python file has had, from the ends to the user's index."""
    head = repo.answer("rev-parse", "--verify", "--quiet", "HEAD")
    tips = [*ends, *filter(None, [head])]
    bases = (clone.answer("merge-base", "--octopus", *tips) or "").split()
    # Commit by commit, since git finds more renames in small steps.
    fields = clone.names("log", "--format=", *_RENAMES, *tips, "--not", *bases, "--", "*.py")
    if head:
        fields += repo.names("diff-index", "--cached", *_RENAMES, head, "--", "*.py")
    groups: list[set[str]] = []
    for pair in map(set, zip(fields[1::3], fields[2::3], strict=True)):
        joined = pair.union(*(group for group in groups if group & pair))
        groups = [*(group for group in groups if not group & pair), joined]
    return groups


def _names_at_commit(groups: Sequence[set[str]], exists: Callable[[str], bool]) -> dict[str, str]:
    """Map each name that a commit lacks to the one that the file has there, if that is clear."""
    present = ((group, list(filter(exists, group))) for group in groups)
    return {name: own[0] for group, own in present if len(own) == 1 for name in group - {own[0]}}
