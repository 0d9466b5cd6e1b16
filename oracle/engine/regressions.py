"""The case files that a project keeps, to be run first on every check."""

from collections.abc import Iterator
from pathlib import Path

from oracle.declare.op import Op
from oracle.declare.project import REGRESSIONS, Project
from oracle.declare.targets import is_built_in
from oracle.errors import short_path
from oracle.generate.captured import is_for
from oracle.generate.casefile import CaseFile, read_case_file
from oracle.generate.tensor_files import SUFFIXES


class Regressions:
    """Each file is read once, when an op that looks in its folder is first checked."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files: dict[Path, list[CaseFile]] = {}

    def of(self, op: Op) -> Iterator[CaseFile]:
        for folder in dict.fromkeys(folder.resolve() for folder in folders_of(op, self._project)):
            if folder not in self._files:
                paths = sorted(p for p in folder.rglob("[!.]*") if p.suffix in SUFFIXES)
                self._files[folder] = [read_case_file(Path(short_path(path))) for path in paths]
            yield from (file for file in self._files[folder] if is_for(op, file))


def folders_of(op: Op, project: Project) -> list[Path]:
    """The project's, and the one beside the op's file. They need not exist."""
    beside = Path(op.file).parent / REGRESSIONS
    # A project's op may share its name with a built-in one.
    shared = project.regressions and not is_built_in(op)
    return [Path(project.regressions or ""), beside] if shared else [beside]
