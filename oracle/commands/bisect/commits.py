"""A repository's commits, each checked out and built in a scratch clone."""

import shutil
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from oracle.declare.targets import Check
from oracle.errors import OracleError, short_path
from oracle.worker.provenance import Origin

from . import Graph, Unusable, Version, empty_log, files_read, fresh_caches, modules_among
from .processes import Failed, Git, run, without_git_variables

_OPTIONS = "--find-renames", "--diff-filter=R", "--name-status"


class Commits:
    noun = "commit"

    def __init__(self, folder: Path, good: str, bad: str, build: str | None, scratch: Path) -> None:
        self._tree = _top_of(folder)
        self._users, self._build, self._scratch = Git(self._tree), build, scratch
        self.good, self.bad = self._resolve(good), self._resolve(bad)
        self._clone = self._users.clone(scratch / "checkout" / self._tree.name)
        self.graph = Graph(self._users.clone(scratch / "graph"))
        self._project = folder.resolve().relative_to(self._tree)
        self._renames = renames(self._users, self._clone, [self.good, self.bad])
        self._tracked = {
            *self._users.names("ls-files"),
            *self._files(self.good),
            *self._files(self.bad),
        }
        self._base = self._origin()
        self._built: tuple[str, Origin] | None = None
        self._overlay = Overlay()

    def describe(self, commit: str) -> Version:
        git = self.graph.git
        label, _, title = git("show", "--no-patch", "--format=%h %s", commit).partition(" ")
        parents = self.graph.parents([commit])[:1] or ["--root"]
        files = git.names("diff-tree", "-r", "--name-only", "--no-commit-id", *parents, commit)
        return Version(commit, label, title, tuple(files))

    def prepare(self, commit: str, checks: Collection[Check], own: bool) -> Origin:
        if not self._built or self._built[0] != commit:
            self._built, self._overlay = None, Overlay()
            self._built = commit, self._make(commit)
        origin = replace(self._built[1], log=empty_log(self._scratch))
        self._overlay.remove()
        files = [check.source for check in checks if check.source.endswith(".py")]
        if own:
            return replace(origin, sources={file: self._own(file, origin) for file in files})
        for file in self._declaring(checks):
            self._overlay.lay(file, origin)
        sources = {file: origin.to_copy(file) for file in files}
        return replace(origin, sources=sources, fixed=self._overlay.files)

    def has_other_checks(self, commit: str, checks: Collection[Check]) -> bool:
        then = names_then(self._renames, set(self._files(commit)).__contains__)
        for file in self._declaring(checks):
            name = str(file.relative_to(self._tree))
            blob = self._clone.answer("rev-parse", "--verify", f"{commit}:{then.get(name, name)}")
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
        named = self._users.answer(*verify, revision)
        if commit := named and self._users.answer(*verify, f"{named}^{{commit}}"):
            return commit
        shallow = self._users("rev-parse", "--is-shallow-repository") == "true"
        advice = "; it is a shallow clone, so try `git fetch --unshallow`" * shallow
        raise OracleError(f"unknown revision {revision!r} in {self._tree}{advice}")

    def _files(self, commit: str) -> list[str]:
        return self._clone.names("ls-tree", "-r", "--name-only", commit)

    def _origin(self) -> Origin:
        """What is the same at every commit."""
        inner = dict.fromkeys([self._project / "src", self._project, Path("src")])
        # A package is no root: its own `triton.py` would hide the real one.
        roots = [*(r for r in inner if r.name and f"{r}/__init__.py" not in self._tracked), Path()]
        copy, prefixes = self._clone.folder, [f"{root}/".removeprefix("./") for root in roots]
        below = (f.removeprefix(p) for f in self._tracked for p in prefixes if f.startswith(p))
        others = Path(__file__).parents[1], Path(sys.prefix), Path(sys.base_prefix), self._scratch
        untracked = self._users.names("ls-files", "--others", "--exclude-standard", "*.py")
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

    def _make(self, commit: str) -> Origin:
        copy, environment = self._clone.folder, fresh_caches(self._scratch)
        try:
            check_out(self._clone, commit, self._users)
        except Failed as error:
            raise Unusable(f"it cannot be checked out: {error}") from None
        if self._build:
            (copy / self._project).mkdir(parents=True, exist_ok=True)
            variables = without_git_variables() | environment
            variables["PYTHONPATH"] = self._base.search_path
            try:
                run(["sh", "-c", self._build], copy / self._project, variables)
            except Failed as error:
                raise Unusable(f"it does not build: {error}") from None
        # What one build makes is no helper, so the user's must not stand in for another's.
        helpers = (f for f in self._base.untracked if not Path(self._base.to_copy(f)).exists())
        self._base = replace(self._base, untracked=frozenset(helpers))
        then = names_then(self._renames, lambda name: (copy / name).is_file())
        renamed = {name: copy / own for name, own in then.items()}
        return replace(self._base, environment=environment, renamed=renamed)

    def _declaring(self, checks: Collection[Check]) -> list[Path]:
        """The check files that lie in the user's tree."""
        files = {
            file
            for check in checks
            for file in (_file_of(check.source), check.op.file, check.subject.file)
        }
        users = (Path(self._base.to_tree(file)).resolve() for file in files)
        return [file for file in users if self._base.in_tree(file) and file.is_file()]

    def _own(self, file: str, origin: Origin) -> str:
        if not origin.in_tree(file):
            return file
        name = str(Path(file).relative_to(self._tree))
        own = origin.renamed.get(name, origin.copy / name)
        if not own.is_file():
            raise Unusable(f"it has no {name}")
        return str(own)


def _top_of(folder: Path) -> Path:
    if not folder.is_dir():
        raise OracleError(f"there is no folder {folder}")
    try:
        return Path(Git(folder)("rev-parse", "--show-toplevel")).resolve()
    except Failed as error:
        advice = "name a git working tree with --repo"
        raise OracleError(f"cannot bisect {folder.resolve()} ({error}); {advice}") from None


def _file_of(source: str) -> str:
    return source if source.endswith(".py") else sys.modules[source].__file__ or ""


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


class Overlay:
    """In the checkout, what a check file finds from its own __file__ is the commit's."""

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
